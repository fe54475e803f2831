"""What the kernels that work on one row share."""

from collections.abc import Callable

from samebits.native.control import Address, Float, Integer, Record, Variable, loop, strips
from samebits.native.lanes import lanes_below, tree_sum, where, zeros
from samebits.native.values import F32, Value, current_isa
from samebits.numerics.order import CHAINS


class RowArguments(Record):
    """`source`, `other` and `target` are Buffer records. Each kernel reads the fields that it needs."""

    _fields_ = [
        ("source", Address),
        ("other", Address),
        ("target", Address),
        ("table", Address),
        ("number", Integer),
        ("step", Integer),
        ("selected", Integer),
        ("epsilon", Float),
        ("constant", Float),
        ("least", Float),
        ("most", Float),
    ]


def map_row(target: Value, width: Value, formula: Callable[..., Value], *sources: Value) -> None:
    for i, lanes in strips(width):
        (target + 4 * i).store(formula(*((source + 4 * i).load(F32, lanes) for source in sources)))


def chained_sum(row: Value, width: Value, step: Callable[[Value, Value], Value], padding: float) -> Value:
    """Strided chains of `step(x, chain)`, then the halving tree. `padding` must leave a chain as it is."""
    lanes = current_isa().lanes
    chains = [Variable(zeros(lanes)) for _ in range(CHAINS // lanes)]
    for first in loop(0, width, CHAINS):
        for j, chain in enumerate(chains):
            at = first + j * lanes
            chain.value = step(where(lanes_below(at, width), (row + 4 * at).load(F32, lanes), padding), chain.value)
    return tree_sum([chain.value for chain in chains])
