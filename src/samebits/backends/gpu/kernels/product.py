"""Matrix products. A program takes ROWS rows and COLUMNS outputs, and works on SPLITS blocks of inputs side by side.

Each element of an accumulator is one block's chain, and blocks are added in order, so no tile changes a bit.
"""

import triton
import triton.language as tl

from samebits.backends.gpu.kernels.common import (
    BLOCK,
    GROUP,
    Value,
    add_in_order,
    await_count,
    let_next_start,
    read_ahead,
    unstack,
)
from samebits.backends.gpu.kernels.inputs import CODE_WORDS, GROUP_WORDS, UNIT
from samebits.backends.gpu.kernels.units import PANEL, load_pair, multiplier, nibbles

_BLOCK_UNITS = tl.constexpr(BLOCK.value // UNIT.value)


@triton.jit
def product(
    count: Value,
    inputs: Value,
    weights: Value,
    target: Value,
    stride: Value,
    adds: Value,  # to what the target holds
    panels: Value,
    units: Value,
    row_tiles: Value,
    experts: Value,
    routed: Value,  # rows for each of `experts`, or 0
    ahead: Value,  # bytes of each block to ask for while the previous kernel still runs
    UNIT_WORDS: tl.constexpr,
    TYPE: tl.constexpr,  # of the weights, or of their scales
    BITS: tl.constexpr,  # of a stored code, or 0
    OFFSETS: tl.constexpr,
    MULTIPLIERS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SPLITS: tl.constexpr,
    UNROLL: tl.constexpr,
    STAGES: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    let_next_start(SM)
    row_tile, first = tl.program_id(0) % row_tiles, tl.program_id(0) // row_tiles * COLUMNS
    panel_words = units.to(tl.int64) * UNIT_WORDS
    if SM >= 90 and ahead > 0 and row_tile == 0:
        unit = tl.arange(0, SPLITS) * _BLOCK_UNITS
        size = tl.minimum(ahead, (units - unit) * UNIT_WORDS * 4)
        read_ahead(weights + first // PANEL * panel_words + unit * UNIT_WORDS, size, SM)
    live_rows = await_count(count, routed, SM)
    if row_tile * ROWS < live_rows:
        if routed:
            weights += tl.load(experts + row_tile * ROWS // routed) * panels * panel_words
        rows, columns = row_tile * ROWS + tl.arange(0, ROWS), first + tl.arange(0, COLUMNS)
        weights, last = weights + first // PANEL * panel_words, panels - 1 - first // PANEL
        inputs += (row_tile * ROWS).to(tl.int64) * units * UNIT
        if BITS:
            sums = _coded_sums(
                inputs,
                weights,
                last,
                units,
                UNIT_WORDS,
                TYPE,
                BITS,
                OFFSETS,
                MULTIPLIERS,
                ROWS,
                COLUMNS,
                SPLITS,
                STAGES,
                SM,
            )
        else:
            sums = _float_sums(
                inputs,
                _across(weights, last, panel_words, COLUMNS, PANEL),
                units,
                UNIT_WORDS,
                TYPE,
                ROWS,
                SPLITS,
                UNROLL,
                STAGES,
            )
        places = target + rows[:, None].to(tl.int64) * (stride // PANEL * PANEL) + columns[None, :]
        inside = (rows < live_rows)[:, None] & (columns < panels * PANEL)[None, :]
        if adds:
            sums += tl.load(places, inside)
        tl.store(places, sums, inside)


@triton.jit
def _across(first: Value, last: Value, panel_size: Value, COUNT: tl.constexpr, EACH: tl.constexpr) -> Value:
    """The addresses of EACH things in one panel after another. Panel number `last` stands in for those beyond it."""
    index = tl.arange(0, COUNT)
    if COUNT == EACH:
        return first + index
    else:
        return first + tl.minimum(index // EACH, last) * panel_size + index % EACH


@triton.jit
def _steps(total: Value, PER_BLOCK: tl.constexpr, SPLITS: tl.constexpr) -> Value:
    """How many steps it takes to cover `total`, when each split takes one at a time."""
    rounds = (total - 1) // (PER_BLOCK * SPLITS)
    return rounds * PER_BLOCK + tl.minimum(total - rounds * PER_BLOCK * SPLITS, PER_BLOCK)


@triton.jit
def _float_sums(
    inputs: Value,
    weights: Value,
    units: Value,
    UNIT_WORDS: tl.constexpr,
    TYPE: tl.constexpr,
    ROWS: tl.constexpr,
    SPLITS: tl.constexpr,
    UNROLL: tl.constexpr,
    STAGES: tl.constexpr,
) -> Value:
    """Outer products, [row, split, column]. A step is a pair of inputs."""
    COLUMNS: tl.constexpr = weights.shape[0]
    PAIR_WORDS: tl.constexpr = UNIT_WORDS // GROUP
    PAIRS: tl.constexpr = BLOCK // 2
    splits, numbers = tl.arange(0, SPLITS)[:, None], tl.arange(0, UNROLL * ROWS * 2)[None, :]
    total, blocks = tl.zeros((1, ROWS * COLUMNS), tl.float32), tl.zeros((ROWS, SPLITS, COLUMNS), tl.float32)
    steps = _steps(units * GROUP, PAIRS, SPLITS)
    for step in tl.range(0, steps, UNROLL, num_stages=STAGES):
        pair = (step // PAIRS * SPLITS + splits) * PAIRS + step // UNROLL * UNROLL % PAIRS
        live = pair < units * GROUP
        x = tl.reshape(tl.load(inputs + pair * 2 * ROWS + numbers, live, 0.0), (SPLITS, UNROLL, ROWS, 2))
        xs = unstack(tl.reshape(tl.permute(x, (2, 0, 1, 3)), (ROWS, SPLITS, 2 * UNROLL)))
        words = (weights[None, :] + pair * PAIR_WORDS)[None]
        for i in tl.static_range(UNROLL):
            even, odd = load_pair(words + i * PAIR_WORDS, live[None], TYPE)
            blocks = tl.fma(xs[2 * i + 1][:, :, None], odd, tl.fma(xs[2 * i][:, :, None], even, blocks))
        if (step + UNROLL) % PAIRS == 0 or step + UNROLL == steps:
            total = add_in_order(total, tl.reshape(tl.permute(blocks, (1, 0, 2)), (SPLITS, ROWS * COLUMNS)))
            blocks = tl.zeros_like(blocks)
    return tl.reshape(total, (ROWS, COLUMNS))


@triton.jit
def _coded_sums(
    inputs: Value,
    weights: Value,
    last: Value,
    units: Value,
    UNIT_WORDS: tl.constexpr,
    TYPE: tl.constexpr,
    BITS: tl.constexpr,
    OFFSETS: tl.constexpr,
    MULTIPLIERS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SPLITS: tl.constexpr,
    STAGES: tl.constexpr,
    SM: tl.constexpr,
) -> Value:
    """Integer dots, [split, column, row], without the first axis if there is one split. A step is a unit."""
    SCALES: tl.constexpr = 2 * PANEL * BITS  # where a unit's codes end
    AFTER_SCALES: tl.constexpr = SCALES + (2 * PANEL if TYPE == "float32" else PANEL)
    members, rows, panel_words = tl.arange(0, GROUP), tl.arange(0, ROWS)[None, :], units.to(tl.int64) * UNIT_WORDS
    lines, first_code = (
        _across(weights, last, panel_words, COLUMNS, PANEL)[:, None],
        weights.to(tl.pointer_type(tl.int8)),
    )
    row_scales, row_bytes = inputs + ROWS * CODE_WORDS + rows, inputs.to(tl.pointer_type(tl.int8))
    if SPLITS == 1:
        splits, blocks = 0, tl.zeros((COLUMNS, ROWS), tl.float32)
        total, is_low = blocks, members[:, None] < GROUP // 2
        columns = tl.arange(0, COLUMNS)[:, None]
        codes = (
            first_code
            + tl.minimum(columns // PANEL, last) * panel_words * 4
            + columns % PANEL * GROUP
            + members[None, :]
        )
        row_codes = row_bytes + rows * GROUP + members[:, None]
    else:
        splits, blocks = tl.arange(0, SPLITS)[:, None, None], tl.zeros((SPLITS, COLUMNS, ROWS), tl.float32)
        total, is_low = tl.zeros((1, COLUMNS * ROWS), tl.float32), members[:, None] % 16 < 8
        codes = _across(first_code, last, 4 * panel_words, COLUMNS * GROUP, PANEL * GROUP)
        row_codes = row_bytes + tl.arange(0, ROWS * GROUP)
    steps = _steps(units, _BLOCK_UNITS, SPLITS)
    for step in tl.range(0, steps, num_stages=STAGES):
        unit = (step // _BLOCK_UNITS * SPLITS + splits) * _BLOCK_UNITS + step % _BLOCK_UNITS
        live, start = unit < units, unit * UNIT_WORDS
        scales = load_pair(lines + start + SCALES, live, TYPE)
        if OFFSETS:
            offsets = load_pair(lines + start + AFTER_SCALES, live, TYPE)
        if MULTIPLIERS:
            multipliers = tl.load(lines + start + AFTER_SCALES, live, 0)
        if BITS == 4:
            packed = _load_codes(codes + 4 * start, live)
        for half in tl.static_range(2):
            if BITS == 4:
                left = nibbles(packed, half, not OFFSETS, SM)
            else:
                left = _load_codes(codes + 4 * start + half * PANEL * GROUP, live)
            group = (2 * unit + half) * ROWS * GROUP_WORDS
            right = _load_codes(row_codes + 4 * group, live)
            if SPLITS > 1:
                right = tl.permute(right, (0, 2, 1))
            if MULTIPLIERS:
                low = tl.dot(left, tl.where(is_low, right, 0).to(tl.int8), out_dtype=tl.int32)
                high = tl.dot(left, right, out_dtype=tl.int32) - low
                dots = low * multiplier(multipliers, 2 * half) + high * multiplier(multipliers, 2 * half + 1)
                dots = dots.to(tl.float32)
            else:
                dots = _dots_as_floats(left, right, blocks, BITS == 4 and not OFFSETS)
            blocks = tl.fma(dots, scales[half] * tl.load(row_scales + group, live, 0.0), blocks)
            if OFFSETS:
                blocks = tl.fma(offsets[half], tl.load(row_scales + group + ROWS, live, 0.0), blocks)
        if step % _BLOCK_UNITS == _BLOCK_UNITS - 1 or step + 1 == steps:
            if SPLITS == 1:
                total += blocks
            else:
                total = add_in_order(total, tl.reshape(blocks, (SPLITS, COLUMNS * ROWS)))
            blocks = tl.zeros_like(blocks)
    return tl.trans(tl.reshape(total, (COLUMNS, ROWS)))


@triton.jit
def _load_codes(places: Value, live: Value) -> Value:
    """With splits, each is read as one stretch, and a group's members are reordered as the matrix units hold them."""
    codes = tl.load(places, live, 0)
    if len(places.shape) == 3:
        codes = tl.reshape(codes, (places.shape[0], places.shape[2] // GROUP, 4, 2, 4))
        codes = tl.reshape(tl.permute(codes, (0, 1, 3, 2, 4)), (places.shape[0], places.shape[2] // GROUP, GROUP))
    return codes


@triton.jit
def _dots_as_floats(left: Value, right: Value, like: Value, SIXTEENFOLD: tl.constexpr) -> Value:
    """Converting is slow. An integer added to the bits of 1.5 * 2^23 is that float plus the integer, exactly."""
    start = tl.full(like.shape, 786432.0 if SIXTEENFOLD else 12582912.0, tl.float32)
    return (
        tl.dot(left, right, start.to(tl.int32, bitcast=True), out_dtype=tl.int32).to(tl.float32, bitcast=True) - start
    )
