"""Every quantised format in memory, and their one innermost loop.

A group is a *head*, then rows of 32 words of codes, one word per output. The head is a line of scales and maybe one of
offsets. If those are stored by block, they come before the block's first group, and the head is a line of factors.
An activation group is 32 codes, their scale, and what the weights need of their sum.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from samebits.backends.cpu.byte_dot import ByteDot, activation_bytes, layers_of, stored_activations, stored_offset
from samebits.backends.cpu.code_words import SETS, pieces, read_set, to_words
from samebits.backends.cpu.floats import FLOAT32, HALF, PANEL, SQUARE_ROW_BYTES, FloatFormat
from samebits.backends.cpu.tiles import Grid, ReadAhead, vectors_that_fit, zero_grid
from samebits.native.control import loop
from samebits.native.isa import Isa
from samebits.native.lanes import (
    CACHE_LINE,
    NATIVE,
    ceil_div,
    fma,
    fold_lanes,
    magnitude_bits,
    maximum,
    nearest_integer,
)
from samebits.native.values import F32, I8, I32, Value, current_isa
from samebits.numerics.formats import GROUPED_FORMATS
from samebits.numerics.order import GROUP, GROUPS_PER_BLOCK
from samebits.numerics.quantize import QUANTIZERS, activation_scale
from samebits.tensors import FLOAT_TYPES, Groups


class GroupedLayout:
    def __init__(self, name: str) -> None:
        self._name, self._form = name, GROUPED_FORMATS[name]
        self._bits, self._scales = self._form.bits, FloatFormat(self._form.scale_type)
        scale_bytes = CACHE_LINE * (1 + self._form.has_offset)
        self._block_head, self._head = (scale_bytes, CACHE_LINE) if self._form.by_block else (0, scale_bytes)
        self._group_bytes = self._head + self._bits * SQUARE_ROW_BYTES
        self._parts = 2 if self._form.has_multipliers else 1  # of a group that are summed apart

    def bytes_of(self, groups: Any) -> Any:
        return groups * self._group_bytes + ceil_div(groups, GROUPS_PER_BLOCK) * self._block_head

    def input_group_bytes(self, isa: Isa) -> int:
        return GROUP * activation_bytes(isa, self._bits) + 4 + 4 * self._parts

    def most_rows(self, isa: Isa) -> int:
        return 6 if isa.registers == 32 else 4 if isa.byte_dot else 5

    def tile_vectors(self, rows: int) -> int:
        isa = current_isa()
        return vectors_that_fit(rows, PANEL // isa.lanes, registers_each=isa.byte_dot + self._parts, spare=3)

    def _group(self, block: Value, index: Value) -> Value:
        return block + self._block_head + index * self._group_bytes

    def _find(self, panel: Value, index: Value) -> tuple[Value, Value]:
        """A group's block, and the group."""
        block = panel + self.bytes_of(index - index % GROUPS_PER_BLOCK)
        return block, self._group(block, index % GROUPS_PER_BLOCK)

    def _words(self, group: Value, column: Value, word: int) -> Value:
        return group + (self._head + word * SQUARE_ROW_BYTES) + 4 * column

    def _set(self, group: Value, column: Value, index: int) -> Value:
        return read_set(lambda word: self._words(group, column, word).load(I32, current_isa().lanes), index, self._bits)

    def _factors(self, group: Value, column: Value, which: int) -> Value:
        factors = (group + which * PANEL + column).load(I8, current_isa().lanes)
        return factors.convert("sext", I32).convert("sitofp", F32)

    def _stored_pair(self, block: Value, group: Value, column: Value, which: int) -> list[Value]:
        """The scales, or if `which` is 1 the offsets, of a pair of vectors."""
        pair = self._scales.load_pair((block if self._form.by_block else group) + which * CACHE_LINE, column)
        if not (self._form.by_block and self._form.has_offset):
            return pair
        return [x * self._factors(group, column + half, which) for half, x in zip((0, HALF), pair, strict=True)]

    def heads(self, rows: Groups) -> tuple[np.ndarray, np.ndarray]:
        """The bytes before the codes of each block and of each group, for whole panels that come quantised."""

        def by_output(x: np.ndarray) -> np.ndarray:
            """[rows, ...] as [panels, ..., PANEL]"""
            return x.reshape(len(x) // PANEL, PANEL, -1).swapaxes(1, 2)

        stored = [x for x in (rows.stored_scales, rows.stored_offsets) if x is not None]
        lines = self._scales.arranged(by_output(np.stack(stored, axis=2).astype(FLOAT_TYPES[self._form.scale_type])))
        return lines, lines if rows.factors is None else np.ascontiguousarray(by_output(rows.factors))

    def arrange(
        self, codes: Value, block_heads: Value, heads: Value, panels: Value, groups: Value, target: Value, square: Value
    ) -> None:
        """Puts row-major `codes`, and what `heads` gave, in their places."""
        isa = current_isa()

        def copy(source: Value, index: Value, size: int, place: Value) -> None:
            for start in range(0, size, CACHE_LINE):
                (place + start).store((source + index * size + start).load(I8, CACHE_LINE))

        for panel in loop(0, panels):
            for index in loop(0, groups):
                block, group = self._find(target + panel * self.bytes_of(groups), index)
                number = panel * ceil_div(groups, GROUPS_PER_BLOCK) + index // GROUPS_PER_BLOCK
                copy(block_heads, number, self._block_head, block)
                copy(heads, panel * groups + index, self._head, group)
                for column in loop(0, PANEL):
                    source = codes + ((panel * PANEL + column) * groups + index) * GROUP
                    for k in range(SETS):
                        (square + k * SQUARE_ROW_BYTES + 4 * column).store((source + 4 * k).load(I32))
                for column in loop(0, PANEL, isa.lanes):
                    sets = [(square + k * SQUARE_ROW_BYTES + 4 * column).load(I32, isa.lanes) for k in range(SETS)]
                    self._store_sets(sets, group, column)

    def _store_sets(self, sets: Sequence[Value], group: Value, column: Value) -> None:
        offset = stored_offset(current_isa(), self._form)
        for index, word in enumerate(to_words([(codes.view(I8) + offset).view(I32) for codes in sets], self._bits)):
            self._words(group, column, index).store(word)

    def encode(self, square: Value, group: Value) -> None:
        isa = current_isa()
        for column in loop(0, PANEL, isa.lanes):
            weights = [(square + k * SQUARE_ROW_BYTES + 4 * column).load(F32, isa.lanes) for k in range(GROUP)]
            codes, scale = QUANTIZERS[self._name](NATIVE, weights)
            (square + 4 * column).store(scale)
            placed = [(nearest_integer(code) & 0xFF) << k % 4 * 8 for k, code in enumerate(codes)]
            sets = [placed[k] | placed[k + 1] | placed[k + 2] | placed[k + 3] for k in range(0, GROUP, 4)]
            self._store_sets(sets, group, column)
        for column in loop(0, HALF, isa.lanes):
            self._scales.store_pair(group, column, FLOAT32.load_pair(square, column))

    def decode(self, panel: Value, index: Value, square: Value) -> None:
        isa, form = current_isa(), self._form
        block, group = self._find(panel, index)
        flip = -form.lowest - stored_offset(isa, form)  # makes a signed code an offset one
        for column in loop(0, HALF, isa.lanes):
            scales, *offsets = (self._stored_pair(block, group, column, which) for which in range(1 + form.has_offset))
            for side, start in enumerate((column, column + HALF)):
                for k in range(GROUP):
                    if k % 4 == 0:
                        codes = self._set(group, start, k // 4)
                    value = NATIVE.to_float32(((codes >> k % 4 * 8 & 0xFF) ^ flip) + form.lowest)
                    if form.has_multipliers:  # adding zero gives the sign that an integer product has
                        value = value * self._factors(group, start, 2 * k // GROUP) + 0.0
                    value = value * scales[side]
                    (square + k * SQUARE_ROW_BYTES + 4 * start).store(value + offsets[0][side] if offsets else value)

    def store_inputs(self, vectors: Sequence[Value], target: Value) -> None:
        largest = magnitude_bits(vectors[0])
        for x in vectors[1:]:
            largest = maximum(largest, magnitude_bits(x))
        multiplier, scale = activation_scale(NATIVE, fold_lanes(largest, maximum).view(F32))
        codes = [nearest_integer(x * multiplier) for x in vectors]
        isa = current_isa()
        size, each = activation_bytes(isa, self._bits), len(codes) // self._parts
        for i, code in enumerate(codes):
            (target + i * code.lanes * size).store(stored_activations(code, self._bits))
        (target + GROUP * size).store(scale)
        for part in range(self._parts):
            first, *others = codes[part * each : (part + 1) * each]
            total = fold_lanes(sum(others, first), lambda low, high: low + high)
            term = (
                NATIVE.to_float32(total) * scale if self._form.has_offset else total * -stored_offset(isa, self._form)
            )
            (target + (GROUP * size + 4 + 4 * part)).store(term)

    def multiply(
        self, weights: Value, inputs: Sequence[Value], groups: Value, columns: Sequence[Value], ahead: ReadAhead
    ) -> Grid:
        isa = current_isa()
        input_bytes, scale_at = self.input_group_bytes(isa), GROUP * activation_bytes(isa, self._bits)
        starts = [column + half for column in columns for half in (0, HALF)]
        grid = zero_grid(len(inputs), len(starts))
        ahead.lines(self._block_head // CACHE_LINE)
        for index in loop(0, groups):
            group, rows = self._group(weights, index), [row + index * input_bytes for row in inputs]
            dots = self._dots(group, rows, starts, ahead)
            ahead.lines(self._head // CACHE_LINE)
            stored = partial(self._stored_pair, weights, group)
            scales = [scale for column in columns for scale in stored(column, 0)]
            for row, row_dots, totals in zip(rows, dots, grid, strict=True):
                row_scale = (row + scale_at).load(F32)
                for dot, scale, total in zip(row_dots, scales, totals, strict=True):
                    total.value = fma(dot, scale * row_scale, total.value)
            if self._form.has_offset:
                offsets = [offset for column in columns for offset in stored(column, 1)]
                for row, totals in zip(rows, grid, strict=True):
                    row_sum = (row + (scale_at + 4)).load(F32)
                    for offset, total in zip(offsets, totals, strict=True):
                        total.value = fma(offset, row_sum, total.value)
        return grid

    def _dots(
        self, group: Value, rows: Sequence[Value], starts: Sequence[Value], ahead: ReadAhead
    ) -> list[list[Value]]:
        """One group's integer products, by row and vector. They are below 2^24, so floats hold every step exactly."""
        isa, bits = current_isa(), self._bits
        size, is_corrected = activation_bytes(isa, bits), stored_offset(isa, self._form) > 0
        found: list[list[Value]] = []
        for part in range(self._parts):
            term_at = GROUP * size + 4 + 4 * part
            dots = [[ByteDot(row + term_at if is_corrected else None, bits) for _ in starts] for row in rows]
            for index in range(part * SETS // self._parts, (part + 1) * SETS // self._parts):
                if pieces(bits)[index][0].word_bit == 0:  # the first use of a row of words
                    ahead.lines(SQUARE_ROW_BYTES // CACHE_LINE)
                layers = [layers_of(self._set(group, start, index), bits) for start in starts]
                for layer, codes in enumerate(zip(*layers, strict=True)):
                    for row, row_dots in zip(rows, dots, strict=True):
                        activations = (row + 4 * (index * size + layer)).load(I32)
                        for dot, code in zip(row_dots, codes, strict=True):
                            dot.add(code, activations)
            sums = [[dot.result().convert("sitofp", F32) for dot in row_dots] for row_dots in dots]
            if not self._form.has_multipliers:
                return sums
            multipliers = [self._factors(group, start, part) for start in starts]
            found = [
                [
                    fma(x, m, found[row][i]) if part else x * m
                    for i, (x, m) in enumerate(zip(xs, multipliers, strict=True))
                ]
                for row, xs in enumerate(sums)
            ]
        return found
