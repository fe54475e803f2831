"""Puts matrices that come quantised into their layout: any by way of NumPy, and GGUF's blocks directly."""

from collections.abc import Callable

import numpy as np

from samebits.backends.cpu.floats import PANEL, SQUARE_ROW_BYTES
from samebits.backends.cpu.grouped import GroupedLayout
from samebits.native.control import Module, loop
from samebits.native.isa import Isa
from samebits.native.lanes import CACHE_LINE, ceil_div
from samebits.native.library import load_library
from samebits.native.values import I8, I16, I32, I64, POINTER, Value, constant
from samebits.numerics.blocks import BLOCKS, Field, six_bit_factors, unpack, weights_in_block
from samebits.numerics.formats import GROUPED_FORMATS
from samebits.numerics.functions import random_bits
from samebits.numerics.order import BLOCK, GROUP, GROUPS_PER_BLOCK
from samebits.tensors import Groups

# Scratch has a square, and then what `arrange` takes for one block of one panel.
_CODES_AT = GROUP * SQUARE_ROW_BYTES
_SCALES_AT = _CODES_AT + PANEL * BLOCK
_FACTORS_AT = _SCALES_AT + 2 * CACHE_LINE
_SCRATCH_BYTES = _FACTORS_AT + GROUPS_PER_BLOCK * CACHE_LINE


def define_arranging(module: Module, format_name: str) -> None:
    layout = GroupedLayout(format_name)
    arrange = module.function(POINTER, POINTER, POINTER, I64, I64, POINTER, POINTER)(layout.arrange)
    if format_name in BLOCKS:
        _define_blocks(module, format_name, layout, arrange)


def _define_blocks(module: Module, format_name: str, layout: GroupedLayout, arrange: Callable[..., Value]) -> None:
    size, groups = BLOCKS[format_name].size, weights_in_block(format_name) // GROUP

    @module.function(POINTER, I64, I64, POINTER, POINTER)
    def arrange_blocks(source: Value, panels: Value, blocks: Value, target: Value, scratch: Value) -> None:
        codes, scales, factors = scratch + _CODES_AT, scratch + _SCALES_AT, scratch + _FACTORS_AT
        for panel in loop(0, panels):
            for index in loop(0, blocks):
                for column in loop(0, PANEL):
                    block = source + ((panel * PANEL + column) * blocks + index) * size
                    for group in range(groups):
                        (codes + (column * groups + group) * GROUP).store(_codes(format_name, block, group))
                    _store_heads(format_name, block, scales + 2 * column, factors + column)
                place = target + layout.bytes_of((panel * blocks + index) * groups)
                arrange(codes, scales, factors if groups > 1 else scales, 1, groups, place, scratch)


def _codes(format_name: str, block: Value, group: int) -> Value:
    def read(field: Field) -> Value:
        places, shifts = zip(*(field.place(group * GROUP + k) for k in range(GROUP)), strict=True)
        first = min(places)
        spread = (block + first).load(I8, max(places) + 1 - first).pick(place - first for place in places)
        return spread >> constant(list(shifts), I8, GROUP) & (1 << field.bits) - 1

    form, (low, *higher) = GROUPED_FORMATS[format_name], BLOCKS[format_name].fields
    codes = read(low)
    for field in higher:
        codes |= read(field) << low.bits
    return codes + form.lowest if form.bits < 8 else codes


def _store_heads(format_name: str, block: Value, scales: Value, factors: Value) -> None:
    """One output's part of the lines that `GroupedLayout.heads` gives."""
    form, stored = GROUPED_FORMATS[format_name], BLOCKS[format_name]
    scales.store((block + stored.scale_at).load(I16))
    if form.has_offset:
        (scales + CACHE_LINE).store((block + (stored.scale_at + 2)).load(I16) ^ 0x8000 * form.by_block)
    for which in (0, 1) if form.by_block else ():
        if form.has_multipliers:
            found = [(block + (stored.factors_at + 2 * group + which)).load(I8) for group in range(GROUPS_PER_BLOCK)]
        else:
            words = six_bit_factors([(block + (stored.factors_at + 4 * i)).load(I32) for i in range(3)], which)
            found = [(word >> shift).convert("trunc", I8) for word in words for shift in range(0, 32, 8)]
        for group, factor in enumerate(found):
            (factors + (group * CACHE_LINE + which * PANEL)).store(factor)


class Arranger:
    """For one thread. What the outputs that fill the last panel compute is never read."""

    def __init__(self, isa: Isa, format_name: str) -> None:
        self._format, self._layout = format_name, GroupedLayout(format_name)
        self._library = load_library(define_arranging, isa, format_name)
        self._scratch = np.empty(_SCRATCH_BYTES, np.uint8)

    def place_groups(self, rows: Groups, target: int) -> None:
        count, groups, _ = rows.codes.shape
        if count % PANEL:
            rows = rows[np.pad(np.arange(count), (0, -count % PANEL))]
        arrays = np.ascontiguousarray(rows.codes), *self._layout.heads(rows)
        place = ceil_div(count, PANEL), groups, target, self._scratch.ctypes.data
        self._library.function("arrange", 7)(*(array.ctypes.data for array in arrays), *place)

    def place_blocks(self, rows: np.ndarray, target: int) -> None:
        if len(rows) % PANEL:
            rows = np.pad(rows, [(0, -len(rows) % PANEL), (0, 0)])
        sizes = len(rows) // PANEL, rows.shape[1] // BLOCKS[self._format].size
        self._library.function("arrange_blocks", 5)(rows.ctypes.data, *sizes, target, self._scratch.ctypes.data)


def reads_blocks_right(isa: Isa, format_name: str) -> bool:
    """Whether both ways give the same bytes. The probes check only the way through NumPy."""
    block, arranger = BLOCKS[format_name], Arranger(isa, format_name)
    noise = random_bits(0, np.arange(2 * PANEL * 3 * block.size // 8, dtype=np.uint64)).view(np.uint8)
    noise.reshape(-1, block.size)[:, block.scale_at + 1 : block.scale_at + 4 : 2] &= 0xBF  # no float16 is NaN
    rows = noise.reshape(2 * PANEL, -1)
    groups = Groups(format_name, *unpack(format_name, rows))
    found, expected = np.zeros((2, 2 * GroupedLayout(format_name).bytes_of(groups.codes.shape[1])), np.uint8)
    arranger.place_blocks(rows, found.ctypes.data)
    arranger.place_groups(groups, expected.ctypes.data)
    return np.array_equal(found, expected)
