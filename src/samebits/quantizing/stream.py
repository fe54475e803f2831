"""Takes calibration text through a Program a few ops at a time, so that only their weights are in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from samebits.api.coded import fit_to_codes
from samebits.api.weights import choose_formats
from samebits.backends.cpu.backend import CpuBackend
from samebits.backends.cpu.workers import Workers
from samebits.backends.interface import PageTable, Plan, Span
from samebits.backends.layout import pages_for
from samebits.native.isa import available_isas
from samebits.program import Program, flow, ops
from samebits.tensors import Tensor

_PAGES_PER_SLIDING_PAGE = 8  # see StateLayout.pools


class Stream:
    """`buffers` holds a row for each token of the texts, of each buffer that the ops from `position` on still need."""

    def __init__(self, program: Program, texts: Sequence[Sequence[int]], workers: Workers) -> None:
        self._program, self._texts, self._workers = program, texts, workers
        self.ops = [op for op in program.ops if not isinstance(op, ops.Select | ops.Tap)]
        self.position = 0
        self.buffers: dict[str, np.ndarray] = {}

    def advance(self, stop: int, weights: Mapping[str, Tensor]) -> None:
        segment, widths, longest = self.ops[self.position : stop], self._program.widths, max(map(len, self._texts))
        used = {name for op in segment for name in flow.weights(op)}
        shapes = {name: shape for name, shape in self._program.shapes.items() if name in used}
        program, tensors = fit_to_codes(
            replace(self._program, ops=tuple(segment), shapes=shapes), {name: weights[name] for name in shapes}
        )
        plan = Plan(program, choose_formats(program, {name: t.dtype for name, t in tensors.items()}, None), "float32")
        pages = pages_for(longest)
        backend = CpuBackend(plan, available_isas()[0], self._workers, longest, _PAGES_PER_SLIDING_PAGE * pages)
        for name, tensor in tensors.items():
            backend.write_weight(name, tensor)

        given = {name: self.buffers[name] for name in self.buffers.keys() & flow.needed_by(segment)}
        kept, starts = set(flow.needed_by(self.ops[stop:])), [0, *accumulate(map(len, self._texts))]
        made = {name for op in segment for name in flow.writes(op)} & kept
        fresh = {name: np.empty((starts[-1], widths[name]), np.float32) for name in made - self.buffers.keys()}
        self.buffers = {name: rows for name, rows in self.buffers.items() if name in kept} | fresh
        tables = [PageTable(range(pages))] * len(plan.layout.windows)
        for text, start in zip(self._texts, starts, strict=False):
            here = slice(start, start + len(text))
            for name, rows in given.items():
                backend.buffer(name)[: len(text)] = rows[here]
            backend.run([Span(text, 0, tables, wanted=0)])
            for name in made:
                self.buffers[name][here] = backend.buffer(name)[: len(text)]
        self.position = stop
