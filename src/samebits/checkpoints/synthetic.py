"""Pseudo-random weights for self-checks, tests and benchmarks.

Each value is an integer hash of the seed, the tensor's name and its index, so it is the same on every machine and
in every release of NumPy. Shipped digests depend on these values.
"""

import functools
import hashlib
import math
from dataclasses import dataclass

import numpy as np

from samebits.errors import InputError
from samebits.numerics.functions import random_bits
from samebits.tensors import FLOAT_TYPES, Tensor, View

_VALUES_AT_ONCE = 1 << 15  # keeps the 64-bit temporaries in cache
_CYCLE = 500_009  # a prime, so that rows seldom repeat
_NOISE_DEVIATION = 37837  # of the sum of four uniform 16-bit integers


def synthetic_tensors(
    shapes: dict[str, tuple[int, ...]], seed: int = 0, dtype: str = "bfloat16", cycling: bool = False
) -> dict[str, Tensor]:
    """Matrices are large enough that position and attention move the logits. Gains are near 1 and biases near 0."""
    if dtype not in FLOAT_TYPES:
        raise InputError(f"dtype must be one of {', '.join(FLOAT_TYPES)}, not {dtype!r}")
    tensors: dict[str, Tensor] = {}
    for name, shape in shapes.items():
        key = int.from_bytes(hashlib.sha256(f"{seed}:{name}".encode()).digest()[:8], "little")
        mean = 0.0 if len(shape) > 1 or name.endswith(".bias") else 1.0
        deviation = 1.5 / math.sqrt(shape[-1]) if len(shape) > 1 else 0.1
        if name.endswith(("dt_bias", "dt_proj.bias")):  # small steps, or a recurrence would forget within a token
            mean, deviation = -4.0, 1.0
        tensor = SyntheticTensor(tuple(shape), FLOAT_TYPES[dtype], key, mean, deviation)
        tensors[name] = CyclingTensor(tensor) if cycling else tensor
    return tensors


@dataclass(frozen=True)
class SyntheticTensor:
    shape: tuple[int, ...]
    dtype: np.dtype
    key: int
    mean: float
    deviation: float

    def read(self, start: int, stop: int) -> np.ndarray:
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        rows = np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype)
        values, first = rows.reshape(-1), start * math.prod(self.shape[1:])
        scale = np.float32(self.deviation / _NOISE_DEVIATION)
        for done in range(0, values.size, _VALUES_AT_ONCE):
            piece = values[done : done + _VALUES_AT_ONCE]
            indices = np.arange(first + done, first + done + piece.size, dtype=np.uint64)
            piece[:] = _noise(self.key, indices) * scale + np.float32(self.mean)
        return rows


def _noise(key: int, indices: np.ndarray) -> np.ndarray:
    """Bell-shaped whole numbers around zero: the four quarters of a SplitMix64 output, added up."""
    quarters = random_bits(key, indices).view(np.uint16).reshape(-1, 4).astype(np.int32)
    return (quarters[:, 0] + quarters[:, 1] + quarters[:, 2] + quarters[:, 3] - 2 * 0xFFFF).astype(np.float32)


@dataclass
class CyclingTensor(View):
    """For benchmarks: repeats one run of values, since making billions would take minutes."""

    source: SyntheticTensor

    def read(self, start: int, stop: int) -> np.ndarray:
        stop, row = min(stop, self.shape[0]), math.prod(self.shape[1:])
        run = _run(self.dtype, self.source.mean, self.source.deviation)
        first, count = (self.source.key + start * row) % _CYCLE, (stop - start) * row
        values = run[first : first + count] if count <= _CYCLE else np.resize(run[first : first + _CYCLE], count)
        return values.reshape(-1, *self.shape[1:])


@functools.cache
def _run(dtype: np.dtype, mean: float, deviation: float) -> np.ndarray:
    """Twice over, so that any piece of up to one cycle is a slice."""
    return np.tile(SyntheticTensor((_CYCLE,), dtype, 0, mean, deviation).read(0, _CYCLE), 2)
