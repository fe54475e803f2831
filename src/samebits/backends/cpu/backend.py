"""Runs a Program's stages, all in one call or one by one."""

import array
import ctypes
import time
from collections.abc import Iterator, Sequence

import numpy as np

from samebits import system
from samebits.backends.cpu.attention import MAX_QUERIES
from samebits.backends.cpu.buffers import Buffers
from samebits.backends.cpu.low_rank import low_rank
from samebits.backends.cpu.lowering import Lowering
from samebits.backends.cpu.passes import balanced_run, describe_pass
from samebits.backends.cpu.records import PassRecord, Stage
from samebits.backends.cpu.sampling import define_sampling
from samebits.backends.cpu.weights import PackedWeights
from samebits.backends.cpu.workers import Workers
from samebits.backends.interface import Gatherer, PassResult, Plan, Span
from samebits.native.isa import Isa
from samebits.native.library import load_library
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
        self._pools: list[np.ndarray] = (
            parent._pools
            if parent and pages is None
            else [system.allocate(size + _POOL_SLACK) for size in plan.layout.pool_bytes(pages or 0)]
        )
        addresses = [pool.ctypes.data for pool in self._pools]
        self._lowering = Lowering(plan, isa, self._weights, self._buffers, addresses, fuse=compile)
        attentions = [op for op in program.ops if isinstance(op, ops.Attention)]
        group = max((program.widths[op.queries] // program.widths[op.keys] for op in attentions), default=1)
        heads = min((state.heads for state in program.states if isinstance(state, ops.KeyValueState)), default=1)
        self._attention_shape = min(_RUN_ROWS, MAX_QUERIES // group), heads, group, workers.threads
        self._logits, self._summary = self._buffers.arrays[self._buffers.logits], self._buffers.arrays["summary"]
        sampling = load_library(define_sampling, isa)
        self._exp, self._gumbel = sampling.function("exp", 3), sampling.function("gumbel", 4)

    def write_weight(self, name: str, tensor: Tensor) -> None:
        self._weights.write(name, tensor)

    def buffer(self, name: str) -> np.ndarray:
        """Lets a piece of a Program be given its inputs, and its results be read."""
        return self._buffers.arrays[name]

    def run(self, spans: Sequence[Span], hidden: bool = False, gather: Gatherer | None = None) -> PassResult:
        this_pass, tables = self._describe(spans)
        wanted, taps = this_pass.wanted, None
        if hidden:
            taps = np.zeros((len(self.plan.program.taps), wanted, self.plan.program.hidden_width), np.float32)
            this_pass.hidden, this_pass.taps_on = taps.ctypes.data, 1
        done = 0
        for stop, (op, source, target, selected, each) in self._lowering.pauses:
            assert gather
            self._run_stages(done, stop, this_pass)
            done, rows = stop, each * (wanted if selected else this_pass.rows)
            gather(op, source[:rows], target[:rows])
        self._run_stages(done, len(self._lowering.labels), this_pass)
        del tables
        summary = self._summary[:wanted]
        return PassResult(self._logits[:wanted], summary[:, 0], summary[:, 1], summary[:, 2].view(np.int32), taps)

    def _run_stages(self, first: int, stop: int, this_pass: PassRecord) -> None:
        stages, size = ctypes.addressof(self._lowering.stages), ctypes.sizeof(Stage)
        if self._compile and self.trace is None and first < stop:
            self._workers.run(stages + first * size, stop - first, this_pass.address)
            return
        for index in range(first, stop):
            start = time.perf_counter_ns()
            self._workers.run(stages + index * size, 1, this_pass.address)
            if self.trace is not None:
                self.trace.append((self._lowering.labels[index], this_pass.rows, start, time.perf_counter_ns()))

    def _describe(self, spans: Sequence[Span]) -> tuple[PassRecord, array.array]:
        run_rows = balanced_run(tuple(len(span.tokens) for span in spans), *self._attention_shape)
        this_pass, memory = describe_pass(spans, run_rows)
        rows, wanted = this_pass.rows, this_pass.wanted
        furthest = max(span.position + len(span.tokens) for span in spans)
        if rows > len(self._summary) or wanted > len(self._logits) or furthest > self.plan.program.context:
            raise ValueError(f"a pass of {rows} rows, {wanted} wanted, up to position {furthest} is out of bounds")
        for rope_table in self._lowering.rope_tables.values():
            rope_table.cover(furthest)
        return this_pass, memory

    def exp(self, x: np.ndarray) -> np.ndarray:
        x = np.ascontiguousarray(x, np.float32)
        result = np.empty_like(x)
        self._exp(x.ctypes.data, result.ctypes.data, x.size)
        return result

    def gumbel(self, ids: np.ndarray, key: int) -> np.ndarray:
        ids, noise = np.ascontiguousarray(ids, np.int64), np.empty(len(ids), np.float32)
        self._gumbel(ids.ctypes.data, noise.ctypes.data, len(ids), key)
        return noise

    def low_rank(self, tall: np.ndarray, wide: np.ndarray) -> np.ndarray:
        return low_rank(self._isa, tall, wide)

    def sibling(self, plan: Plan, workers: Workers, max_rows: int, pages: int | None = None) -> "CpuBackend":
        return CpuBackend(plan, self._isa, workers, max_rows, pages, self._compile, parent=self)

    def copy_weight(self, name: str, original: str) -> Iterator[None]:
        return self._weights.copy(name, original, self._workers)
