"""Kernels that put a matrix into its format's layout, and read it back."""

from samebits.backends.cpu.floats import PANEL, SQUARE_ROW_BYTES
from samebits.backends.cpu.formats import FORMATS, Format
from samebits.backends.cpu.matmul import MatMul
from samebits.backends.cpu.records import KERNEL, TASK_COUNT, row_of, row_record
from samebits.native.control import Address, Integer, Module, Record, call, cases, loop
from samebits.native.lanes import ceil_div, load_floats, minimum, transpose
from samebits.native.values import F32, I64, POINTER, Value
from samebits.numerics.order import GROUP
from samebits.numerics.quantize import LOAD_MODES
from samebits.tensors import FLOAT_TYPES

SQUARE_BYTES = GROUP * SQUARE_ROW_BYTES
SOURCE_TYPES = list(FLOAT_TYPES.values())
_GROUPS_PER_TASK = 32


class Recode(Record):
    """Consecutive groups of a matrix, from one format to another."""

    _fields_ = [
        ("source", Address),
        ("source_panel_bytes", Integer),
        ("decode", Address),  # the source format's
        ("target", Address),
        ("panel_groups", Integer),
        ("first", Integer),
        ("stop", Integer),
    ]


def _define_encoding(module: Module, layout: Format) -> None:
    encode, lanes = module.function(POINTER, POINTER)(layout.encode), module.isa.lanes

    @module.function(POINTER, I64, I64, I64, POINTER, POINTER)
    def pack(source: Value, source_type: Value, panels: Value, groups: Value, target: Value, square: Value) -> None:
        """`source` is row-major, in whole panels and groups."""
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
                encode(square, target + layout.bytes_of(panel * groups + group))

    @module.function(*TASK_COUNT)
    def recode_tasks(arguments: Value, this_pass: Value) -> Value:
        op = Recode.at(arguments)
        return ceil_div(op.stop - op.first, _GROUPS_PER_TASK)

    @module.function(*KERNEL)
    def recode(arguments: Value, this_pass: Value, task: Value, square: Value) -> None:
        op = Recode.at(arguments)
        first = op.first + task * _GROUPS_PER_TASK
        for group in loop(first, minimum(first + _GROUPS_PER_TASK, op.stop)):
            call(
                op.decode, op.source + group // op.panel_groups * op.source_panel_bytes, group % op.panel_groups, square
            )
            encode(square, op.target + layout.bytes_of(group))


def define_packing(module: Module, format_name: str) -> None:
    layout = FORMATS[format_name]
    decode = module.function(POINTER, I64, POINTER)(layout.decode)
    if format_name in FLOAT_TYPES or format_name in LOAD_MODES:
        _define_encoding(module, layout)

    @module.function(POINTER, I64, I64, POINTER)
    def embed(arguments: Value, index: Value, row: Value, square: Value) -> None:
        """Reads the packed matrix, so that a tied head needs no second copy."""
        op = MatMul.at(arguments)
        target = row_of(op.target, row)
        for group in loop(0, op.groups):
            decode(op.weights + index // PANEL * layout.bytes_of(op.groups), group, square)
            for k in loop(0, GROUP):
                (target + 4 * (group * GROUP + k)).store((square + k * SQUARE_ROW_BYTES + index % PANEL * 4).load(F32))

    @module.function(*KERNEL)
    def embed_token(arguments: Value, this_pass: Value, row: Value, square: Value) -> None:
        embed(arguments, row_record(this_pass, row).token, row, square)

    @module.function(*KERNEL)
    def embed_position(arguments: Value, this_pass: Value, row: Value, square: Value) -> None:
        embed(arguments, row_record(this_pass, row).position, row, square)
