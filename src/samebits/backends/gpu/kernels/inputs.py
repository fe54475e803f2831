"""How a product's inputs lie in memory. The kernel that makes a row also writes it in this form.

Rows come in tiles. Floats are [pair of inputs, row, 2], as are operands, which are rounded to bfloat16. Codes are in
groups, each with [row, 32] bytes, then the rows' scales, then their scaled sums.
"""

import triton
import triton.language as tl

from samebits.backends.gpu.kernels import formulas
from samebits.backends.gpu.kernels.common import GROUP, Value

NO_FORM, FLOATS, CODES, OPERANDS = (tl.constexpr(number) for number in range(4))
UNIT = tl.constexpr(2 * GROUP.value)  # rows are filled with zeros to a multiple of this many inputs
CODE_WORDS, GROUP_WORDS = tl.constexpr(8), tl.constexpr(10)  # of one row's group


@triton.jit
def write_inputs(
    values: Value, row: Value, start: Value, width: Value, inputs: Value, form: Value, tile: Value
) -> None:
    """`values` are the columns from `start` on, in whole units."""
    columns, padded = start + tl.arange(0, values.shape[0]), tl.cdiv(width, UNIT) * UNIT
    values = tl.where(columns < width, values, 0.0)
    inputs += (row // tile * tile).to(tl.int64) * padded
    if (form == FLOATS) | (form == OPERANDS):
        values = tl.where(form == OPERANDS, formulas.to_operand(values), values)
        tl.store(inputs + (columns // 2 * tile + row % tile) * 2 + columns % 2, values, columns < padded)
    if form == CODES:
        members = tl.reshape(values, (values.shape[0] // GROUP, GROUP))
        largest = tl.max(members.to(tl.int32, bitcast=True) & 0x7FFFFFFF, 1, keep_dims=True)
        multiplier, scale = formulas.activation_scale(largest.to(tl.float32, bitcast=True))
        codes = formulas.activation_code(members * multiplier).to(tl.int32)
        groups = start // GROUP + tl.arange(0, members.shape[0])[:, None]
        group, inside = inputs + groups * tile * GROUP_WORDS, groups * GROUP < padded
        place = (group + row % tile * CODE_WORDS).to(tl.pointer_type(tl.int8))
        tl.store(place + tl.arange(0, GROUP)[None, :], codes.to(tl.int8), inside)
        scales = group + CODE_WORDS * tile + row % tile
        tl.store(scales, scale, inside)
        tl.store(scales + tile, tl.sum(codes, 1, keep_dims=True).to(tl.float32) * scale, inside)
