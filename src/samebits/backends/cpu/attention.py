"""Paged attention. In a page, each layer and head has its keys as [element, position], then its values as
[position, element], so that both products have different outputs in the lanes."""

import math
from collections.abc import Callable

from samebits.backends.cpu.records import KERNEL, TASK_COUNT, PassRecord, SpanRecord, row_of
from samebits.backends.cpu.tiles import ReadAhead, add_outer_product, vectors_that_fit, zero_grid
from samebits.backends.interface import FLOAT16_LIMIT
from samebits.native.control import Address, Float, Integer, Module, Record, cases, loop, strips, when
from samebits.native.lanes import (
    CACHE_LINE,
    NATIVE,
    ceil_div,
    fma,
    fold_lanes,
    lanes_below,
    load_floats,
    magnitude_bits,
    maximum,
    minimum,
    to_float16,
    tree_sum,
    where,
    zeros,
)
from samebits.native.values import F32, I8, I64, POINTER, Value, constant
from samebits.numerics.functions import exp
from samebits.numerics.order import PAGE
from samebits.program.builder import MAX_GROUP, MAX_HEAD_SIZE
from samebits.tensors import FLOAT_TYPES

MAX_QUERIES = MAX_GROUP  # in one task; a query is one head of one row
_TILE = 6  # queries whose products stay in registers together
_ROW = 4 * MAX_HEAD_SIZE + CACHE_LINE  # bytes from one query's vector to the next

# A thread's scratch memory: a number per query, then a page of scores per query of a tile, then vectors.
_PEAK, _TOTAL, _BLOCK_PEAK, _BLOCK_TOTAL, _OLD, _NEW = (4 * (MAX_QUERIES + 16) * i for i in range(6))
_LAST, _FIRST = 4096, 6144  # the positions that each query sees, as integers
_SCORES = 8192
_QUERIES = _SCORES + 4 * PAGE * _TILE
_OUTPUTS = _QUERIES + _ROW * MAX_QUERIES


class AttentionArguments(Record):
    _fields_ = [
        ("queries", Address),  # a Buffer, as are the next three
        ("keys", Address),
        ("values", Address),
        ("target", Address),
        ("layer", Address),  # this layer's part of page 0
        ("page_bytes", Integer),
        ("kind", Integer),  # of page
        ("window", Integer),  # longer than any text if there is none
        ("heads", Integer),  # of keys
        ("group", Integer),  # query heads for each
        ("size", Integer),
        ("scale", Float),
    ]


def _head_in_page(op: AttentionArguments, page: Value, head: Value, item: int) -> Value:
    return op.layer + page * op.page_bytes + head * op.size * (2 * PAGE * item)


def _page(op: AttentionArguments, this_pass: Value, span: SpanRecord, block: Value | int) -> Value:
    """Block -1 gives the page to copy from."""
    return (PassRecord.at(this_pass).pages + 8 * (span.table + op.kind * span.stride + 1 + block)).load(I64)


def _visible(scratch: Value, query: Value, block_start: Value) -> tuple[Value, Value]:
    """The first slot of a block that a query sees, and the one after the last. Either may lie outside the block."""
    first, last = ((scratch + column + 8 * query).load(I64) for column in (_FIRST, _LAST))
    return first - block_start, last + 1 - block_start


def _define_store(module: Module, kv_dtype: str) -> None:
    item = FLOAT_TYPES[kv_dtype].itemsize

    def rounded(x: Value) -> Value:
        if kv_dtype == "float32":
            return x
        return to_float16(where(magnitude_bits(x).view(F32) < FLOAT16_LIMIT, x, math.nan))

    @module.function(*TASK_COUNT)
    def store_tasks(arguments: Value, this_pass: Value) -> Value:
        return AttentionArguments.at(arguments).heads

    @module.function(*KERNEL)
    def store(arguments: Value, this_pass: Value, head: Value, scratch: Value) -> None:
        op, fields = AttentionArguments.at(arguments), PassRecord.at(this_pass)
        for index in loop(0, fields.span_count):
            span = SpanRecord.at(fields.spans, index)
            copy_from = _page(op, this_pass, span, -1)
            with when(copy_from >= 0):
                source = _head_in_page(op, copy_from, head, item)
                target = _head_in_page(op, _page(op, this_pass, span, span.position // PAGE), head, item)
                for at in loop(0, op.size * (2 * PAGE * item), CACHE_LINE):
                    (target + at).store((source + at).load(I8, CACHE_LINE))
            for i in loop(0, span.rows):
                position = span.position + i
                keys = _head_in_page(op, _page(op, this_pass, span, position // PAGE), head, item)
                key = keys + position % PAGE * item
                value = keys + (position % PAGE + PAGE) * op.size * item
                for k, lanes in strips(op.size):
                    at = 4 * (head * op.size + k)
                    (value + k * item).store(rounded((row_of(op.values, span.row + i) + at).load(F32, lanes)))
                    (scratch + k * item).store(rounded((row_of(op.keys, span.row + i) + at).load(F32, lanes)))
                for k in loop(0, op.size):
                    (key + k * (PAGE * item)).store((scratch + k * item).load(I8, item))


def _define_scores(module: Module, kv_dtype: str, queries: int) -> Callable[..., Value]:
    lanes, item = module.isa.lanes, FLOAT_TYPES[kv_dtype].itemsize

    @module.function(POINTER, I64, POINTER, I64, POINTER, I64, name=f"scores_{queries}")
    def scores(keys: Value, size: Value, scratch: Value, first: Value, ahead_start: Value, step: Value) -> None:
        vectors = vectors_that_fit(queries, PAGE // lanes)
        ahead, inputs = ReadAhead(ahead_start, step), scratch + _QUERIES + first * _ROW
        for start in loop(0, PAGE, vectors * lanes):
            grid = zero_grid(queries, vectors)
            for k in loop(0, size):
                ahead.lines(ceil_div(vectors * lanes * item, CACHE_LINE))
                line = keys + (k * PAGE + start) * item
                columns = [load_floats(line + j * lanes * item, kv_dtype, lanes) for j in range(vectors)]
                add_outer_product(grid, [(inputs + 4 * k + q * _ROW).load(F32) for q in range(queries)], columns)
            for q, totals in enumerate(grid):
                for j, total in enumerate(totals):
                    (scratch + 4 * start + (_SCORES + 4 * (q * PAGE + j * lanes))).store(total.value)

    return scores


def _define_weigh(module: Module) -> Callable[..., Value]:
    lanes = module.isa.lanes

    @module.function(POINTER, I64, I64, I64, F32)
    def weigh(scratch: Value, first: Value, count: Value, block_start: Value, scale: Value) -> None:
        """Turns a tile's scores into weights, and folds the block into each query's peak and total."""
        starts = range(0, PAGE, lanes)
        for q in loop(0, count):
            begin, end = _visible(scratch, first + q, block_start)
            places = [scratch + 4 * PAGE * q + (_SCORES + 4 * start) for start in starts]
            peaks = constant(-math.inf, F32, lanes)
            for start, place in zip(starts, places, strict=True):
                score = where(lanes_below(start, end), place.load(F32, lanes) * scale, -math.inf)
                score = where(lanes_below(start, begin), -math.inf, score)
                place.store(score)
                peaks = maximum(score, peaks)
            (scratch + _BLOCK_PEAK + 4 * q).store(fold_lanes(peaks, maximum))
        for q in loop(0, count):
            peak = (scratch + _BLOCK_PEAK + 4 * q).load(F32)
            places = [scratch + 4 * PAGE * q + (_SCORES + 4 * start) for start in starts]
            weights = [exp(NATIVE, place.load(F32, lanes) - peak) for place in places]
            for place, weight in zip(places, weights, strict=True):
                place.store(weight)
            (scratch + _BLOCK_TOTAL + 4 * q).store(tree_sum(weights))
        for q in loop(0, count, lanes):
            peak_place, total_place = (scratch + column + 4 * (first + q) for column in (_PEAK, _TOTAL))
            peak, total = peak_place.load(F32, lanes), total_place.load(F32, lanes)
            block_peak, block_total = ((scratch + c + 4 * q).load(F32, lanes) for c in (_BLOCK_PEAK, _BLOCK_TOTAL))
            new_peak, ours = maximum(block_peak, peak), lanes_below(q, count)
            old, new = exp(NATIVE, peak - new_peak), exp(NATIVE, block_peak - new_peak)
            peak_place.store(where(ours, new_peak, peak))
            total_place.store(where(ours, fma(block_total, new, total * old), total))
            (scratch + _OLD + 4 * q).store(old)
            (scratch + _NEW + 4 * q).store(new)

    return weigh


def _define_mix(module: Module, kv_dtype: str, queries: int) -> Callable[..., Value]:
    lanes, item = module.isa.lanes, FLOAT_TYPES[kv_dtype].itemsize

    @module.function(POINTER, I64, POINTER, I64, POINTER, I64, I64, name=f"mix_{queries}")
    def mix(
        values: Value, size: Value, scratch: Value, first: Value, ahead_start: Value, step: Value, block_start: Value
    ) -> None:
        """Folds a block's weighted values into the outputs. Lanes past the head's size are never used."""
        vectors, ahead = vectors_that_fit(queries, PAGE // lanes), ReadAhead(ahead_start, step)
        begins, ends = zip(*(_visible(scratch, first + q, block_start) for q in range(queries)), strict=True)
        # The slots that some query sees, and between them those that all do.
        any_begin, any_end = maximum(begins[0], 0), minimum(ends[-1], PAGE)
        all_begin = minimum(maximum(begins[-1], 0), any_end)
        all_end = maximum(minimum(ends[0], PAGE), all_begin)
        for start in loop(0, size, vectors * lanes):
            grid = zero_grid(queries, vectors)

            def operands(slot: Value, start: Value = start) -> tuple[list[Value], list[Value]]:
                line = values + (slot * size + start) * item
                weights = [(scratch + 4 * slot + (_SCORES + 4 * PAGE * q)).load(F32) for q in range(queries)]
                return weights, [load_floats(line + j * lanes * item, kv_dtype, lanes) for j in range(vectors)]

            for side in loop(0, 2):
                before = side.equals(0)
                # A NaN that a row does not see must not reach it.
                for slot in loop(where(before, any_begin, all_end), where(before, all_begin, any_end)):
                    weights, columns = operands(slot)
                    for totals, weight, begin, end in zip(grid, weights, begins, ends, strict=True):
                        with when((slot >= begin) & (slot < end)):
                            add_outer_product([totals], [weight], columns)
                for slot in loop(all_begin, where(before, all_end, 0)):
                    ahead.lines(ceil_div(vectors * lanes * item, CACHE_LINE))
                    add_outer_product(grid, *operands(slot))
            for q, totals in enumerate(grid):
                old, new = ((scratch + (column + 4 * q)).load(F32) for column in (_OLD, _NEW))
                for j, total in enumerate(totals):
                    place = scratch + first * _ROW + 4 * start + (_OUTPUTS + q * _ROW + 4 * j * lanes)
                    place.store(fma(total.value, new, place.load(F32, lanes) * old))

    return mix


def define_attention(module: Module, kv_dtype: str) -> None:
    item = FLOAT_TYPES[kv_dtype].itemsize
    _define_store(module, kv_dtype)
    scores = {queries: _define_scores(module, kv_dtype, queries) for queries in range(1, _TILE + 1)}
    mix = {queries: _define_mix(module, kv_dtype, queries) for queries in scores}
    weigh = _define_weigh(module)

    @module.function(*TASK_COUNT)
    def attend_tasks(arguments: Value, this_pass: Value) -> Value:
        return AttentionArguments.at(arguments).heads * PassRecord.at(this_pass).run_count

    @module.function(*KERNEL)
    def attend(arguments: Value, this_pass: Value, task: Value, scratch: Value) -> None:
        """One run of rows, for the query heads of one key head."""
        op, fields = AttentionArguments.at(arguments), PassRecord.at(this_pass)
        head, run = task // fields.run_count, SpanRecord.at(fields.runs, task % fields.run_count)
        count, blocks, half = run.rows * op.group, run.position // PAGE + 1, op.size * (PAGE * item)

        def place_of(buffer: Value, q: Value) -> Value:
            return row_of(buffer, run.row + q // op.group) + 4 * (head * op.group + q % op.group) * op.size

        for q in loop(0, count):
            position = run.position + q // op.group
            (scratch + _LAST + 8 * q).store(position)
            (scratch + _FIRST + 8 * q).store(maximum(position + 1 - op.window, 0))
        tiles = ceil_div(count, _TILE)
        step, first_block = ceil_div(CACHE_LINE, tiles), (scratch + _FIRST).load(I64) // PAGE
        for block in loop(first_block, blocks):
            # A query starts at its own first block, which discards what an earlier one, all behind its window, gave.
            for q in loop(0, where(block <= first_block + 1, count, 0)):
                with when(((scratch + _FIRST + 8 * q).load(I64) // PAGE).equals(block)):
                    (scratch + _PEAK + 4 * q).store(-math.inf)
                    (scratch + _TOTAL + 4 * q).store(0.0)
                    query = place_of(op.queries, q)
                    for k, lanes in strips(op.size):
                        (scratch + _QUERIES + q * _ROW + 4 * k).store((query + 4 * k).load(F32, lanes))
                        (scratch + _OUTPUTS + q * _ROW + 4 * k).store(zeros(lanes))
            keys = _head_in_page(op, _page(op, this_pass, run, block), head, item)
            last = (block + 1).equals(blocks)
            next_page = _page(op, this_pass, run, where(last, first_block, block + 1))
            following = _head_in_page(op, next_page, where(last, head + 1, head), item)
            for tile in loop(0, tiles):
                first, stop = (count * t // tiles for t in (tile, tile + 1))
                ahead = following + tile * step * half // CACHE_LINE
                for queries in cases(stop - first, scores):
                    scores[queries](keys, op.size, scratch, first, ahead, step)
                weigh(scratch, first, stop - first, block * PAGE, op.scale)
                for queries in cases(stop - first, mix):
                    mix[queries](keys + half, op.size, scratch, first, ahead + half, step, block * PAGE)
        for q in loop(0, count):
            target, total = place_of(op.target, q), (scratch + _TOTAL + 4 * q).load(F32)
            for k, lanes in strips(op.size):
                (target + 4 * k).store((scratch + _OUTPUTS + q * _ROW + 4 * k).load(F32, lanes) / total + 0.0)
