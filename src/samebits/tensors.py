"""Weights as checkpoints hand them to backends: read piece by piece, so loading needs no second copy."""

from dataclasses import dataclass
from typing import Protocol

import ml_dtypes
import numpy as np

FLOAT_TYPES: dict[str, np.dtype] = {
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float16": np.dtype(np.float16),
    "float32": np.dtype(np.float32),
}
CODE_TYPE = np.dtype(np.int8)


class Tensor(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype:
        """One of FLOAT_TYPES, if a backend is to take it, or CODE_TYPE for a CodedTensor."""

    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows start to stop, C-contiguous. Safe to call from several threads."""


@dataclass(frozen=True)
class ArrayTensor:
    """A tensor that is already in memory."""

    array: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.ascontiguousarray(self.array[start:stop])


@dataclass
class View:
    """A tensor made from another, with its shape and type unless it says otherwise."""

    source: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype


@dataclass
class CodedTensor(View):
    """A matrix that comes quantised: int8 codes, and a bfloat16 scale for each row."""

    scales: Tensor

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.source.read(start, stop)


def read_whole(tensor: Tensor) -> np.ndarray:
    return tensor.read(0, tensor.shape[0])
