"""Rotary embeddings, and attention over pages.

In a page, each head has its keys as [element, slot] and then its values as [slot, element], with room for a multiple of
8 elements. A *run* is consecutive rows of one sequence within one page, which read the pages together.
"""

import triton
import triton.language as tl

from samebits.backends import interface
from samebits.backends.gpu.kernels import formulas
from samebits.backends.gpu.kernels.common import (
    PAGE,
    Value,
    await_previous,
    chain,
    halving_sum,
    is_finite,
    let_next_start,
    read_ahead,
)
from samebits.backends.gpu.kernels.inputs import write_inputs

RUN_WORDS = tl.constexpr(4)  # first row, rows, first position, and where the record lists its pages, less their index
_FLOAT16_LIMIT = tl.constexpr(interface.FLOAT16_LIMIT)


@triton.jit
def _head_in_page(page: Value, offset: Value, head: Value, room: Value, KV: tl.constexpr) -> Value:
    start = tl.multiple_of((page + offset.to(tl.int64) * 16).to(tl.pointer_type(KV)), 16)
    return start + head * (2 * PAGE) * room


@triton.jit
def turn_and_store(
    count: Value,
    positions: Value,
    turns: Value,
    half: Value,  # pairs in a head that are turned, if any
    size: Value,
    queries: Value,
    query_stride: Value,
    query_heads: Value,  # the grid's other heads are stored
    keys: Value,
    key_stride: Value,
    values: Value,
    value_stride: Value,
    record: Value,
    homes: Value,  # where the record lists each row's pages: its own, and the copies made of it in this pass
    offset: Value,  # of the layer in a page, in 16 bytes
    KV: tl.constexpr,
    HEAD: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    let_next_start(SM)
    row, head, elements = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, HEAD)
    is_live, is_query = row < tl.load(count), head < query_heads
    position = tl.load(positions + row, is_live, 0)
    is_turned, is_first = is_live & (elements < 2 * half), elements < half
    angle = turns + position * 2 * half + tl.where(is_first, elements, elements - half)
    cosine, sine = tl.load(angle, is_turned, 0.0), tl.load(angle + half, is_turned, 0.0)
    first, stop = tl.load(homes + row, is_live & ~is_query, 0), tl.load(homes + row + 1, is_live & ~is_query, 0)
    await_previous(SM)
    if is_live:
        key_head, inside = head - query_heads, elements < size
        if is_query:
            place = queries + row * query_stride + head * size + elements
        else:
            place = keys + row * key_stride + key_head * size + elements
        x, partner = tl.load(place, inside, 0.0), tl.load(place + tl.where(is_first, half, -half), is_turned, 0.0)
        value = tl.load(values + row * value_stride + key_head * size + elements, inside & ~is_query, 0.0)
        x = tl.where(is_turned, tl.where(is_first, x * cosine - partner * sine, x * cosine + partner * sine), x)
        tl.debug_barrier()  # all have read their partners
        tl.store(place, x, is_turned)
        if tl.float16 == KV:
            x = tl.where(tl.abs(x) < _FLOAT16_LIMIT, x, float("nan"))
            is_usable = tl.abs(value) < _FLOAT16_LIMIT
        else:
            is_usable = is_finite(value)
        # Rows that must not see a value still multiply it by zero. So a bad one goes into the key, which is masked.
        x, value = tl.where(is_usable, x, float("nan")), tl.where(is_usable, value, 0.0)
        room, slot = tl.cdiv(size, 8) * 8, position % PAGE
        for index in range(first, stop):
            start = _head_in_page(tl.load(record + index), offset, key_head, room, KV)
            tl.store(start + elements * PAGE + slot, x.to(KV), inside)
            tl.store(start + (PAGE + slot) * room + elements, value.to(KV), elements < room)


@triton.jit
def _fold(
    peak: Value, total: Value, output: Value, block_peak: Value, block_total: Value, block_output: Value, takes: Value
) -> tuple[Value, Value, Value]:
    new_peak = tl.maximum(peak, block_peak)
    old, new = formulas.exp(peak - new_peak), formulas.exp(block_peak - new_peak)
    return (
        tl.where(takes, new_peak, peak),
        tl.where(takes, tl.fma(block_total, new, total * old), total),
        tl.where(takes, tl.fma(block_output, new, output * old), output),
    )


@triton.jit
def _divided(output: Value, total: Value) -> Value:
    output = tl.div_rn(output, total)
    return tl.where(output == 0.0, 0.0, output)


@triton.jit
def _first_seen(position: Value, window: Value) -> Value:
    return tl.maximum(position + 1 - window, 0)


@triton.jit
def attend(
    sizes: Value,  # the number of runs, and the most pages that one reads
    runs: Value,
    record: Value,
    queries: Value,
    query_stride: Value,
    target: Value,  # the outputs, or if APART each block's: [row, query head, block, output + peak + total]
    target_stride: Value,
    offset: Value,
    heads: Value,
    group: Value,
    size: Value,
    window: Value,
    scale: Value,
    KV: tl.constexpr,
    HEAD: tl.constexpr,
    QUERIES: tl.constexpr,
    STEP: tl.constexpr,  # terms in one dot, whose operands must all fit in registers
    APART: tl.constexpr,  # each task takes one page, which fills the chip when there are few rows
    SM: tl.constexpr,
) -> None:
    let_next_start(SM)
    depth = tl.load(sizes + 1).to(tl.int32) if APART else 1
    parts, room = tl.cdiv(group, QUERIES), tl.cdiv(size, 8) * 8
    slots, elements = tl.arange(0, PAGE), tl.arange(0, HEAD)[None, :]
    for task in range(tl.program_id(0), tl.load(sizes).to(tl.int32) * depth * heads * parts, tl.num_programs(0)):
        head, run = task // parts % heads, runs + task // (parts * heads * depth) * RUN_WORDS
        first_row, rows, first_position = tl.load(run), tl.load(run + 1).to(tl.int32), tl.load(run + 2).to(tl.int32)
        pages = record + tl.load(run + 3)
        index = task % parts * QUERIES + tl.arange(0, QUERIES)[:, None]
        is_live, row, query_head = index < rows * group, first_row + index // group, head * group + index % group
        position = first_position + index // group
        lowest, last = _first_seen(first_position, window), first_position + rows - 1
        first_page, stop_page = lowest // PAGE, last // PAGE + 1
        if APART:
            first_page += task // (parts * heads) % depth
            stop_page = tl.minimum(stop_page, first_page + 1)
        peak, total = tl.full((QUERIES, 1), float("-inf"), tl.float32), tl.zeros((QUERIES, 1), tl.float32)
        output = tl.zeros((QUERIES, HEAD), tl.float32)
        for page in range(first_page, stop_page):
            start = _head_in_page(tl.load(pages + page), offset, head, room, KV)
            read_ahead(start, 2 * PAGE * room * (KV.primitive_bitwidth // 8), SM)
            await_previous(SM)
            scores = tl.zeros((QUERIES, PAGE), tl.float32)
            for first in range(0, size, STEP):
                k = first + tl.arange(0, STEP)
                query = queries + row * query_stride + query_head * size + k[None, :]
                keys = tl.load(start + k[:, None] * PAGE + slots[None, :], k[:, None] < size, 0.0)
                scores = chain(tl.load(query, is_live & (k[None, :] < size), 0.0), keys.to(tl.float32), scores)
            at = page * PAGE + slots
            is_seen = (at[None, :] <= position) & (at[None, :] >= _first_seen(position, window))
            scores = tl.where(is_seen, scores * scale, float("-inf"))
            block_peak = tl.max(scores, 1, keep_dims=True)
            weights = formulas.exp(scores - block_peak)
            block_total, block_output = halving_sum(weights), tl.zeros_like(output)
            TERMS: tl.constexpr = STEP if STEP < PAGE else PAGE
            pieces = tl.reshape(weights, (QUERIES, PAGE // TERMS, TERMS))
            for first in range(0, tl.minimum(last + 1 - page * PAGE, PAGE), TERMS):
                is_piece = tl.arange(0, PAGE // TERMS)[None, :, None] == first // TERMS
                piece, slot = tl.sum(tl.where(is_piece, pieces, 0.0), 1), first + tl.arange(0, TERMS)[:, None]
                is_stored = (page * PAGE + slot >= lowest) & (page * PAGE + slot <= last) & (elements < room)
                values = tl.load(start + (PAGE + slot) * room + elements, is_stored, 0.0)
                block_output = chain(piece, values.to(tl.float32), block_output)
            block = page - _first_seen(position, window) // PAGE
            if APART:
                place = target + ((row * heads * group + query_head) * depth + block) * (size + 2)
                tl.store(place + elements, block_output, is_live & (block >= 0) & (elements < size))
                tl.store(place + size, block_peak, is_live & (block >= 0))
                tl.store(place + size + 1, block_total, is_live & (block >= 0))
            else:
                peak, total, output = _fold(peak, total, output, block_peak, block_total, block_output, block >= 0)
        if not APART:
            places = target + row * target_stride + query_head * size + elements
            tl.store(places, _divided(output, total), is_live & (elements < size))


@triton.jit
def fold_blocks(
    count: Value,
    sizes: Value,
    positions: Value,
    blocks: Value,
    target: Value,
    stride: Value,
    width: Value,
    size: Value,
    window: Value,
    inputs: Value,
    form: Value,
    tile: Value,
    CHUNK: tl.constexpr,
    UNROLL: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    let_next_start(SM)
    row, start = tl.program_id(0).to(tl.int64), tl.program_id(1) * CHUNK
    is_live, depth = row < tl.load(count), tl.load(sizes + 1)
    position = tl.load(positions + row, is_live, 0).to(tl.int32)
    await_previous(SM)
    if is_live:
        seen = position // PAGE + 1 - _first_seen(position, window) // PAGE
        columns = start + tl.arange(0, CHUNK)
        head = blocks + (row * (width // size) + columns // size) * depth * (size + 2)
        peak, total = tl.full((CHUNK,), float("-inf"), tl.float32), tl.zeros((CHUNK,), tl.float32)
        output = tl.zeros((CHUNK,), tl.float32)
        for first in range(0, seen, UNROLL):
            for step in tl.static_range(UNROLL):
                place, takes = head + (first + step) * (size + 2), (first + step < seen) & (columns < width)
                block_peak, block_total = tl.load(place + size, takes, 0.0), tl.load(place + size + 1, takes, 0.0)
                block_output = tl.load(place + columns % size, takes, 0.0)
                peak, total, output = _fold(peak, total, output, block_peak, block_total, block_output, takes)
        output = _divided(output, total)
        tl.store(target + row * stride + columns, output, columns < width)
        write_inputs(output, row, start, width, inputs, form, tile)
