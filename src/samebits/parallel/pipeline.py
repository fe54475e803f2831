"""Pipeline parallelism. Each rank has a run of layers, and hands its rows to the next.

The last hands them back to rank 0, which has the head as well as the embedding. So a tied matrix is held once, and
logits never travel.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from samebits.backends.interface import Plan
from samebits.errors import InputError
from samebits.parallel.share import Division, Share, make_share
from samebits.program import Program, flow, ops


def by_layers(program: Program, ranks: int) -> Division:
    """The layers are dealt once, since a drafter that reads the model's keys must find them on the same rank."""
    first, *layers, last = ({name for op in piece for name in flow.weights(op)} for piece in _pieces(program))
    if ranks > len(layers) + 1:
        raise InputError(f"pipeline_parallel is {ranks}, but {len(layers)} layers fill at most {len(layers) + 1} ranks")
    ends, *sizes = (sum(math.prod(program.shapes[name]) for name in names) for names in (first | last, *layers))
    return partial(_divide, [*_deal([ends, *sizes], ranks), 0], ranks)


def _pieces(program: Program) -> list[tuple[ops.Op, ...]]:
    """The embedding, each layer, and the head. A hidden state lies between each two."""
    cuts = [index for index, op in enumerate(program.ops) if isinstance(op, ops.Tap)]
    return [program.ops[start:stop] for start, stop in pairwise([0, *cuts, len(program.ops)])]


def _deal(sizes: Sequence[int], ranks: int) -> list[int]:
    """The rank of each, such that every rank gets some and the fullest has as little as can be."""

    def filling(limit: int) -> list[int]:
        owners, held = [0], sizes[0]
        for index, size in enumerate(sizes[1:], 1):
            moves_on = held + size > limit or len(sizes) - index < ranks - owners[-1]
            owners.append(owners[-1] + moves_on)
            held = size if moves_on else held + size
        return owners

    limits = range(max(sizes), sum(sizes) + 1)
    return filling(limits[bisect.bisect_left(limits, True, key=lambda limit: filling(limit)[-1] < ranks)])


def _divide(owners: list[int], ranks: int, plan: Plan) -> list[Share]:
    program, pieces = plan.program, _pieces(plan.program)
    own_ops: list[list[ops.Op]] = [[] for _ in range(ranks)]
    for index, (piece, (before, owner)) in enumerate(zip(pieces, pairwise([0, *owners]), strict=True)):
        for name in flow.needed_by([op for later in pieces[index:] for op in later]) if before != owner else ():
            columns = tuple(range(program.widths[name] * (rank == before)) for rank in range(ranks))
            for rank in (before, owner):
                own_ops[rank].append(ops.Gather(name, name, columns, (owner,)))
        for op in piece:
            for rank in range(ranks):
                if rank == owner or isinstance(op, ops.Select):  # from there on, fewer rows are handed over
                    own_ops[rank].append(op if rank == owner else ops.Select(()))
    return [make_share(plan, own, _states(program, own), {}, {}, range(program.vocabulary)) for own in own_ops]


def _states(program: Program, own_ops: list[ops.Op]) -> list[ops.State]:
    """Other ranks' layers keep their places, so that page tables mean the same everywhere, but take no memory."""
    own = {op.state for op in own_ops if isinstance(op, ops.Attention | ops.Convolve | ops.Scan)}

    def empty(state: ops.State) -> ops.State:
        return replace(state, heads=0) if isinstance(state, ops.KeyValueState) else ops.ConvolutionState(0, 1)

    return [state if index in own else empty(state) for index, state in enumerate(program.states)]
