"""Kernels that put a matrix into its format's layout, and read it back."""

from samebits.backends.cpu.formats import FORMATS, PANEL, SQUARE_ROW_BYTES, QuantizedFormat
from samebits.backends.cpu.matmul import MatMul
from samebits.backends.cpu.records import KERNEL, TASK_COUNT, row_of, row_record
from samebits.native.control import Address, Integer, Module, Record, call, cases, loop, when
from samebits.native.lanes import ceil_div, load_floats, minimum, transpose
from samebits.native.values import F32, I64, POINTER, Value
from samebits.numerics.order import GROUP
from samebits.tensors import CODE_TYPE, FLOAT_TYPES

SQUARE_BYTES = GROUP * SQUARE_ROW_BYTES
SOURCE_TYPES = list(FLOAT_TYPES.values())
_GROUPS_PER_TASK = 32


class Recode(Record):
    """Consecutive groups, from one format to another."""

    _fields_ = [
        ("source", Address),
        ("source_group_bytes", Integer),
        ("decode", Address),  # the source format's
        ("target", Address),
        ("groups", Integer),
    ]


def define_packing(module: Module, format_name: str) -> None:
    layout, lanes = FORMATS[format_name], module.isa.lanes
    encode = module.function(POINTER, POINTER)(layout.encode)
    decode = module.function(POINTER, POINTER)(layout.decode)

    @module.function(POINTER, I64, I64, I64, POINTER, POINTER, I64)
    def pack(
        source: Value, source_type: Value, panels: Value, groups: Value, target: Value, square: Value, scales: Value
    ) -> None:
        """`source` is row-major, in whole panels and groups. It holds codes if there are `scales`, one for a row."""
        for panel in loop(0, panels):
            for group in loop(0, groups):
                for index in cases(source_type, range(len(SOURCE_TYPES))):
                    dtype = SOURCE_TYPES[index]
                    stride = groups * (GROUP * dtype.itemsize)
                    for column in loop(0, PANEL, lanes):
                        for k in loop(0, GROUP, lanes):
                            corner = source + (panel * PANEL + column) * stride + (group * GROUP + k) * dtype.itemsize
                            rows = [load_floats(corner + i * stride, dtype.name, lanes) for i in range(lanes)]
                            for i, line in enumerate(transpose(rows)):
                                (square + (k + i) * SQUARE_ROW_BYTES + 4 * column).store(line)
                place = target + (panel * groups + group) * layout.group_bytes
                with when(scales.equals(0)):
                    encode(square, place)
                if isinstance(layout, QuantizedFormat) and format_name == CODE_TYPE.name:
                    with when(scales > 0):
                        layout.store_codes(square, scales.as_pointer() + 4 * PANEL * panel, place)

    @module.function(*TASK_COUNT)
    def recode_tasks(arguments: Value, this_pass: Value) -> Value:
        return ceil_div(Recode.at(arguments).groups, _GROUPS_PER_TASK)

    @module.function(*KERNEL)
    def recode(arguments: Value, this_pass: Value, task: Value, square: Value) -> None:
        op = Recode.at(arguments)
        for group in loop(task * _GROUPS_PER_TASK, minimum((task + 1) * _GROUPS_PER_TASK, op.groups)):
            call(op.decode, op.source + group * op.source_group_bytes, square)
            encode(square, op.target + group * layout.group_bytes)

    @module.function(POINTER, I64, I64, POINTER)
    def embed(arguments: Value, index: Value, row: Value, square: Value) -> None:
        """Reads the packed matrix, so that a tied head needs no second copy."""
        op = MatMul.at(arguments)
        target = row_of(op.target, row)
        for group in loop(0, op.groups):
            decode(op.weights + (index // PANEL * op.groups + group) * layout.group_bytes, square)
            for k in loop(0, GROUP):
                (target + 4 * (group * GROUP + k)).store((square + k * SQUARE_ROW_BYTES + index % PANEL * 4).load(F32))

    @module.function(*KERNEL)
    def embed_token(arguments: Value, this_pass: Value, row: Value, square: Value) -> None:
        embed(arguments, row_record(this_pass, row).token, row, square)

    @module.function(*KERNEL)
    def embed_position(arguments: Value, this_pass: Value, row: Value, square: Value) -> None:
        embed(arguments, row_record(this_pass, row).position, row, square)
