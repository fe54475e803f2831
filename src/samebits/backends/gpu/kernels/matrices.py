"""Kernels that make codes from weights, and read rows of weights back."""

import triton
import triton.language as tl

from samebits.backends.gpu.kernels.common import GROUP, Value, begin, unstack
from samebits.backends.gpu.kernels.inputs import CODE_WORDS, UNIT
from samebits.backends.gpu.kernels.units import PANEL, load_pair, multiplier


@triton.jit
def quantize(
    weights: Value,
    codes: Value,
    scales: Value,
    groups: Value,
    QUANTIZER: tl.constexpr,
    CHUNK: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    """One load and one store, since the time to compile grows with their number times the length of the formula."""
    begin(SM)
    group, members = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK), tl.arange(0, GROUP)[None, :]
    places, inside = group[:, None] * GROUP + members, group[:, None] < groups
    chosen, scale = QUANTIZER(unstack(tl.load(weights + places, inside, 0.0)))
    tl.store(scales + group, scale, group < groups)
    tl.store(codes + places, tl.reshape(_joined(chosen, 0, 1), (CHUNK, GROUP)).to(tl.int8), inside)


@triton.jit
def _joined(members: Value, FIRST: tl.constexpr, STEP: tl.constexpr) -> Value:
    if STEP == GROUP:
        return members[FIRST]
    else:
        return tl.join(_joined(members, FIRST, 2 * STEP), _joined(members, FIRST + STEP, 2 * STEP))


@triton.jit
def embed(
    count: Value,
    ids: Value,
    weights: Value,
    target: Value,
    stride: Value,
    width: Value,
    UNIT_WORDS: tl.constexpr,
    TYPE: tl.constexpr,
    BITS: tl.constexpr,
    OFFSETS: tl.constexpr,
    MULTIPLIERS: tl.constexpr,
    CHUNK: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    """Reads the packed matrix, so that a tied head needs no second copy."""
    begin(SM)
    row, columns = tl.program_id(0), tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)
    if row < tl.load(count):
        output, inside, k = tl.load(ids + row), columns < width, columns % UNIT
        unit = weights + (output // PANEL * tl.cdiv(width, UNIT) + columns // UNIT) * UNIT_WORDS
        line = unit + output % PANEL
        if BITS:
            place = (unit + output % PANEL * CODE_WORDS).to(tl.pointer_type(tl.int8)) + k % GROUP
            code = tl.load(place + (k // GROUP * PANEL * GROUP if BITS == 8 else 0), inside, 0).to(tl.int32)
            if BITS == 4:
                code = code << (28 - 4 * (k // GROUP)) >> 28 & (15 if OFFSETS else -1)
            scales = line + 2 * PANEL * BITS
            after_scales = scales + (2 * PANEL if TYPE == "float32" else PANEL)
            if MULTIPLIERS:
                code *= multiplier(tl.load(after_scales, inside, 0), k // (GROUP // 2))
            values = code.to(tl.float32) * _one_of_pair(scales, inside, k >= GROUP, TYPE)
            if OFFSETS:
                values += _one_of_pair(after_scales, inside, k >= GROUP, TYPE)
        else:
            values = _one_of_pair(line + k // 2 * (UNIT_WORDS // GROUP), inside, k % 2 == 1, TYPE)
        tl.store(target + row.to(tl.int64) * stride + columns, values, inside)


@triton.jit
def _one_of_pair(words: Value, live: Value, is_second: Value, TYPE: tl.constexpr) -> Value:
    first, second = load_pair(words, live, TYPE)
    return tl.where(is_second, second, first)
