"""Float formats in memory, and their innermost loop. `formats` describes panels and squares."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from samebits.backends.cpu.tiles import Grid, ReadAhead, add_outer_product, vectors_that_fit, zero_grid
from samebits.native.control import loop
from samebits.native.isa import Isa
from samebits.native.lanes import CACHE_LINE, load_floats, to_float16
from samebits.native.values import F32, I32, Value, current_isa
from samebits.numerics.bfloat16 import BFLOAT16_BITS
from samebits.numerics.order import GROUP
from samebits.tensors import FLOAT_TYPES

PANEL = 32
HALF = PANEL // 2
SQUARE_ROW_BYTES = 4 * PANEL


class FloatFormat:
    """A line of 32 outputs per input. bfloat16 shares a word between the halves, so widening is a shift or a mask."""

    _UNROLL = 4

    def __init__(self, dtype: str) -> None:
        self._dtype, self._size = dtype, FLOAT_TYPES[dtype].itemsize
        self._line_bytes = PANEL * self._size

    def bytes_of(self, groups: Any) -> Any:
        return groups * (GROUP * self._line_bytes)

    def input_group_bytes(self, isa: Isa) -> int:
        return 4 * GROUP

    def most_rows(self, isa: Isa) -> int:
        return 12 if isa.lanes == 16 else 6

    def tile_vectors(self, rows: int) -> int:
        return vectors_that_fit(rows, PANEL // current_isa().lanes)

    def load_pair(self, line: Value, column: Value) -> list[Value]:
        lanes = current_isa().lanes
        if self._dtype == "bfloat16":
            words = (line + 4 * column).load(I32, lanes)
            return [(words << 16).view(F32), (words & BFLOAT16_BITS).view(F32)]
        return [load_floats(line + self._size * (column + half), self._dtype, lanes) for half in (0, HALF)]

    def store_pair(self, line: Value, column: Value, pair: Sequence[Value]) -> None:
        """The values must be exact in this format."""
        if self._dtype == "bfloat16":
            (line + 4 * column).store(pair[0].view(I32) >> 16 | pair[1].view(I32))
            return
        for half, x in zip((0, HALF), pair, strict=True):
            (line + self._size * (column + half)).store(to_float16(x) if self._dtype == "float16" else x)

    def arranged(self, values: np.ndarray) -> np.ndarray:
        """The bytes of the lines that hold [..., PANEL] values of this type."""
        if self._dtype == "bfloat16":
            values = values[..., np.arange(PANEL).reshape(2, HALF).T.ravel()]
        return np.ascontiguousarray(values).view(np.uint8)

    def encode(self, square: Value, group: Value) -> None:
        _copy_lines(FLOAT32, square, self, group)

    def decode(self, panel: Value, index: Value, square: Value) -> None:
        _copy_lines(self, panel + self.bytes_of(index), FLOAT32, square)

    def store_inputs(self, vectors: Sequence[Value], target: Value) -> None:
        for i, x in enumerate(vectors):
            (target + 4 * i * x.lanes).store(x)

    def multiply(
        self, weights: Value, inputs: Sequence[Value], groups: Value, columns: Sequence[Value], ahead: ReadAhead
    ) -> Grid:
        grid = zero_grid(len(inputs), 2 * len(columns))
        for first in loop(0, groups * GROUP, self._UNROLL):
            for step in range(self._UNROLL):
                ahead.lines(self._line_bytes // CACHE_LINE)
                line = weights + first * self._line_bytes + step * self._line_bytes
                vectors = [x for column in columns for x in self.load_pair(line, column)]
                add_outer_product(grid, [(row + 4 * first + 4 * step).load(F32) for row in inputs], vectors)
        return grid


def _copy_lines(source_format: FloatFormat, source: Value, target_format: FloatFormat, target: Value) -> None:
    for k in loop(0, GROUP):
        for column in loop(0, HALF, current_isa().lanes):
            pair = source_format.load_pair(source + k * source_format._line_bytes, column)
            target_format.store_pair(target + k * target_format._line_bytes, column, pair)


FLOAT32 = FloatFormat("float32")
