"""Finds the leaders of a row without sorting it. Every tie goes to the lowest index."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

_MASS_UNIT = np.float32(1 << 40)  # top-p adds integers, whose sum has no order
_STRIDE = 32


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices, ascending, of the `count` largest values."""
    if count >= len(values):
        return np.arange(len(values))
    sample = values[::_STRIDE] if len(values) > _STRIDE * count else values
    near = np.flatnonzero(values >= np.partition(sample, -count)[-count])
    values = values[near]
    least = np.partition(values, -count)[-count]
    kept = np.flatnonzero(values >= least)
    if len(kept) > count:
        kept = np.delete(kept, np.flatnonzero(values[kept] == least)[count - len(kept) :])
    return near[kept]


def _total(masses: np.ndarray) -> int:
    return int(masses.sum(dtype=np.int64))


class Nucleus:
    """The fewest, heaviest weights that hold `top_p` of the mass."""

    def __init__(self, weights: np.ndarray, top_p: float) -> None:
        """Overwrites `weights`. Here and in the sampler, each new row costs more in page faults than in arithmetic."""
        weights *= _MASS_UNIT
        self._masses = np.floor(weights, out=weights)
        self._needed = max(math.ceil(Fraction(top_p) * _total(self._masses)), 1)

    def narrowed_by(self, index: int) -> np.ndarray | None:
        """None if `index` is in the nucleus. Otherwise a mask of those that still may be, which come before it."""
        masses = self._masses
        before = masses > masses[index]
        before[:index] = masses[:index] >= masses[index]
        return None if _total(masses.compress(before)) < self._needed else before


def descending(
    values: np.ndarray, indices: np.ndarray, nucleus: Nucleus | None = None
) -> Iterator[tuple[int, np.float32]]:
    """(index, value) of those in the nucleus, which is asked only about the leaders. Overwrites `values`."""
    while len(values) and (value := values[place := values.argmax()]) > -np.inf:
        if nucleus and (possible := nucleus.narrowed_by(indices[place])) is not None:
            left = np.flatnonzero(possible if len(possible) == len(values) else possible[indices])
            values, indices = values[left], indices[left]
        else:
            yield int(indices[place]), value
            values[place] = -np.inf
