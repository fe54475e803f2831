"""Row kernels that only some families use, and that the others need not compile."""

from samebits.backends.cpu.records import KERNEL, Buffer, row_of, row_record
from samebits.backends.cpu.rows import RowArguments, chained_sum, map_row
from samebits.native.control import Module, loop, strips, when
from samebits.native.lanes import NATIVE
from samebits.native.values import F32, Value
from samebits.numerics import functions


def define_extra_row_ops(module: Module) -> None:
    @module.function(*KERNEL)
    def center(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        op = RowArguments.at(arguments)
        source, width = row_of(op.source, row), Buffer.at(op.source).width
        mean = chained_sum(source, width, lambda x, chain: chain + x, padding=0.0) / NATIVE.to_float32(width)
        map_row(row_of(op.target, row), width, lambda x: x - mean, source)

    @module.function(*KERNEL)
    def scale(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        op = RowArguments.at(arguments)
        target = row_of(op.target, row)
        map_row(target, Buffer.at(op.target).width, lambda x: x * op.constant, target)

    @module.function(*KERNEL)
    def split(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        """One piece, which starts at element `number`."""
        op = RowArguments.at(arguments)
        map_row(row_of(op.target, row), Buffer.at(op.target).width, lambda x: x, row_of(op.source, row) + 4 * op.number)

    @module.function(*KERNEL)
    def gelu(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        op = RowArguments.at(arguments)
        target, source, up = (row_of(buffer, row) for buffer in (op.target, op.source, op.other))
        map_row(target, Buffer.at(op.target).width, lambda x, u: functions.gelu(NATIVE, x) * u, source, up)

    @module.function(*KERNEL)
    def step_size(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        op = RowArguments.at(arguments)
        source, target, heads = row_of(op.source, row), row_of(op.target, row), Buffer.at(op.source).width
        map_row(target, heads, lambda x: functions.step_size(NATIVE, x, op.least, op.most), source)
        with when(op.number > 1):
            for done in loop(0, heads):
                head = heads - 1 - done  # backwards, since the values spread out in place
                step = (target + 4 * head).load(F32)
                for i, lanes in strips(op.number):
                    (target + 4 * (head * op.number + i)).store(step.broadcast(lanes))

    @module.function(*KERNEL)
    def record(arguments: Value, this_pass: Value, row: Value, scratch: Value) -> None:
        """Keeps a recurrence's input, if the row may be taken back. `target` has a row for each record."""
        op, number = RowArguments.at(arguments), row_record(this_pass, row).record
        with when(number >= 0):
            map_row(row_of(op.target, number), Buffer.at(op.source).width, lambda x: x, row_of(op.source, row))
