"""Merges an adapter into the checkpoint's weights as they are read, so that it costs nothing afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from samebits.backends.interface import Backend
from samebits.checkpoints.adapters import Adapter, LowRank
from samebits.errors import CheckpointError
from samebits.tensors import ArrayTensor, CodedTensor, Tensor, View, read_whole


@dataclass
class _Merged(View):
    """Rounded to the checkpoint's type, so the model equals a checkpoint saved with these weights."""

    backend: Backend
    tall: np.ndarray
    wide: np.ndarray
    scale: float

    def read(self, start: int, stop: int) -> np.ndarray:
        change = self.backend.low_rank(self.tall[start:stop], self.wide) * np.float32(self.scale)
        return (self.source.read(start, stop).astype(np.float32) + change).astype(self.dtype)


def adapted(base: Mapping[str, Tensor], adapter: Adapter, backend: Backend) -> dict[str, Tensor]:
    """Only the weights that change. The adapter is read now, so that a bad one changes nothing."""
    tensors: dict[str, Tensor] = {}
    for name, change in adapter.items():
        if isinstance(base[name], CodedTensor):
            raise CheckpointError(f"{name} was quantised in the checkpoint: load the original to use an adapter")
        replacement = change.base if isinstance(change, LowRank) else change
        tensors[name] = ArrayTensor(_finite(name, replacement, base[name].dtype)) if replacement else base[name]
        if isinstance(change, LowRank):
            tall, wide = (_finite(name, half, np.dtype(np.float32)) for half in (change.tall, change.wide))
            tensors[name] = _Merged(tensors[name], backend, tall, wide, change.scale)
    return tensors


def _finite(name: str, tensor: Tensor, dtype: np.dtype) -> np.ndarray:
    values = read_whole(tensor).astype(dtype)
    if not np.isfinite(values).all():
        raise CheckpointError(f"the adapter's values for {name} are not finite")
    return values
