"""Tensor parallelism. Every rank computes some outputs of each product, from all of its inputs.

No sum is ever split, so the bits are one process's. A buffer stays in shares for as long as the ops that read it
work on columns or heads apart, and is gathered for the first that does not.
"""

from dataclasses import replace

from samebits.backends.interface import Plan
from samebits.parallel.share import Share, make_share
from samebits.program import flow, ops

Ranges = tuple[range, ...]  # one for each rank


def by_columns(plan: Plan, ranks: int) -> list[Share]:
    return [_Rewrite(plan, rank, ranks).share() for rank in range(ranks)]


def _evenly(count: int, ranks: int) -> Ranges:
    """None is empty, so with too few to go round some ranks do the same work."""
    starts = [count * rank // ranks for rank in range(ranks + 1)]
    return tuple(range(start, max(stop, start + 1)) for start, stop in zip(starts, starts[1:], strict=False))


def _scaled(ranges: Ranges, factor: int) -> Ranges:
    return tuple(range(each.start * factor, each.stop * factor) for each in ranges)


def _heads(key_heads: int, group: int, ranks: int) -> tuple[Ranges, Ranges]:
    """Of the keys and of the queries. Ranks that have the same key head divide its queries."""
    keys, queries = _evenly(key_heads, ranks), list[range]()
    for held in dict.fromkeys(keys):
        first = held.start * group
        queries += [range(first + q.start, first + q.stop) for q in _evenly(len(held) * group, keys.count(held))]
    return keys, tuple(queries)


def _share_of(name: str) -> str:
    return f"share of {name}"


class _Rewrite:
    def __init__(self, plan: Plan, rank: int, ranks: int) -> None:
        self._plan, self._program, self._rank, self._ranks = plan, plan.program, rank, ranks
        self._ops: list[ops.Op] = []
        self._states = list(plan.program.states)
        self._widths: dict[str, int] = {}
        self._rows: dict[str, range] = {}
        self._scattered: set[str] = set()  # the buffers whose latest values are in shares
        self._columns = {name: _evenly(width, ranks) for name, width in plan.program.widths.items()}
        self._head_sizes: dict[str, int] = {}  # of the buffers that are cut between heads
        self._tokens = _evenly(plan.program.vocabulary, ranks)
        for op in plan.program.ops:
            if isinstance(op, ops.Attention) and isinstance(state := self._states[op.state], ops.KeyValueState):
                group = plan.program.widths[op.queries] // plan.program.widths[op.keys]
                keys, queries = (_scaled(heads, state.head_size) for heads in _heads(state.heads, group, ranks))
                cuts = {op.queries: queries, op.keys: keys, op.values: keys, op.target: queries}
                self._columns |= cuts
                self._head_sizes |= dict.fromkeys(cuts, state.head_size)

    def share(self) -> Share:
        for op in self._program.ops:
            self._rewrite(op)
        return make_share(self._plan, self._ops, self._states, self._widths, self._rows, self._tokens[self._rank])

    def _rewrite(self, op: ops.Op) -> None:
        everyone, is_first = tuple(range(self._ranks)), self._rank == 0
        match op:
            case ops.Embed(table, target, by_position=False):
                self._rows[table] = self._tokens[self._rank]
                self._ops += [op, ops.Gather(target, target, self._tokens, everyone, by_token=True)]
            case ops.Linear(source, matrices, targets) if self._program.delicate_matrices.isdisjoint(matrices):
                self._gather([source], everyone)
                self._ops.append(ops.Linear(source, matrices, tuple(map(self._scatter, targets, matrices))))
            case ops.Refine(source, matrix, target):
                self._ops.append(ops.Refine(source, matrix, self._scatter(target, matrix)))
            case ops.AddBias(bias, target) if target in self._scattered:
                self._ops.append(ops.AddBias(bias, self._scatter(target, bias)))
            case ops.Experts():
                self._gather(flow.reads(op), everyone)
                inner = _evenly(self._program.shapes[op.gates_and_ups[0]][0], self._ranks)
                self._rows |= dict.fromkeys(op.gates_and_ups, inner[self._rank])
                target = self._scatter(op.target, *op.downs)
                self._ops.append(replace(op, target=target, gather=ops.Gather("", "", inner, everyone)))
            case ops.Select(names):
                self._ops.append(ops.Select(tuple(_share_of(n) if n in self._scattered else n for n in names)))
            case ops.Tap() | ops.LogSumExp():
                self._gather(flow.reads(op), everyone if isinstance(op, ops.Tap) else (0,))
                self._ops += [op] if is_first else []
            case _ if self._works_on_shares(op):
                renamed = {field: _share_of(name) for field, name in vars(op).items() if name in flow.reads(op)}
                self._ops.append(replace(op, **renamed | {"target": self._scatter(*flow.writes(op))}))  # type: ignore[arg-type]
                if isinstance(op, ops.Attention) and isinstance(state := self._states[op.state], ops.KeyValueState):
                    self._states[op.state] = replace(state, heads=self._widths[_share_of(op.keys)] // state.head_size)
            case _:
                self._gather(flow.reads(op), everyone)
                self._scattered.difference_update(flow.writes(op))
                self._ops.append(op)

    def _works_on_shares(self, op: ops.Op) -> bool:
        if not self._scattered.issuperset(flow.reads(op)):
            return False
        match op:
            case ops.RmsNorm(source, gain, _, target, group):
                return source == target and self._program.shapes[gain] == (group,) == (self._head_sizes.get(source),)
            case ops.Rope():
                return op.target in self._head_sizes
            case ops.GatedSilu() | ops.Gelu():
                return len({self._columns[name] for name in (*flow.reads(op), op.target)}) == 1
        return isinstance(op, ops.Attention)

    def _scatter(self, target: str, *weights: str) -> str:
        """The buffer for this rank's columns of `target`, which are its rows of the `weights`."""
        own = self._columns[target][self._rank]
        self._rows |= dict.fromkeys(weights, own)
        self._widths[_share_of(target)] = len(own)
        self._scattered.add(target)
        return _share_of(target)

    def _gather(self, names: list[str], receivers: tuple[int, ...]) -> None:
        for name in names:
            if name in self._scattered:
                self._scattered.remove(name)
                self._ops.append(ops.Gather(_share_of(name), name, self._columns[name], receivers))
