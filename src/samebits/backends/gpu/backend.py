"""Runs a Program's launches, as a graph or one by one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from triton import cdiv, next_power_of_2

from samebits.backends.gpu.buffers import Buffer, Buffers
from samebits.backends.gpu.device import Device
from samebits.backends.gpu.kernels import helpers
from samebits.backends.gpu.launches import launch
from samebits.backends.gpu.lowering import lower
from samebits.backends.gpu.lowering.launch_list import Context, LaunchList, Pause
from samebits.backends.gpu.passes import Passes, Shape
from samebits.backends.gpu.pools import Pools
from samebits.backends.gpu.tuning import Tuning
from samebits.backends.gpu.weights import Weights
from samebits.backends.interface import Gatherer, PassResult, Plan, Span
from samebits.backends.rope_table import RopeTable
from samebits.program import Program, Rotation, ops
from samebits.tensors import Tensor

_FEWEST_POSITIONS, _FEWEST_WORDS = 1024, 1 << 14
_LOW_RANK_TILE = 64


class Rooms(NamedTuple):
    """The only sizes of a model that kernels are compiled for."""

    head: int = 64
    scan: int = 16

    def fitting(self, program: Program) -> "Rooms":
        heads = [state.head_size for state in program.states if isinstance(state, ops.KeyValueState)]
        sizes = [state.size for state in program.states if isinstance(state, ops.ScanState)]
        return Rooms(next_power_of_2(max([self.head, *heads])), next_power_of_2(max([self.scan, *sizes])))


class _Pass(NamedTuple):
    pieces: list[Callable[[], None]]
    pauses: list[Pause]  # between them
    taps: torch.Tensor | None


class GpuBackend:
    name = "cuda"

    def __init__(
        self,
        plan: Plan,
        device: Device,
        max_rows: int,
        pages: int | None,
        compile: bool = True,
        parent: "GpuBackend | None" = None,
        rooms: Rooms | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        self.plan, self.device, self._compile, tuning = plan, device, compile, tuning or device.tuning
        with device.turn():
            self._weights: Weights = Weights(plan, device, parent._weights if parent else None)
            self._pools: Pools = parent._pools if parent and pages is None else Pools(plan, device, pages or 0)
            buffers = Buffers(plan, device, max_rows)
            self._logits = buffers.named(buffers.logits, True) if buffers.logits else Buffer(torch.zeros(0), 3)
        self._passes = Passes(plan, self._pools, tuning, max_rows)
        rotations = {op.rotation for op in plan.program.ops if isinstance(op, ops.Rope)}
        self._rope_tables = {rotation: RopeTable(rotation, plan.program.context) for rotation in rotations}
        self._turns: dict[Rotation, torch.Tensor] = {}
        sizes = (rooms or Rooms()).fitting(plan.program)
        self._context = Context(
            plan, device, tuning, self._weights, buffers, self._pools.layout, self._turns, *sizes, compile
        )
        self._positions = 0  # that `_turns` covers
        self._record = self._host_record = self._host_logits = torch.zeros(0)
        self._ready: dict[Shape, _Pass] = {}

    def write_weight(self, name: str, tensor: Tensor) -> None:
        self._weights.write(name, tensor)

    def run(self, spans: Sequence[Span], hidden: bool = False, gather: Gatherer | None = None) -> PassResult:
        program, wanted, stride = self.plan.program, sum(span.wanted for span in spans), self._logits.stride
        logits = self._logits.start[: wanted * stride]  # none, if another rank has the head
        with self.device.turn():
            shape, record = self._passes.describe(spans, hidden)
            self._make_room(max(span.position + len(span.tokens) for span in spans), len(record), len(logits))
            self._host_record.numpy()[: len(record)] = record
            self._record[: len(record)].copy_(self._host_record[: len(record)], non_blocking=True)
            if shape not in self._ready:
                lowered = lower(self._context, shape, self._record, self._passes.offsets(shape.rows))
                self._ready[shape] = self._prepare(lowered)
            (first, *others), pauses, taps = self._ready[shape]
            first()
            for pause, piece in zip(pauses, others, strict=True):
                assert gather
                pause.exchange(gather, wanted if pause.selected else sum(len(span.tokens) for span in spans))
                piece()
            found = self._host_logits[: len(logits)].copy_(logits, non_blocking=True)
            states = None if taps is None else taps[:, :wanted, : program.hidden_width].to("cpu", copy=True).numpy()
        rows = found.numpy().reshape(-1, stride)
        return PassResult(rows[:, : program.vocabulary], rows[:, -3], rows[:, -2], rows[:, -1].view(np.int32), states)

    def _prepare(self, lowered: LaunchList) -> _Pass:
        cuts, device = [0, *(pause.after for pause in lowered.pauses), len(lowered.launches)], self.device
        pieces = (lowered.launches[start:stop] for start, stop in pairwise(cuts))
        runs = [device.record(piece) if self._compile and piece else partial(device.run, piece) for piece in pieces]
        return _Pass(runs, lowered.pauses, lowered.taps)

    def _make_room(self, positions: int, words: int, logits: int) -> None:
        """Graphs hold addresses, so they are dropped when something that they read moves."""
        device, context = self.device, self.plan.program.context
        if positions > context:
            raise ValueError(f"a pass up to position {positions} is out of bounds")
        if positions > self._positions:
            self._ready.clear()
            covered = min(max(next_power_of_2(positions), _FEWEST_POSITIONS), context)
            for rotation, table in self._rope_tables.items():
                table.cover(covered)
                self._turns[rotation] = device.upload(table.rows[:covered])
            self._positions = covered
        if words > len(self._record):
            self._ready.clear()
            self._host_record = device.host_zeros(size := max(2 * words, _FEWEST_WORDS), torch.int64)
            self._record = device.zeros(size, torch.int64, "page tables")
        if logits > len(self._host_logits):
            self._host_logits = device.host_zeros(next_power_of_2(logits), torch.float32)

    def exp(self, x: np.ndarray) -> np.ndarray:
        return self._map(helpers.exp, x.size, source=np.asarray(x, np.float32)).reshape(x.shape)

    def gumbel(self, ids: np.ndarray, key: int) -> np.ndarray:
        return self._map(helpers.gumbel, len(ids), ids=np.append(ids, np.array(key, np.uint64).view(np.int64)))

    def _map(self, kernel: Any, count: int, **source: np.ndarray) -> np.ndarray:
        device, chunk = self.device, self.device.tuning.chunk
        with device.turn():
            target = torch.empty(count, dtype=torch.float32, device=device.place)
            sources = {name: device.upload(array) for name, array in source.items()}
            device.run([launch(kernel, (cdiv(count, chunk),), **sources, target=target, count=count, CHUNK=chunk)])
            return target.cpu().numpy()

    def low_rank(self, tall: np.ndarray, wide: np.ndarray) -> np.ndarray:
        device, rows, columns = self.device, len(tall), wide.shape[1]
        missing = -len(wide) % helpers.LOW_RANK_STEP.value
        # The padding's products are -0, and adding that changes nothing.
        tall, wide = np.pad(tall, [(0, 0), (0, missing)], constant_values=-0.0), np.pad(wide, [(0, missing), (0, 0)])
        with device.turn():
            target = torch.empty((rows, columns), dtype=torch.float32, device=device.place)
            arguments = (device.upload(tall), device.upload(wide), target, rows, len(wide), columns)
            grid = cdiv(rows, _LOW_RANK_TILE), cdiv(columns, _LOW_RANK_TILE)
            device.run([launch(helpers.low_rank, grid, tall=arguments, TILE=_LOW_RANK_TILE)])
            return target.cpu().numpy()

    def sibling(self, plan: Plan, workers: Any, max_rows: int, pages: int | None = None) -> "GpuBackend":
        return GpuBackend(plan, self.device, max_rows, pages, self._compile, parent=self)

    def copy_weight(self, name: str, original: str) -> Iterator[None]:
        return self._weights.copy(name, original)
