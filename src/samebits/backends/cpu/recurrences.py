"""Convolutions and selective scans. A task takes a tile of channels through every span, token by token, so prefill,
decoding and replaying are one loop. Lanes are different channels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from samebits.backends.cpu.records import (
    KERNEL,
    TASK_COUNT,
    Buffer,
    PassRecord,
    RecurrenceRecord,
    SpanRecord,
    row_of,
)
from samebits.backends.layout import CONVOLUTION_TILE, SCAN_TILE
from samebits.native.control import Address, Integer, Module, Record, Variable, loop, strips, when
from samebits.native.lanes import (
    CACHE_LINE,
    NATIVE,
    ceil_div,
    fma,
    fold_lanes,
    magnitude_bits,
    minimum,
    prefetch,
    where,
    zeros,
)
from samebits.native.values import F32, I32, I64, Value, constant, current_isa
from samebits.numerics import functions
from samebits.program.builder import MAX_SCAN_SIZE

_LINE = 4 * SCAN_TILE  # bytes of one number for each channel of a tile
# A thread's scratch memory.
_SKIP, _OUTPUT, _RATES = 0, _LINE, 2 * _LINE
_WORKING = _RATES + MAX_SCAN_SIZE * _LINE
_READ_AHEAD = 2048


class Recurring(Record):
    """`inputs` and `recorded` are arrays of Buffers: the pass's rows, and the same with a row for each record."""

    _fields_ = [
        ("inputs", Address),
        ("recorded", Address),
        ("target", Address),
        ("snapshots", Address),  # this layer's part of snapshot 0
        ("snapshot_bytes", Integer),
        ("channels", Integer),
        ("size", Integer),  # taps, or numbers kept for each channel
        ("weights", Address),  # the kernel or the logs of the rates, channels last
        ("extra", Address),  # the bias or the skip
        ("silu", Integer),
        ("groups", Integer),
        ("head_size", Integer),
    ]


class _Step(NamedTuple):
    inputs: list[Value]
    coming: list[Value]  # a later row's, to prefetch: rows lie too far apart for the processor to foresee
    old: Value  # the tile's state
    new: Value
    is_row: Value  # and not a replay
    output: Value


def _steps(op: Any, this_pass: Value, inputs: int, offset: Value, size: Value, working: Value) -> Iterator[_Step]:
    """For a tile whose state is `size` bytes at `offset` in a snapshot. Between snapshots it stays in `working`."""
    fields, lanes = PassRecord.at(this_pass), current_isa().lanes
    for index in loop(0, fields.span_count):
        span, plan = SpanRecord.at(fields.spans, index), RecurrenceRecord.at(fields.recurrences, index)
        first, saved = (op.snapshots + number * op.snapshot_bytes + offset for number in (plan.snapshot, plan.saved_to))
        state = Variable(where(plan.snapshot < 0, working, first))
        for at in loop(0, where(plan.snapshot < 0, size, 0), 4 * lanes):
            (working + at).store(zeros(lanes))
        for step in loop(0, plan.replays + span.rows):
            is_row, row = step >= plan.replays, span.row + step - plan.replays
            record = (fields.pages + 8 * where(is_row, 0, plan.replay + step)).load(I64)
            buffers = [Buffer.at(where(is_row, op.inputs, op.recorded), i) for i in range(inputs)]
            places = [buffer.start + where(is_row, row, record) * buffer.stride for buffer in buffers]
            new = where((step + 1).equals(plan.saved_after), saved, working)
            coming = [place + 2 * buffer.stride for place, buffer in zip(places, buffers, strict=True)]
            yield _Step(places, coming, state.value, new, is_row, row_of(op.target, row))
            state.value = new


def _define_convolve(module: Module) -> None:
    lanes, line = module.isa.lanes, 4 * CONVOLUTION_TILE

    @module.function(*TASK_COUNT)
    def convolve_tasks(arguments: Value, this_pass: Value) -> Value:
        return ceil_div(Recurring.at(arguments).channels, CONVOLUTION_TILE)

    @module.function(*KERNEL)
    def convolve(arguments: Value, this_pass: Value, task: Value, scratch: Value) -> None:
        op = Recurring.at(arguments)
        first, kept = task * line, op.size - 1
        for step in _steps(op, this_pass, 1, first * kept, line * kept, scratch):
            for at in loop(0, minimum(line, 4 * op.channels - first), 4 * lanes):
                prefetch(step.coming[0] + first + at)
                x, total = step.inputs[0] + first + at, Variable((op.extra + first + at).load(F32, lanes))
                value = Variable(where(kept > 0, step.old + at, x).load(F32, lanes))
                for tap in loop(0, op.size):
                    weight = (op.weights + 4 * tap * op.channels + first + at).load(F32, lanes)
                    total.value = fma(weight, value.value, total.value)
                    with when(tap < kept):
                        value.value = where(tap + 1 < kept, step.old + (tap + 1) * line + at, x).load(F32, lanes)
                        (step.new + tap * line + at).store(value.value)
                with when(step.is_row):
                    activated = functions.gated_silu(NATIVE, total.value, 1.0)
                    (step.output + first + at).store(where(op.silu > 0, activated, total.value))


def _define_scan(module: Module, name: str, rate_per_number: bool) -> None:
    lanes = module.isa.lanes
    starts = range(0, _LINE, 4 * lanes)

    @module.function(*TASK_COUNT, name=f"{name}_tasks")
    def scan_tasks(arguments: Value, this_pass: Value) -> Value:
        op = Recurring.at(arguments)
        return op.groups * ceil_div(op.channels // op.groups, SCAN_TILE)

    @module.function(*KERNEL, name=name)
    def scan(arguments: Value, this_pass: Value, task: Value, scratch: Value) -> None:
        """A tile lies within one group. Lanes past the group's end are never used."""
        op = Recurring.at(arguments)
        per_group = op.channels // op.groups
        tiles = ceil_div(per_group, SCAN_TILE)
        group, within = task // tiles, task % tiles * SCAN_TILE
        first, count = group * per_group + within, minimum(per_group - within, SCAN_TILE)
        rates, size = scratch + _RATES, op.size * _LINE

        def vectors(place: Value) -> list[Value]:
            return [(place + at).load(F32, lanes) for at in starts]

        if rate_per_number:
            skips = vectors(op.extra + 4 * first)
        else:
            for i in loop(0, SCAN_TILE):
                head = (first + minimum(i, count - 1)) // op.head_size
                (scratch + _SKIP + 4 * i).store((op.extra + 4 * head).load(F32))
                (rates + 4 * i).store((op.weights + 4 * head).load(F32))
            skips = vectors(scratch + _SKIP)
        for n in loop(0, op.size if rate_per_number else 1):
            logs = op.weights + 4 * (n * op.channels + first) if rate_per_number else rates
            for at, log in zip(starts, vectors(logs), strict=True):
                (rates + n * _LINE + at).store(-functions.exp(NATIVE, log))

        for step in _steps(op, this_pass, 4, task * size, size, scratch + _WORKING):
            xs, sizes = (vectors(place + 4 * first) for place in step.inputs[:2])
            b, c = (place + 4 * group * op.size for place in step.inputs[2:])
            for at in range(0, _LINE, CACHE_LINE):
                for place in (*step.coming[:2], step.output):
                    prefetch(place + 4 * first + at)
            for line in loop(0, 4 * op.size, CACHE_LINE):
                for place in step.coming[2:]:
                    prefetch(place + 4 * group * op.size + line)
            pushes = [dt * x for dt, x in zip(sizes, xs, strict=True)]

            def decays(place: Value, sizes: list[Value] = sizes) -> list[Value]:
                return [functions.exp(NATIVE, dt * rate) for dt, rate in zip(sizes, vectors(place), strict=True)]

            shared, totals = [] if rate_per_number else decays(rates), [Variable(zeros(lanes)) for _ in starts]
            smallest = Variable(constant(functions.MAGNITUDE_BITS, I32, lanes))
            for n in loop(0, op.size):
                old, b_n, c_n = step.old + n * _LINE, (b + 4 * n).load(F32), (c + 4 * n).load(F32)
                for at in range(0, _LINE, CACHE_LINE):
                    prefetch(old + (_READ_AHEAD + at))
                parts = zip(starts, vectors(old), shared or decays(rates + n * _LINE), pushes, totals, strict=True)
                for at, state, decay, push, total in parts:
                    state = functions.decay_and_push(NATIVE, state, decay, push, b_n)
                    (step.new + n * _LINE + at).store(state)
                    total.value = fma(state, c_n, total.value)
                    smallest.value = minimum(smallest.value, magnitude_bits(state))
            # A state seldom fades, so it is cleared afterwards, and the outputs are summed again.
            with when(fold_lanes(smallest.value, minimum).view(F32) < functions.NEGLIGIBLE):
                for total in totals:
                    total.value = zeros(lanes)
                for n in loop(0, op.size):
                    for at, state, total in zip(starts, vectors(step.new + n * _LINE), totals, strict=True):
                        (step.new + n * _LINE + at).store(state := functions.unless_faded(NATIVE, state))
                        total.value = fma(state, (c + 4 * n).load(F32), total.value)
            with when(step.is_row):
                for at, skip, x, total in zip(starts, skips, xs, totals, strict=True):
                    (scratch + _OUTPUT + at).store(fma(skip, x, total.value))
                for i, width in strips(count):
                    (step.output + 4 * (first + i)).store((scratch + _OUTPUT + 4 * i).load(F32, width))


def define_recurrences(module: Module) -> None:
    _define_convolve(module)
    _define_scan(module, "scan_heads", rate_per_number=False)
    _define_scan(module, "scan_channels", rate_per_number=True)
