"""One rank's part of a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from samebits.backends.interface import Plan
from samebits.program import flow, ops


class Share(NamedTuple):
    plan: Plan
    rows: dict[str, range]  # of each weight that the rank holds
    taps: list[int]  # the hidden states that it gives
    tokens: range  # whose embeddings it holds


Division = Callable[[Plan], list[Share]]


def make_share(
    whole: Plan,
    own_ops: Sequence[ops.Op],
    states: Sequence[ops.State],
    widths: Mapping[str, int],
    cut: Mapping[str, range],
    tokens: range,
) -> Share:
    """`widths` are those of new buffers, and `cut` gives the rows of the weights that are not held whole."""
    program, taps = whole.program, [op.index for op in own_ops if isinstance(op, ops.Tap)]
    rows = {name: cut.get(name, range(program.shapes[name][0])) for op in own_ops for name in flow.weights(op)}
    own = replace(
        program,
        ops=tuple(replace(op, index=taps.index(op.index)) if isinstance(op, ops.Tap) else op for op in own_ops),
        widths={**program.widths, **widths},
        shapes={name: (len(held), *program.shapes[name][1:]) for name, held in rows.items()},
        states=tuple(states),
    )
    formats = {name: form for name, form in whole.formats.items() if name in rows}
    return Share(Plan(own, formats, whole.kv_dtype, whole.layout), rows, taps, tokens)
