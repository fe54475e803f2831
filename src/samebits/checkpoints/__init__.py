"""Finds a model on disk or on the Hugging Face hub and opens its weights without reading them."""

from samebits.checkpoints.checkpoint import Checkpoint, open_checkpoint

__all__ = ["Checkpoint", "open_checkpoint"]
