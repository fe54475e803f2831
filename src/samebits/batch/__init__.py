"""Batch jobs. The worker knows only rows; files and resuming are `output_file`'s."""

from samebits.batch.on_ray import RayWorker
from samebits.batch.worker import BatchWorker

__all__ = ["BatchWorker", "RayWorker"]
