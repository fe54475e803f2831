"""Runs a Program's stages, all in one call or one by one."""

import array
import ctypes
import time
from collections.abc import Iterator, Sequence

import numpy as np

from samebits import system
from samebits.backends.cpu.attention import MAX_QUERIES
from samebits.backends.cpu.buffers import Buffers
from samebits.backends.cpu.lowering import Lowering
from samebits.backends.cpu.records import PassRecord, Stage
from samebits.backends.cpu.sampling import define_sampling
from samebits.backends.cpu.weights import PackedWeights
from samebits.backends.cpu.workers import Workers
from samebits.backends.interface import PassResult, Plan, Span
from samebits.native.isa import Isa
from samebits.native.library import load_library
from samebits.numerics.order import PAGE
from samebits.program import ops
from samebits.tensors import Tensor

_RUN_ROWS = 32
_POOL_SLACK = 4096  # vectors of values may read past a head that no vector width divides


class CpuBackend:
    def __init__(
        self,
        plan: Plan,
        isa: Isa,
        workers: Workers,
        max_rows: int,
        pages: int | None,
        compile: bool = True,
        parent: "CpuBackend | None" = None,
    ) -> None:
        self.name, self.plan = f"cpu:{isa.name}", plan
        self.trace: list[tuple[str, int, int, int]] | None = None  # if a list, gets (op, rows, start, end) in ns
        self._isa, self._workers, self._compile = isa, workers, compile
        program = plan.program
        self._weights: PackedWeights = PackedWeights(plan, isa, parent._weights if parent else None)
        self._buffers = Buffers(plan, max_rows)
        self._pool: np.ndarray = (
            parent._pool if parent and pages is None else system.allocate((pages or 0) * plan.page_bytes + _POOL_SLACK)
        )
        self._lowering = Lowering(plan, isa, self._weights, self._buffers, self._pool.ctypes.data, fuse=compile)
        attentions = [op for op in program.ops if isinstance(op, ops.Attention)]
        group = max(program.widths[op.queries] // program.widths[op.keys] for op in attentions)
        self._run_rows = min(_RUN_ROWS, MAX_QUERIES // group)
        self._logits, self._summary = self._buffers.arrays[self._buffers.logits], self._buffers.arrays["summary"]
        sampling = load_library(define_sampling, isa)
        self._exp, self._gumbel = sampling.function("exp", 3), sampling.function("gumbel", 4)

    def write_weight(self, name: str, tensor: Tensor) -> None:
        self._weights.write(name, tensor)

    def run(self, spans: Sequence[Span], hidden: bool = False) -> PassResult:
        this_pass, tables = self._describe(spans)
        wanted, taps = this_pass.wanted, None
        if hidden:
            taps = np.zeros((len(self.plan.program.taps), wanted, self.plan.program.hidden_width), np.float32)
            this_pass.hidden, this_pass.taps_on = taps.ctypes.data, 1
        stages, labels = ctypes.addressof(self._lowering.stages), self._lowering.labels
        if self._compile and self.trace is None:
            self._workers.run(stages, len(labels), this_pass.address)
        else:
            for index, label in enumerate(labels):
                start = time.perf_counter_ns()
                self._workers.run(stages + index * ctypes.sizeof(Stage), 1, this_pass.address)
                if self.trace is not None:
                    self.trace.append((label, this_pass.rows, start, time.perf_counter_ns()))
        del tables
        summary = self._summary[:wanted]
        return PassResult(self._logits[:wanted], summary[:, 0], summary[:, 1], summary[:, 2].view(np.int32), taps)

    def _describe(self, spans: Sequence[Span]) -> tuple[PassRecord, array.array]:
        """The record, and the memory that it points into."""
        rows: list[int] = []
        span_records: list[int] = []
        runs: list[int] = []
        pages: list[int] = []
        row = wanted = furthest = 0
        for tokens, position, table, copy_from, span_wanted in spans:
            count = len(tokens)
            unwanted = count - span_wanted
            for i, token in enumerate(tokens):
                rows += (token, position + i, -1 if i < unwanted else wanted + i - unwanted)
            span_records += (row, count, position, len(pages), copy_from)
            done = 0
            while done < count:
                length = min(count - done, self._run_rows, PAGE - (position + done) % PAGE)
                runs += (row + done, length, position + done, len(pages), -1)
                done += length
            pages += table
            row, wanted, furthest = row + count, wanted + span_wanted, max(furthest, position + count)
        if row > len(self._summary) or wanted > len(self._logits) or furthest > self.plan.program.context:
            raise ValueError(f"a pass of {row} rows, {wanted} wanted, up to position {furthest} is out of bounds")
        for rope_table in self._lowering.rope_tables.values():
            rope_table.cover(furthest)
        tables = array.array("q", rows + span_records + runs + pages)
        rows_at = tables.buffer_info()[0]
        spans_at = rows_at + 8 * len(rows)
        runs_at = spans_at + 8 * len(span_records)
        pages_at = runs_at + 8 * len(runs)
        return PassRecord(row, wanted, rows_at, len(spans), spans_at, len(runs) // 5, runs_at, pages_at), tables

    def exp(self, x: np.ndarray) -> np.ndarray:
        x = np.ascontiguousarray(x, np.float32)
        result = np.empty_like(x)
        self._exp(x.ctypes.data, result.ctypes.data, x.size)
        return result

    def gumbel(self, ids: np.ndarray, key: int) -> np.ndarray:
        ids, noise = np.ascontiguousarray(ids, np.int64), np.empty(len(ids), np.float32)
        self._gumbel(ids.ctypes.data, noise.ctypes.data, len(ids), key)
        return noise

    def sibling(self, plan: Plan, workers: Workers, max_rows: int, pages: int | None = None) -> "CpuBackend":
        return CpuBackend(plan, self._isa, workers, max_rows, pages, self._compile, parent=self)

    def copy_weight(self, name: str, original: str) -> Iterator[None]:
        return self._weights.copy(name, original, self._workers)
