"""How each weight format lies in memory, and its innermost loop.

A matrix is cut into panels of 32 outputs, and a panel into groups of 32 inputs, one after another. Kernels take
outputs in pairs of vectors, one from each half of the panel. A *square* is one group as float32 [input, output].
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from samebits.backends.cpu.byte_dot import (
    ByteDot,
    activation_bytes,
    layer_count,
    layer_of,
    stored_activations,
    stored_offset,
)
from samebits.backends.cpu.tiles import Grid, ReadAhead, add_outer_product, vectors_that_fit, zero_grid
from samebits.native.control import loop
from samebits.native.isa import Isa
from samebits.native.lanes import (
    CACHE_LINE,
    NATIVE,
    fma,
    fold_lanes,
    load_floats,
    magnitude_bits,
    maximum,
    nearest_integer,
    to_float16,
)
from samebits.native.values import F32, I32, Value, current_isa
from samebits.numerics.order import BLOCK, GROUP
from samebits.numerics.quantize import QUANTIZERS, activation_scale
from samebits.tensors import FLOAT_TYPES

PANEL = 32
HALF = PANEL // 2
SQUARE_ROW_BYTES = 4 * PANEL
GROUPS_PER_BLOCK = BLOCK // GROUP


class Format(Protocol):
    group_bytes: int

    def input_group_bytes(self, isa: Isa) -> int:
        """Of one row's activations, as `store_inputs` leaves them."""

    def most_rows(self, isa: Isa) -> int: ...

    def tile_vectors(self, rows: int) -> int: ...

    def encode(self, square: Value, group: Value) -> None: ...

    def decode(self, group: Value, square: Value) -> None: ...

    def store_inputs(self, vectors: Sequence[Value], target: Value) -> None: ...

    def multiply(
        self, weights: Value, inputs: Sequence[Value], groups: Value, columns: Sequence[Value], ahead: ReadAhead
    ) -> Grid:
        """One block, for each row of `inputs` and the pair of vectors that starts at each of `columns`."""


class FloatFormat:
    """A line of 32 outputs per input. bfloat16 shares a word between the halves, so widening is a shift or a mask."""

    _UNROLL = 4

    def __init__(self, dtype: str) -> None:
        self._dtype, self._size = dtype, FLOAT_TYPES[dtype].itemsize
        self._line_bytes = PANEL * self._size
        self.group_bytes = GROUP * self._line_bytes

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
            return [(words << 16).view(F32), (words & 0xFFFF0000).view(F32)]
        return [load_floats(line + self._size * (column + half), self._dtype, lanes) for half in (0, HALF)]

    def store_pair(self, line: Value, column: Value, pair: Sequence[Value]) -> None:
        """The values must be exact in this format."""
        if self._dtype == "bfloat16":
            (line + 4 * column).store(pair[0].view(I32) >> 16 | pair[1].view(I32))
            return
        for half, x in zip((0, HALF), pair, strict=True):
            (line + self._size * (column + half)).store(to_float16(x) if self._dtype == "float16" else x)

    def encode(self, square: Value, group: Value) -> None:
        _copy_lines(_FLOAT32, square, self, group)

    def decode(self, group: Value, square: Value) -> None:
        _copy_lines(self, group, _FLOAT32, square)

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
            pair = source_format.load_pair(source + k * (source_format.group_bytes // GROUP), column)
            target_format.store_pair(target + k * (target_format.group_bytes // GROUP), column, pair)


_FLOAT32, _BFLOAT16 = FloatFormat("float32"), FloatFormat("bfloat16")


class QuantizedFormat:
    """A line of bfloat16 scales, then rows of 32 words, one word per output.

    A word holds the codes of four consecutive inputs, a byte each. With nibbles, the next four are the high nibbles.
    An activation group is 32 codes, their scale, and the term that cancels the weights' stored offset.
    """

    def __init__(self, mode: str) -> None:
        self._quantizer = QUANTIZERS[mode]
        self._bits = self._quantizer.bits
        self._layers = 8 // self._bits  # sets of four codes in a word
        self._word_rows = GROUP // 4 // self._layers
        self.group_bytes = CACHE_LINE + self._word_rows * SQUARE_ROW_BYTES

    def input_group_bytes(self, isa: Isa) -> int:
        return GROUP * activation_bytes(isa, self._bits) + 8

    def most_rows(self, isa: Isa) -> int:
        return 6 if isa.registers == 32 else 4 if isa.byte_dot else 5

    def tile_vectors(self, rows: int) -> int:
        isa = current_isa()
        return vectors_that_fit(rows, PANEL // isa.lanes, registers_each=2 if isa.byte_dot else 1, spare=3)

    def _words(self, group: Value, word_row: int, column: Value) -> Value:
        return group + (CACHE_LINE + word_row * SQUARE_ROW_BYTES) + 4 * column

    def _places(self) -> list[tuple[int, int]]:
        """The word row and the bit of each input's code."""
        return [(k // 4 // self._layers, k % 4 * 8 + k // 4 % self._layers * self._bits) for k in range(GROUP)]

    def encode(self, square: Value, group: Value) -> None:
        self._store(square, group, lambda weights, _: self._quantizer(NATIVE, weights))

    def store_codes(self, square: Value, scales: Value, group: Value) -> None:
        """`square` holds codes already, and `scales` a number for each output that bfloat16 holds exactly."""
        self._store(square, group, lambda codes, column: (codes, (scales + 4 * column).load(F32, codes[0].lanes)))

    def _store(self, square: Value, group: Value, quantize: Callable[..., tuple[list[Value], Value]]) -> None:
        isa = current_isa()
        offset, mask = stored_offset(isa, self._bits), (1 << self._bits) - 1
        for column in loop(0, PANEL, isa.lanes):
            weights = [(square + k * SQUARE_ROW_BYTES + 4 * column).load(F32, isa.lanes) for k in range(GROUP)]
            codes, scale = quantize(weights, column)
            (square + 4 * column).store(scale)
            words: dict[int, Value] = {}
            for code, (word_row, bit) in zip(codes, self._places(), strict=True):
                words[word_row] = ((nearest_integer(code) + offset) & mask) << bit | words.get(word_row, 0)
            for word_row, word in words.items():
                self._words(group, word_row, column).store(word)
        for column in loop(0, HALF, isa.lanes):
            _BFLOAT16.store_pair(group, column, _FLOAT32.load_pair(square, column))

    def decode(self, group: Value, square: Value) -> None:
        isa = current_isa()
        sign, mask = 1 << (self._bits - 1), (1 << self._bits) - 1
        flip = sign - stored_offset(isa, self._bits)  # makes a signed code an offset one
        for column in loop(0, HALF, isa.lanes):
            for half, scale in zip((0, HALF), _BFLOAT16.load_pair(group, column), strict=True):
                for k, (word_row, bit) in enumerate(self._places()):
                    word = self._words(group, word_row, column + half).load(I32, isa.lanes)
                    code = ((word >> bit & mask) ^ flip) - sign
                    (square + k * SQUARE_ROW_BYTES + 4 * (column + half)).store(NATIVE.to_float32(code) * scale)

    def store_inputs(self, vectors: Sequence[Value], target: Value) -> None:
        largest = magnitude_bits(vectors[0])
        for x in vectors[1:]:
            largest = maximum(largest, magnitude_bits(x))
        multiplier, scale = activation_scale(NATIVE, fold_lanes(largest, maximum).view(F32))
        codes = [nearest_integer(x * multiplier) for x in vectors]
        isa = current_isa()
        size = activation_bytes(isa, self._bits)
        for i, code in enumerate(codes):
            (target + i * code.lanes * size).store(stored_activations(code, self._bits))
        (target + GROUP * size).store(scale)
        total = fold_lanes(sum(codes[1:], codes[0]), lambda low, high: low + high)
        (target + (GROUP * size + 4)).store(total * -stored_offset(isa, self._bits))

    def multiply(
        self, weights: Value, inputs: Sequence[Value], groups: Value, columns: Sequence[Value], ahead: ReadAhead
    ) -> Grid:
        isa = current_isa()
        layers, input_bytes = layer_count(isa, self._bits), self.input_group_bytes(isa)
        starts = [column + half for column in columns for half in (0, HALF)]
        grid = zero_grid(len(inputs), len(starts))
        for index in loop(0, groups):
            group, rows = weights + index * self.group_bytes, [row + index * input_bytes for row in inputs]
            dots = [[ByteDot(row + (input_bytes - 4), self._bits) for _ in starts] for row in rows]
            for word_row in range(self._word_rows):
                ahead.lines(SQUARE_ROW_BYTES // CACHE_LINE)
                for layer in range(layers):
                    words = [self._words(group, word_row, start).load(I32, isa.lanes) for start in starts]
                    codes = [layer_of(word, layer, self._bits) for word in words]
                    for row, row_dots in zip(rows, dots, strict=True):
                        activations = (row + 4 * (word_row * layers + layer)).load(I32)
                        for dot, code in zip(row_dots, codes, strict=True):
                            dot.add(code, activations)
            ahead.lines(1)
            scales = [scale for column in columns for scale in _BFLOAT16.load_pair(group, column)]
            for row, row_dots, totals in zip(rows, dots, grid, strict=True):
                row_scale = (row + (input_bytes - 8)).load(F32)
                for dot, scale, total in zip(row_dots, scales, totals, strict=True):
                    total.value = fma(dot.result().convert("sitofp", F32), scale * row_scale, total.value)
        return grid


FORMATS: dict[str, Format] = {name: FloatFormat(name) for name in FLOAT_TYPES}
FORMATS.update({mode: QuantizedFormat(mode) for mode in QUANTIZERS})
