"""What all register tiles share. Lanes are different outputs, so a tile's shape never changes a sum's order."""

from collections.abc import Sequence
from typing import Any

from samebits.native.control import Variable
from samebits.native.lanes import fma, prefetch, zeros
from samebits.native.values import Value, current_isa

Grid = list[list[Variable]]  # accumulators by row and vector


def zero_grid(rows: int, vectors: int) -> Grid:
    return [[Variable(zeros(current_isa().lanes)) for _ in range(vectors)] for _ in range(rows)]


def add_outer_product(grid: Grid, scalars: Sequence[Value], vectors: Sequence[Value]) -> None:
    for row, scalar in zip(grid, scalars, strict=True):
        for total, column in zip(row, vectors, strict=True):
            total.value = fma(scalar, column, total.value)


def vectors_that_fit(rows: int, most: int, registers_each: int = 1, spare: int = 1) -> int:
    """How wide a tile of this many rows can be, as a power of two, while its accumulators stay in registers."""
    vectors = most
    while vectors > 2 and rows * vectors * registers_each + vectors + spare > current_isa().registers:
        vectors //= 2
    return vectors


class ReadAhead:
    """A stream of prefetches. Tiles that reuse one piece of memory each fetch a share of the next, by a short step."""

    def __init__(self, start: Value, step: Any) -> None:
        self._next, self._step = Variable(start), step

    def lines(self, count: int) -> None:
        for _ in range(count):
            prefetch(self._next.value)
            self._next.value += self._step
