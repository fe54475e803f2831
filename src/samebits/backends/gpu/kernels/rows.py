"""Kernels that work on one row at a time."""

import triton
import triton.language as tl

from samebits.backends.gpu.kernels import formulas
from samebits.backends.gpu.kernels.common import (
    CHAINS,
    Value,
    add_in_order,
    await_count,
    await_previous,
    begin,
    halving_sum,
    is_finite,
    let_next_start,
    read_ahead,
)
from samebits.backends.gpu.kernels.inputs import write_inputs

COPY, ADD, SCALE, GATED_SILU, GELU, STEP_SIZE, ONLY_INPUTS = map(tl.constexpr, range(7))


@triton.jit
def map_rows(
    count: Value,
    is_late: Value,
    action: Value,
    source: Value,
    source_stride: Value,
    skipped: Value,  # columns of the source
    picks: Value,  # the source's row for each of the target's, if `picked`
    picked: Value,
    other: Value,
    other_stride: Value,
    target: Value,
    target_stride: Value,
    width: Value,
    repeats: Value,  # of each of the source's values
    first_number: Value,
    second_number: Value,
    inputs: Value,
    form: Value,
    tile: Value,
    CHUNK: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    let_next_start(SM)
    row, start = tl.program_id(0).to(tl.int64), tl.program_id(1) * CHUNK
    if row < await_count(count, is_late, SM):
        columns = start + tl.arange(0, CHUNK)
        inside, source_row = columns < width, tl.load(picks + row) if picked else row
        source += source_row * source_stride + skipped
        x = tl.load(source + (columns // repeats if repeats > 1 else columns), inside, 0.0)
        y = tl.load(other + row * other_stride + columns, inside & (other_stride >= 0), 1.0)
        if action == ADD:
            x += y
        elif action == SCALE:
            x *= first_number
        elif action == GATED_SILU:
            x = formulas.gated_silu(x, y)
        elif action == GELU:
            x = formulas.gelu(x) * y
        elif action == STEP_SIZE:
            x = formulas.step_size(x, first_number, second_number)
        if action != ONLY_INPUTS:
            tl.store(target + row * target_stride + columns, x, inside)
        write_inputs(x, row, start, width, inputs, form, tile)


@triton.jit
def normalize(
    count: Value,
    centers: Value,  # subtracts the mean, in place of scaling by the root mean square
    source: Value,
    source_stride: Value,
    target: Value,
    target_stride: Value,
    width: Value,  # of a group; the second axis of the grid counts them
    share: Value,  # columns that one program writes, each after finding the same sum
    gains: Value,
    gain_step: Value,
    gain_offset: Value,
    epsilon: Value,
    inputs: Value,
    form: Value,
    tile: Value,
    CHUNK: tl.constexpr,
    UNROLL: tl.constexpr,
    SM: tl.constexpr,
) -> None:
    let_next_start(SM)
    row, group, live_rows = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.load(count)
    read_ahead(gains, tl.where((centers == 0) & (row == 0) & (group == 0), width // 4 * 16, 0), SM)
    await_previous(SM)
    if row < live_rows:
        source += row * source_stride + group * width
        chains = tl.zeros((1, CHAINS), tl.float32)
        for first in range(0, width, CHAINS * UNROLL):
            for step in tl.static_range(UNROLL):
                columns = first + step * CHAINS + tl.arange(0, CHAINS)[None, :]
                x = tl.load(source + columns, columns < width, 0.0)
                chains = tl.fma(x, tl.where(centers != 0, 1.0, x), chains)
        mean = tl.div_rn(tl.reshape(halving_sum(chains), (1,)), width.to(tl.float32))
        factor = tl.div_rn(tl.full((1,), 1.0, tl.float32), _square_root(mean + epsilon))
        tl.debug_barrier()  # the target may be the source
        for start in range(tl.program_id(2) * share, tl.minimum((tl.program_id(2) + 1) * share, width), CHUNK):
            chunk = start + tl.arange(0, CHUNK)
            values = tl.load(source + chunk, chunk < width, 0.0)
            if centers:
                values -= mean
            else:
                gain = tl.load(gains + group * gain_step + chunk, chunk < width, 0.0)
                values = values * factor * tl.where(gain_offset != 0.0, gain + gain_offset, gain)
            tl.store(target + row * target_stride + group * width + chunk, values, chunk < width)
            write_inputs(values, row, start, width, inputs, form, tile)


@triton.jit
def _square_root(x: Value) -> Value:
    """AMD's may misround the smallest numbers, so those are scaled by a power of four."""
    is_tiny = x < 2.0**-64
    return tl.sqrt_rn(x * tl.where(is_tiny, 2.0**64, 1.0)) * tl.where(is_tiny, 2.0**-32, 1.0)


@triton.jit
def log_sum_exp(
    count: Value, logits: Value, stride: Value, width: Value, CHUNK: tl.constexpr, SM: tl.constexpr
) -> None:
    """Writes the peak, the log of the sum and the best id into the row's last three places."""
    begin(SM)
    row = tl.program_id(0).to(tl.int64)
    if row < tl.load(count):
        logits += row * stride
        peaks, ids = tl.full((CHUNK,), float("-inf"), tl.float32), tl.zeros((CHUNK,), tl.int32)
        for first in range(0, width, CHUNK):
            columns = first + tl.arange(0, CHUNK)
            x = tl.load(logits + columns, columns < width, float("-inf"))
            x = tl.where(is_finite(x) | (columns >= width), x, float("inf"))
            ids, peaks = tl.where(x > peaks, columns, ids), tl.maximum(x, peaks)
        peak = tl.max(peaks)
        best = tl.min(tl.where(peaks == peak, ids, width - 1))
        chains = tl.zeros((1, CHAINS), tl.float32)
        for first in range(0, width, CHUNK):
            square = first + tl.arange(0, CHUNK // CHAINS)[:, None] * CHAINS + tl.arange(0, CHAINS)[None, :]
            chains = add_in_order(chains, formulas.exp(tl.load(logits + square, square < width, float("-inf")) - peak))
        summary = logits + stride - 3
        tl.store(summary, tl.where(is_finite(peak), tl.where(peak == 0.0, 0.0, peak), float("nan")))
        tl.store(summary + 1 + tl.zeros((1, 1), tl.int32), formulas.log(halving_sum(chains)))
        tl.store(summary + 2, best.to(tl.float32, bitcast=True))
