"""Writes the spans of a pass as the one record that kernels read. Everything else about a pass is its Shape."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from triton import cdiv, next_power_of_2

from samebits.backends.gpu.pools import Pools
from samebits.backends.gpu.tuning import Tuning
from samebits.backends.interface import Plan, Span
from samebits.backends.runs import runs_of
from samebits.numerics.order import PAGE
from samebits.program import ops

BLOCK_FLOATS = 16 << 20  # of scratch for the blocks of attention that are computed apart
_Words = dict[str, list[int]]


class Shape(NamedTuple):
    """Passes of one shape are the same launches, and so the same graph."""

    rows: int  # at most
    wanted: int
    queries: int  # in a tile of attention
    apart: bool
    hidden: bool


class Passes:
    def __init__(self, plan: Plan, pools: Pools, tuning: Tuning, max_rows: int) -> None:
        self._pools, self._tuning = pools, tuning
        self._max_rows, self._max_wanted = max_rows, min(max_rows, plan.max_wanted)
        program = plan.program
        self._heads = self._group = self._block_floats = 1
        for op in program.ops:
            if isinstance(op, ops.Attention) and isinstance(state := program.states[op.state], ops.KeyValueState):
                query_heads = program.widths[op.queries] // state.head_size
                self._heads, self._group = max(self._heads, state.heads), max(self._group, query_heads // state.heads)
                self._block_floats = max(self._block_floats, query_heads * (state.head_size + 2))
        self._offsets: dict[int, dict[str, int]] = {}

    def offsets(self, rows: int) -> dict[str, int]:
        """Of each part of the record. The `lists` come last, and have any length."""
        if rows not in self._offsets:
            sizes = {"rows": 1, "wanted": 1, "tokens": rows, "positions": rows, "wanted rows": rows}
            for kind in self._pools.pages:
                sizes |= {f"sizes {kind}": 2, f"runs {kind}": 4 * rows, f"homes {kind}": rows + 1}
            if self._pools.layout.record_bytes:
                sizes |= {"records": rows, "lineage count": 1, "lineages": rows + 1, "spans": 7 * rows}
            starts = accumulate((size + size % 2 for size in sizes.values()), initial=0)  # 16-byte aligned
            self._offsets[rows] = dict(zip([*sizes, "lists"], starts, strict=True))
        return self._offsets[rows]

    def describe(self, spans: Sequence[Span], hidden: bool) -> tuple[Shape, list[int]]:
        """Also copies the pages that the spans ask for."""
        words: _Words = defaultdict(list)
        firsts = list(accumulate((len(span.tokens) for span in spans), initial=0))
        for span, stop in zip(spans, firsts[1:], strict=True):
            words["tokens"] += span.tokens
            words["positions"] += range(span.position, span.position + len(span.tokens))
            words["wanted rows"] += range(stop - span.wanted, stop)
        rows, wanted, tuning = firsts[-1], len(words["wanted rows"]), self._tuning
        if rows > self._max_rows or wanted > self._max_wanted:
            raise ValueError(f"a pass of {rows} rows, {wanted} wanted, is out of bounds")
        words["rows"], words["wanted"] = [rows], [wanted]
        room = min(next_power_of_2(rows), self._max_rows)
        offsets = self.offsets(room)
        is_dense = rows * self._group >= tuning.many_queries * len(spans) and rows >= 16
        queries = tuning.many_queries if is_dense else tuning.few_queries
        apart = not is_dense
        for kind in self._pools.pages:
            self._describe_homes(words, offsets["lists"], kind, spans)
            runs, depth = self._describe_runs(words, offsets["lists"], kind, spans, max(1, queries // self._group))
            apart &= runs * self._heads <= tuning.most_tasks_apart and rows * depth * self._block_floats <= BLOCK_FLOATS
        if self._pools.layout.record_bytes:
            self._describe_recurrences(words, offsets["lists"], spans, firsts)
        record: list[int] = []
        for name, offset in offsets.items():
            record += [0] * (offset - len(record)) + words[name]
        wanted_room = wanted and min(next_power_of_2(wanted), self._max_wanted)
        return Shape(room, wanted_room, queries, apart and bool(self._pools.pages), hidden), record

    def _describe_homes(self, words: _Words, base: int, kind: int, spans: Sequence[Span]) -> None:
        """Pages are copied before the pass, so a row also goes to the copies that later spans make of its page."""
        pool, homes = self._pools.pages[kind], list[list[int]]()
        written: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)  # each page's new positions and their homes
        for span in spans:
            pages, copy_from = span.tables[kind]
            if copy_from >= 0:
                copy = pages[span.position // PAGE]
                pool.addresses([copy, copy_from])  # either may be new
                pool.units[copy].copy_(pool.units[copy_from])
                written[copy] = [(position, home) for position, home in written[copy_from] if position < span.position]
                for _, home in written[copy]:
                    home.append(copy)
            for position in range(span.position, span.position + len(span.tokens)):
                homes.append([pages[position // PAGE]])
                written[homes[-1][0]].append((position, homes[-1]))
        words[f"homes {kind}"] += accumulate(map(len, homes), initial=base + len(words["lists"]))
        words["lists"] += pool.addresses([page for home in homes for page in home])

    def _describe_runs(self, words: _Words, base: int, kind: int, spans: Sequence[Span], most_rows: int) -> list[int]:
        window, runs, row, depth = self._pools.layout.windows[kind], words[f"runs {kind}"], 0, 0
        for span in spans:
            position, stop = span.position, span.position + len(span.tokens)
            first = max(0, position + 1 - window) // PAGE if window else 0
            table, depth = base + len(words["lists"]) - first, max(depth, cdiv(stop, PAGE) - first)
            words["lists"] += self._pools.pages[kind].addresses(list(span.tables[kind].pages[first : cdiv(stop, PAGE)]))
            for run in runs_of(row, position, len(span.tokens), most_rows):
                runs += (*run, table)
            row += len(span.tokens)
        words[f"sizes {kind}"] = [len(runs) // 4, depth]
        return words[f"sizes {kind}"]

    def _describe_recurrences(self, words: _Words, base: int, spans: Sequence[Span], firsts: list[int]) -> None:
        snapshots, records = self._pools.snapshots, self._pools.records
        for span in spans:
            own = records.addresses(list(span.recurrence.records))
            words["records"] += [0] * (len(span.tokens) - len(own)) + own
        lineages = list(_lineages(spans))
        words["lineage count"], words["lineages"] = [len(lineages)], list(accumulate(map(len, lineages), initial=0))
        for index in (index for lineage in lineages for index in lineage):
            snapshot, replay, _, saved_after, saved_to = spans[index].recurrence
            words["spans"] += (firsts[index], len(spans[index].tokens), snapshots.address(snapshot))
            words["spans"] += (base + len(words["lists"]), len(replay), saved_after, snapshots.address(saved_to))
            words["lists"] += records.addresses(list(replay))


def _lineages(spans: Sequence[Span]) -> Iterable[list[int]]:
    """The indices of spans that must run in order, since one writes a snapshot that another uses."""
    written = {span.recurrence.saved_to for span in spans if span.recurrence.saved_after}
    lineages: dict[int, list[int]] = {}  # by their last span
    last_user: dict[int, int] = {}
    for index, span in enumerate(spans):
        shared = written & {span.recurrence.snapshot, span.recurrence.saved_to}
        earlier = {last_user[snapshot] for snapshot in shared & last_user.keys()}
        lineages[index] = sorted([index, *(member for last in earlier for member in lineages.pop(last))])
        for member in lineages[index]:
            recurrence = spans[member].recurrence
            last_user.update(dict.fromkeys((recurrence.snapshot, recurrence.saved_to), index))
    return lineages.values()
