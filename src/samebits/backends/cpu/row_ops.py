"""Kernels that work on one row at a time. Neighbours in a Program run as one stage, while the row is in cache."""

import math

from samebits.backends.cpu.records import (
    KERNEL,
    TASK_COUNT,
    Buffer,
    PassRecord,
    Stage,
    live_rows,
    row_of,
    row_record,
)
from samebits.backends.cpu.rows import RowArguments, chained_sum, map_row
from samebits.native.control import Address, Integer, Module, Record, Variable, call, loop, strips, when
from samebits.native.lanes import (
    NATIVE,
    fma,
    fold_lanes,
    lane_numbers,
    lanes_below,
    magnitude_bits,
    maximum,
    minimum,
    sqrt,
    where,
)
from samebits.native.values import F32, I32, Value, constant
from samebits.numerics import functions

_INFINITY_BITS = 0x7F800000
_NO_INDEX = (1 << 31) - 1


class RowStage(Record):
    _fields_ = [("steps", Address), ("count", Integer), ("selected", Integer)]  # steps are Stage records


def define_row_ops(module: Module) -> None:
    lanes = module.isa.lanes

    @module.function(*TASK_COUNT)
    def row_stage_tasks(arguments: Value, this_pass: Value) -> Value:
        return live_rows(this_pass, RowStage.at(arguments).selected)

    @module.function(*KERNEL)
    def row_stage(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        stage = RowStage.at(arguments)
        for index in loop(0, stage.count):
            step = Stage.at(stage.steps, index)
            call(step.kernel, step.arguments, this_pass, row, scratch)

    @module.function(*KERNEL)
    def rms_norm(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        op = RowArguments.at(arguments)
        for first in loop(0, Buffer.at(op.source).width, op.number):
            source, target = (row_of(buffer, row) + 4 * first for buffer in (op.source, op.target))
            squares = chained_sum(source, op.number, lambda x, chain: fma(x, x, chain), padding=0.0)
            scale = 1.0 / sqrt(squares / NATIVE.to_float32(op.number) + op.epsilon)
            gains = op.table + first * op.step
            map_row(target, op.number, lambda x, gain, scale=scale: x * scale * (gain + op.constant), source, gains)

    @module.function(*KERNEL)
    def add(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        op = RowArguments.at(arguments)
        target = row_of(op.target, row)
        map_row(target, Buffer.at(op.target).width, lambda x, y: x + y, target, row_of(op.source, row))

    @module.function(*KERNEL)
    def gated_silu(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        op = RowArguments.at(arguments)
        target, gate, up = (row_of(buffer, row) for buffer in (op.target, op.source, op.other))
        map_row(target, Buffer.at(op.target).width, lambda g, u: functions.gated_silu(NATIVE, g, u), gate, up)

    @module.function(*KERNEL)
    def rope(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        op = RowArguments.at(arguments)
        target, half = row_of(op.target, row), op.number
        turns = op.table + row_record(this_pass, row).position * half * 8
        for head in loop(0, Buffer.at(op.target).width, op.step):
            for i, count in strips(half):
                first, second = target + 4 * (head + i), target + 4 * (head + half + i)
                a, b = first.load(F32, count), second.load(F32, count)
                cosine, sine = (turns + 4 * i).load(F32, count), (turns + 4 * (half + i)).load(F32, count)
                first.store(a * cosine - b * sine)
                second.store(b * cosine + a * sine)

    @module.function(*KERNEL)
    def tap(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        op, fields = RowArguments.at(arguments), PassRecord.at(this_pass)
        output = where(op.selected > 0, row, row_record(this_pass, row).output)
        with when((fields.taps_on > 0) & (output >= 0)):
            width = Buffer.at(op.source).width
            target = fields.hidden + (op.number * fields.wanted + output) * width * 4
            map_row(target, width, lambda x: x, row_of(op.source, row))

    @module.function(*TASK_COUNT)
    def select_tasks(arguments: Value, this_pass: Value) -> Value:
        fields = PassRecord.at(this_pass)
        return minimum(fields.rows - fields.wanted, 1)

    @module.function(*KERNEL)
    def select(arguments: Value, this_pass: Value, task: Value, scratch: Value) -> None:
        """One task, since rows move up in place."""
        buffer = RowArguments.at(arguments).target
        for row in loop(0, PassRecord.at(this_pass).rows):
            output = row_record(this_pass, row).output
            with when(output >= 0):
                map_row(row_of(buffer, output), Buffer.at(buffer).width, lambda x: x, row_of(buffer, row))

    @module.function(*KERNEL)
    def log_sum_exp(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        """Writes the row's peak, its log-sum and the peak's index."""
        op = RowArguments.at(arguments)
        logits, width = row_of(op.source, row), Buffer.at(op.source).width
        peaks, sizes = Variable(constant(-math.inf, F32, lanes)), Variable(constant(0, I32, lanes))
        places = Variable(constant(0, I32, lanes))
        for first in loop(0, width, lanes):
            x = where(lanes_below(first, width), (logits + 4 * first).load(F32, lanes), logits.load(F32))
            places.value = where(x > peaks.value, lane_numbers(first), places.value)
            peaks.value, sizes.value = maximum(x, peaks.value), maximum(sizes.value, magnitude_bits(x))
        peak = fold_lanes(peaks.value, maximum) + 0.0
        total = chained_sum(logits, width, lambda x, chain: chain + functions.exp(NATIVE, x - peak), -math.inf)
        summary = row_of(op.target, row)
        summary.store(where(fold_lanes(sizes.value, maximum) < _INFINITY_BITS, peak, math.nan))
        (summary + 4).store(functions.log(NATIVE, total))
        (summary + 8).store(fold_lanes(where(peaks.value.equals(peak), places.value, _NO_INDEX), minimum))
