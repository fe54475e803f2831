"""The bf16 format and its innermost loop. A word holds an output's weights for two inputs, the first above."""

from collections.abc import Sequence

from samebits.backends.cpu.floats import HALF, PANEL, SQUARE_ROW_BYTES, FloatFormat
from samebits.backends.cpu.tiles import Grid, ReadAhead, add_outer_product, zero_grid
from samebits.native.control import loop
from samebits.native.isa import Isa
from samebits.native.lanes import CACHE_LINE, NATIVE, add_pair_products
from samebits.native.values import F32, I32, Value, current_isa
from samebits.numerics.bfloat16 import BFLOAT16_BITS, to_operand
from samebits.numerics.order import GROUP

_LINE_BYTES = 4 * PANEL
_UNROLL = 2


def _joined(first: Value, second: Value) -> Value:
    return first.view(I32) | second.view(I32) >> 16


def _parted(words: Value) -> list[Value]:
    return [(words & BFLOAT16_BITS).view(F32), (words << 16).view(F32)]


class PairFormat(FloatFormat):
    """Where one instruction takes a pair, activations are stored in pairs too."""

    def __init__(self) -> None:
        super().__init__("bfloat16")

    def input_group_bytes(self, isa: Isa) -> int:
        return GROUP * (2 if isa.pair_dot else 4)

    def encode(self, square: Value, group: Value) -> None:
        lanes = current_isa().lanes
        for pair in loop(0, GROUP // 2):
            for at in loop(0, _LINE_BYTES, 4 * lanes):
                rows = (square + (2 * pair + k) * SQUARE_ROW_BYTES + at for k in (0, 1))
                (group + pair * _LINE_BYTES + at).store(
                    _joined(*(to_operand(NATIVE, x.load(F32, lanes)) for x in rows))
                )

    def decode(self, panel: Value, index: Value, square: Value) -> None:
        lanes = current_isa().lanes
        for pair in loop(0, GROUP // 2):
            for at in loop(0, _LINE_BYTES, 4 * lanes):
                for k, x in enumerate(
                    _parted((panel + self.bytes_of(index) + pair * _LINE_BYTES + at).load(I32, lanes))
                ):
                    (square + (2 * pair + k) * SQUARE_ROW_BYTES + at).store(x)

    def store_inputs(self, vectors: Sequence[Value], target: Value) -> None:
        operands = [to_operand(NATIVE, x) for x in vectors]
        if current_isa().pair_dot:
            low, high = operands
            operands = [_joined(*(low.pick(range(k, GROUP, 2), high) for k in (0, 1)))]
        super().store_inputs(operands, target)

    def multiply(
        self, weights: Value, inputs: Sequence[Value], groups: Value, columns: Sequence[Value], ahead: ReadAhead
    ) -> Grid:
        isa, grid = current_isa(), zero_grid(len(inputs), 2 * len(columns))
        for first in loop(0, groups * (GROUP // 2), _UNROLL):
            for step in range(_UNROLL):
                ahead.lines(_LINE_BYTES // CACHE_LINE)
                line = weights + first * _LINE_BYTES + step * _LINE_BYTES
                words = [
                    (line + 4 * column + 4 * half).load(I32, isa.lanes) for column in columns for half in (0, HALF)
                ]
                if not isa.pair_dot:
                    for k, vectors in enumerate(zip(*map(_parted, words), strict=True)):
                        add_outer_product(
                            grid, [(row + 8 * first + 4 * (2 * step + k)).load(F32) for row in inputs], vectors
                        )
                    continue
                for row, totals in zip(inputs, grid, strict=True):
                    pair = (row + 4 * first + 4 * step).load(I32).broadcast(isa.lanes)
                    for total, word in zip(totals, words, strict=True):
                        total.value = add_pair_products(total.value, word, pair)
        return grid
