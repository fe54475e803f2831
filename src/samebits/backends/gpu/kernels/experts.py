"""Routing for mixtures. A row's choices get *places*, sorted by expert into tiles that the product kernel takes."""

import triton
import triton.language as tl

from samebits.backends.gpu.kernels import formulas
from samebits.backends.gpu.kernels.common import Value, add_in_order, begin, is_finite

_AT_ONCE = tl.constexpr(64)


@triton.jit
def route(
    count: Value,
    scores: Value,
    stride: Value,
    experts: Value,
    chosen: Value,
    normalised: Value,
    choices: Value,  # [row, chosen], ascending
    shares: Value,  # [row, chosen + 1]: each choice's weight, then their divisor
    SM: tl.constexpr,
) -> None:
    begin(SM)
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, _AT_ONCE)
    if row < tl.load(count):
        scores += row * stride
        peaks = tl.full((_AT_ONCE,), float("-inf"), tl.float32)
        for first in range(0, experts, _AT_ONCE):
            peaks = tl.maximum(peaks, _scores_at(scores, first + lanes, experts))
        peak, total, taken = tl.max(peaks), tl.zeros((1, 1), tl.float32), 0
        for first in range(0, experts, _AT_ONCE):
            ids, ranks = first + lanes, tl.zeros((_AT_ONCE,), tl.int32)
            own = _scores_at(scores, ids, experts)
            for start in range(0, experts, _AT_ONCE):
                others = (start + lanes)[None, :]
                theirs = _scores_at(scores, others, experts)
                is_ahead = (theirs > own[:, None]) | ((theirs == own[:, None]) & (others < ids[:, None]))
                ranks += tl.sum(is_ahead.to(tl.int32), 1)
            is_chosen, weights = (ranks < chosen) & (ids < experts), formulas.exp(own - peak)
            total = add_in_order(total, tl.where(is_chosen | (normalised == 0), weights, 0.0)[:, None])
            order = taken + tl.cumsum(is_chosen.to(tl.int32)) - 1
            tl.store(choices + row * chosen + order, ids, is_chosen)
            tl.store(shares + row * (chosen + 1) + order, weights, is_chosen)
            taken += tl.sum(is_chosen.to(tl.int32))
        tl.store(shares + row * (chosen + 1) + chosen + tl.zeros((1, 1), tl.int32), total)


@triton.jit
def _scores_at(scores: Value, ids: Value, experts: Value) -> Value:
    """One that is not finite becomes the largest, which makes its weight NaN."""
    found = tl.load(scores + ids, ids < experts, 0.0)
    return tl.where(ids < experts, tl.where(is_finite(found), found, float("inf")), float("-inf"))


@triton.jit
def place_choices(
    count: Value,
    choices: Value,
    experts: Value,
    chosen: Value,
    tile: Value,
    places: Value,  # of each choice
    place_rows: Value,  # the row at each place; one that is left empty keeps an earlier row, whose result nobody reads
    tile_experts: Value,
    place_count: Value,
    SM: tl.constexpr,
) -> None:
    begin(SM)
    total, lanes, used = tl.load(count).to(tl.int32) * chosen, tl.arange(0, _AT_ONCE), 0
    for first in range(0, experts, _AT_ONCE):
        ids, counts = (first + lanes)[None, :], tl.zeros((_AT_ONCE,), tl.int32)
        for start in range(0, total, _AT_ONCE):
            counts += tl.sum(
                (tl.load(choices + start + lanes, start + lanes < total, -1)[:, None] == ids).to(tl.int32), 0
            )
        rooms = tl.cdiv(counts, tile) * tile
        free = used + tl.cumsum(rooms) - rooms
        for start in range(0, total, _AT_ONCE):
            choice = tl.load(choices + start + lanes, start + lanes < total, -1)
            matches = (choice[:, None] == ids).to(tl.int32)
            place = tl.sum(matches * (free[None, :] + tl.cumsum(matches, 0) - 1), 1)
            is_placed = (choice >= first) & (choice < first + _AT_ONCE)
            tl.store(places + start + lanes, place, is_placed)
            tl.store(place_rows + place, (start + lanes) // chosen, is_placed)
            tl.store(tile_experts + place // tile, choice, is_placed)
            free += tl.sum(matches, 0)
        used += tl.sum(rooms)
    tl.store(place_count, used)


@triton.jit
def mix(
    count: Value,
    places: Value,
    shares: Value,
    chosen: Value,
    outputs: Value,
    output_stride: Value,
    target: Value,
    target_stride: Value,
    width: Value,
    CHUNK: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    begin(SM)
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)
    if row < tl.load(count):
        shares += row * (chosen + 1)
        divisor, total = tl.load(shares + chosen), tl.zeros((CHUNK,), tl.float32)
        for choice in range(chosen):
            output = tl.load(
                outputs + tl.load(places + row * chosen + choice) * output_stride + columns, columns < width
            )
            total = tl.fma(tl.div_rn(tl.load(shares + choice), divisor), output, total)
        tl.store(target + row * target_stride + columns, total, columns < width)
