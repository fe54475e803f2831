"""All the ranks, as the one backend that rank 0's engine and drafters see."""

import itertools
import math
import weakref
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from samebits.backends.choice import Home
from samebits.backends.interface import Gatherer, PassResult, Plan, Span
from samebits.errors import DeviceError
from samebits.parallel.pipeline import by_layers
from samebits.parallel.share import Division
from samebits.parallel.tensor import by_columns
from samebits.tensors import CodedTensor, Groups, Tensor

if TYPE_CHECKING:
    from samebits.parallel.leader import Leader

_PIECE_VALUES = 1 << 20
_TYPICAL_PAGES = 64
_numbers = itertools.count()


class Ranks:
    """How one model is divided. `threads` is for each rank, which by default takes its part of its machine."""

    def __init__(self, leader: "Leader", plan: Plan, is_pipeline: bool, threads: int | None) -> None:
        size, self.leader, self.threads = leader.group.size, leader, threads
        self.divide: Division = by_layers(plan.program, size) if is_pipeline else partial(by_columns, ranks=size)

    def choose_home(self, plan: Plan, device: str, compile: bool) -> Home:
        """The tightest rank's memory, against the largest share of the weights."""
        shares = self.divide(plan)
        rooms = self.leader.ask("find_room", shares, device, compile)
        if len({room.gpu is None for room in rooms}) > 1:
            rooms = self.leader.ask("find_room", shares, "cpu", compile)
        own, available = self.leader.rank.home, min(room.available for room in rooms)

        def weight_bytes(plan: Plan, without: Container[str] = ()) -> int:
            return max(own.weight_bytes(share.plan, without) for share in self.divide(plan))

        whole, *each = (part.layout.bytes_for(_TYPICAL_PAGES) for part in (plan, *(share.plan for share in shares)))
        return replace(own, available_memory=lambda: available, weight_bytes=weight_bytes, spread=whole / max(each))

    def open_backend(self, plan: Plan, max_rows: int, pages: int, compile: bool) -> "ParallelBackend":
        backend = ParallelBackend(self, plan)
        names = self.leader.ask("open", backend.number, backend.shares, self.threads, max_rows, pages, compile)
        if len({name.partition(":")[0] for name in names}) > 1:
            raise DeviceError(f"ranks must have one kind of device, but theirs are {', '.join(names)}")
        backend.name = names[0]
        return backend


class ParallelBackend:
    name: str

    def __init__(self, ranks: Ranks, plan: Plan) -> None:
        self.plan, self.shares, self.number = plan, ranks.divide(plan), next(_numbers)
        self.leader, self._ranks = ranks.leader, ranks
        weakref.finalize(self, self.leader.unused.append, self.number)

    def write_weight(self, name: str, tensor: Tensor) -> None:
        """Rank 0 reads every byte anyway, for the fingerprint, and deals the rows as it goes. So no rank can have
        other weights than the fingerprint says."""
        arguments = self.number, name, tensor.dtype, tensor.format if isinstance(tensor, CodedTensor) else None
        with self.leader.command("write_weight", *arguments):
            own = self._deal(name, tensor)
            self.leader.rank.write_weight(*arguments, own)
            for _ in own:
                pass

    def _deal(self, name: str, tensor: Tensor) -> Iterator[np.ndarray | Groups]:
        """Gives rank 0's pieces, and sends the others."""
        read = tensor.read_groups if isinstance(tensor, CodedTensor) else tensor.read
        count, step = tensor.shape[0], max(1, _PIECE_VALUES // math.prod(tensor.shape[1:]))
        for first in range(0, count, step):
            piece = read(first, stop := min(first + step, count))
            for rank, share in reversed(list(enumerate(self.shares))):
                held = share.rows.get(name, range(0))
                if rows := range(max(held.start, first) - first, min(held.stop, stop) - first):
                    if rank:
                        self.leader.group.send(rank, piece[rows.start : rows.stop])
                    else:
                        yield piece[rows.start : rows.stop]

    def run(self, spans: Sequence[Span], hidden: bool = False, gather: Gatherer | None = None) -> PassResult:
        with self.leader.command("run", self.number, spans, hidden):
            result = self.leader.rank.run(self.number, spans, hidden)
            if result.hidden is None:
                return result
            states = np.empty((len(self.plan.program.taps), *result.hidden.shape[1:]), np.float32)
            for rank, share in enumerate(self.shares):
                if share.taps:
                    states[share.taps] = self.leader.group.receive(rank) if rank else result.hidden
        return result._replace(hidden=states)

    def exp(self, x: np.ndarray) -> np.ndarray:
        return self.leader.rank.backends[self.number].exp(x)

    def gumbel(self, ids: np.ndarray, key: int) -> np.ndarray:
        return self.leader.rank.backends[self.number].gumbel(ids, key)

    def low_rank(self, tall: np.ndarray, wide: np.ndarray) -> np.ndarray:
        return self.leader.rank.backends[self.number].low_rank(tall, wide)

    def sibling(self, plan: Plan, workers: Any, max_rows: int, pages: int | None = None) -> "ParallelBackend":
        new = ParallelBackend(self._ranks, plan)
        self.leader.ask("open_sibling", new.number, self.number, new.shares, self._ranks.threads, max_rows, pages)
        new.name = self.name
        return new

    def copy_weight(self, name: str, original: str) -> Iterator[None]:
        with self.leader.command("copy_weight", self.number, name, original):
            self.leader.rank.copy_weight(self.number, name, original)
        yield
