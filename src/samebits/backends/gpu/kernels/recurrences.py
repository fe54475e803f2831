"""Convolutions and scans. A program takes a tile of channels through the spans of one *lineage*, in order.

A lineage is the spans of a pass that share snapshots. Lineages never touch each other's state.
"""

import triton
import triton.language as tl

from samebits.backends.gpu.kernels import formulas
from samebits.backends.gpu.kernels.common import Value, begin, chain, floats_at

SPAN_WORDS = tl.constexpr(7)


@triton.jit
def _read_span(span: Value, record: Value) -> tuple[Value, ...]:
    """Its first row, rows, snapshot or 0, records to replay and their number, and when and where to save."""
    rows, replayed = tl.load(span + 1).to(tl.int32), tl.load(span + 4).to(tl.int32)
    replay = record + tl.load(span + 3)
    return tl.load(span), rows, tl.load(span + 2), replay, replayed, tl.load(span + 5).to(tl.int32), tl.load(span + 6)


@triton.jit
def record_rows(
    count: Value,
    records: Value,  # the address of each row's, or 0
    offset: Value,
    source: Value,
    stride: Value,
    width: Value,
    CHUNK: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    begin(SM)
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)
    address = tl.load(records + row, row < tl.load(count), 0)
    if address != 0:
        values = tl.load(source + row * stride + columns, columns < width)
        tl.store(floats_at(address) + offset + columns, values, columns < width)


@triton.jit
def convolve(
    count: Value,  # of lineages
    lineages: Value,
    spans: Value,
    record: Value,
    snapshot_offset: Value,
    record_offset: Value,
    source: Value,
    source_stride: Value,
    target: Value,
    target_stride: Value,
    width: Value,
    factors: Value,
    taps: Value,
    bias: Value,
    has_bias: Value,
    silu: Value,
    CHANNELS: tl.constexpr,
    STEPS: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    """A snapshot holds the last inputs as [tap, channel]."""
    begin(SM)
    channels = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    inside, offsets = channels < width, tl.arange(0, STEPS)[:, None]
    for lineage in range(tl.program_id(0), tl.load(count).to(tl.int32), tl.num_programs(0)):
        for index in range(tl.load(lineages + lineage), tl.load(lineages + lineage + 1)):
            row, rows, snapshot, replay, replayed, saved_after, saved_to = _read_span(
                spans + index * SPAN_WORDS, record
            )
            history = tl.where(snapshot != 0, snapshot + 4 * (snapshot_offset + (taps - 1) * width), 0)
            places = (history, width, replay, replayed, record_offset, source + row * source_stride, source_stride)
            for first in range(0, rows, STEPS):
                takes = inside & (first + offsets < rows)
                total = tl.zeros((STEPS, CHANNELS), tl.float32)
                if has_bias:
                    total = tl.broadcast_to(tl.load(bias + channels, inside, 0.0), (STEPS, CHANNELS))
                for tap in range(taps):
                    x = _input_at(replayed + first + offsets + tap + 1 - taps, channels, takes, places)
                    total = tl.fma(tl.load(factors + channels * taps + tap, inside, 0.0), x, total)
                if silu:
                    total = formulas.gated_silu(total, tl.full([], 1.0, tl.float32))
                tl.store(target + (row + first + offsets) * target_stride + channels, total, takes)
            for first in range(0, tl.where(saved_after > 0, taps - 1, 0), STEPS):
                takes = inside & (first + offsets < taps - 1)
                x = _input_at(saved_after + first + offsets + 1 - taps, channels, takes, places)
                tl.debug_barrier()  # the snapshot may be the one that was read
                tl.store(floats_at(saved_to) + snapshot_offset + (first + offsets) * width + channels, x, takes)
            tl.debug_barrier()


@triton.jit
def _input_at(steps: Value, channels: Value, takes: Value, places: Value) -> Value:
    """Steps before 0 are in the snapshot's history, if there is one. Then come the records, and then the rows."""
    history, width, replay, replayed, record_offset, rows, stride = places
    is_replayed = (steps >= 0) & (steps < replayed)
    address = (rows + (steps - replayed).to(tl.int64) * stride).to(tl.int64)
    address = tl.where(is_replayed, tl.load(replay + steps, is_replayed, 0) + 4 * record_offset, address)
    address = tl.where(steps < 0, history + 4 * steps * width, address)
    return tl.load(floats_at(address) + channels, takes & ((steps >= 0) | (history != 0)), 0.0)


@triton.jit
def scan(
    count: Value,
    lineages: Value,
    spans: Value,
    record: Value,
    snapshot_offset: Value,
    record_offset: Value,
    source: Value,
    source_stride: Value,
    steps: Value,
    step_stride: Value,
    b: Value,
    b_stride: Value,
    c: Value,
    c_stride: Value,
    target: Value,
    target_stride: Value,
    width: Value,
    group_width: Value,
    size: Value,
    log_rates: Value,
    skip: Value,
    head_size: Value,
    BY_HEAD: tl.constexpr,  # one rate for each head, or else for each number of the state
    CHANNELS: tl.constexpr,
    SIZE: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    """A snapshot is [channel, number], and a record holds x, the step sizes and B."""
    begin(SM)
    group, within = tl.program_id(2), tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[:, None]
    channels, numbers = group * group_width + within, tl.arange(0, SIZE)
    inside, is_number = within < group_width, numbers < size
    cells, is_cell = channels * size + numbers[None, :], inside & is_number[None, :]
    if BY_HEAD:
        rates = formulas.exp(tl.load(log_rates + channels // head_size, inside, 0.0)) * -1.0
    else:
        rates = formulas.exp(tl.load(log_rates + cells, is_cell, 0.0)) * -1.0
    skips = tl.load(skip + channels // head_size, inside, 0.0)
    minus_zero = tl.full([], 0x80000000, tl.uint32).to(tl.float32, bitcast=True)  # adding it changes nothing
    for lineage in range(tl.program_id(0), tl.load(count).to(tl.int32), tl.num_programs(0)):
        for index in range(tl.load(lineages + lineage), tl.load(lineages + lineage + 1)):
            row, rows, snapshot, replay, replayed, saved_after, saved_to = _read_span(
                spans + index * SPAN_WORDS, record
            )
            state = tl.load(floats_at(snapshot) + snapshot_offset + cells, is_cell & (snapshot != 0), 0.0)
            for step in range(replayed + rows):
                at = row + tl.maximum(step - replayed, 0)
                if step < replayed:
                    x_at = floats_at(tl.load(replay + step)) + record_offset
                    step_at, b_at = x_at + width, x_at + 2 * width
                else:
                    x_at, step_at, b_at = source + at * source_stride, steps + at * step_stride, b + at * b_stride
                x, step_size = tl.load(x_at + channels, inside, 0.0), tl.load(step_at + channels, inside, 0.0)
                b_row = tl.load(b_at + group * size + numbers, is_number, 0.0)
                c_row = tl.where(is_number, tl.load(c + at * c_stride + group * size + numbers, is_number), minus_zero)
                state = formulas.advance(state, formulas.exp(step_size * rates), step_size * x, b_row[None, :])
                read = chain(state, c_row[:, None], tl.zeros((CHANNELS, 1), tl.float32))
                tl.store(target + at * target_stride + channels, tl.fma(skips, x, read), inside & (step >= replayed))
                if step + 1 == saved_after:
                    tl.store(floats_at(saved_to) + snapshot_offset + cells, state, is_cell)
            tl.debug_barrier()
