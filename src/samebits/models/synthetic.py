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
from samebits.numerics.formats import GROUPED_FORMATS
from samebits.numerics.functions import random_bits
from samebits.numerics.order import BLOCK, GROUP
from samebits.program import Program
from samebits.tensors import FLOAT_TYPES, CodedTensor, Groups, Tensor, View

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
        mean = 0.0 if len(shape) > 1 or name.endswith(".bias") else 1.0
        deviation = 1.5 / math.sqrt(shape[-1]) if len(shape) > 1 else 0.1
        if name.endswith(("dt_bias", "dt_proj.bias")):  # small steps, or a recurrence would forget within a token
            mean, deviation = -4.0, 1.0
        tensor = SyntheticTensor(tuple(shape), FLOAT_TYPES[dtype], _key(seed, name), mean, deviation)
        tensors[name] = CyclingTensor(tensor) if cycling else tensor
    return tensors


def synthetic_coded_tensors(program: Program, format_name: str, seed: int = 0) -> dict[str, Tensor]:
    """Every matrix comes quantised, with codes and factors over their whole range."""
    coded = {name: _coded(program.shapes[name], format_name, _key(seed, name)) for name in program.matrices}
    return synthetic_tensors(program.shapes, seed) | coded


def _key(seed: int, name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}:{name}".encode()).digest()[:8], "little")


def _coded(shape: tuple[int, ...], format_name: str, key: int) -> CodedTensor:
    form, (rows, width) = GROUPED_FORMATS[format_name], shape

    def integers(stream: int, lowest: int, count: int, every: int, *more: int) -> np.ndarray:
        size = (rows, -(-width // every), *more)
        noise = random_bits(key ^ stream, np.arange(math.prod(size), dtype=np.uint64))
        return (noise % np.uint64(count)).astype(np.int32).reshape(size) + lowest

    def stored(values: np.ndarray) -> np.ndarray:
        return values.astype(np.float32).astype(FLOAT_TYPES[form.scale_type]).astype(np.float32)

    codes = integers(0, form.lowest, 1 << form.bits, GROUP, GROUP).astype(np.int8)
    unit = 5 / math.sqrt(width) / (1 << form.bits) / (64 if form.by_block else 1) / 1000
    every = BLOCK if form.by_block else GROUP
    scales = stored(integers(1, 500, 1000, every) * (1 - 2 * integers(2, 0, 2, every)) * unit)
    offsets = stored(scales * (integers(3, 900, 200, every) * form.highest / -2000)) if form.has_offset else None
    factors = None
    if form.has_multipliers:
        factors = integers(4, -128, 256, GROUP, 2).astype(np.int8)
    elif form.by_block:  # a group's two are close, so that its weights are centred
        factors = (integers(4, 0, 61, GROUP, 1) + integers(5, 0, 4, GROUP, 2)).astype(np.int8)
    return CodedTensor.holding(Groups(format_name, codes, scales, offsets, factors), width)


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
