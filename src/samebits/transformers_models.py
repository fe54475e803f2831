"""Loads checkpoints with transformers, for the commands that work on its models. None of their code is ever run."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from samebits.errors import CheckpointError, DeviceError


@contextlib.contextmanager
def _reading(name: Any) -> Iterator[None]:
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # each reader below it has errors of its own
        raise CheckpointError(f"transformers cannot load {name}: {' '.join(str(error).split())[:300]}") from None


def load_with_transformers(name: Any, dtype: str, device: str = "cpu", revision: str | None = None) -> Any:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError):
        raise DeviceError(f"torch cannot use the device {device!r}") from None
    with _reading(name):
        model, found = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, revision=revision or "main", trust_remote_code=False, output_loading_info=True
        )
    if found["missing_keys"]:  # which transformers fills with random numbers
        raise CheckpointError(f"transformers finds no {min(found['missing_keys'])} in {name}")
    return model.to(device)


def load_tokenizer(name: Any, revision: str | None = None) -> Any:
    with _reading(name):
        return transformers.AutoTokenizer.from_pretrained(name, revision=revision or "main", trust_remote_code=False)
