"""What every rank does at rank 0's word. It decides nothing, so no timing of its own can put it out of step."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from samebits import system
from samebits.backends.choice import Home, choose_home, open_backend
from samebits.backends.cpu.workers import Workers
from samebits.backends.interface import Backend, PassResult, Span
from samebits.errors import DeviceError
from samebits.parallel.group import Group
from samebits.parallel.share import Share
from samebits.tensors import CodedTensor, Groups, Tensor, joined


class Room(NamedTuple):
    gpu: str | None  # its name
    available: int


@dataclass
class _Arriving:
    """A tensor that can be read once, in order."""

    shape: tuple[int, ...]
    dtype: np.dtype
    pieces: Iterator[Any]
    rest: Any = None  # of the last piece
    arrived: int = 0

    def read(self, start: int, stop: int) -> Any:
        parts = [self.rest] if self.arrived > start else []
        while self.arrived < stop:
            parts.append(piece := next(self.pieces))
            self.arrived += len(piece.codes if isinstance(piece, Groups) else piece)
        rows = parts[0] if len(parts) == 1 else (joined if isinstance(parts[0], Groups) else np.concatenate)(parts)
        self.rest = rows[stop - start :]
        return rows[: stop - start]


class Rank:
    """Backends go by numbers, which rank 0 gives them."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.backends: dict[int, Backend] = {}
        self._shares: dict[int, Share] = {}
        self._workers = functools.cache(Workers)
        self.home: Home

    def find_room(self, shares: list[Share], device: str, compile: bool) -> Room:
        if device in ("auto", "cuda") and not self.group.take_gpu():
            if device == "cuda":
                raise DeviceError(f"each of the {self.group.neighbours} ranks on a machine needs a GPU of its own")
            device = "cpu"
        self.home = home = choose_home(shares[self.group.rank].plan, device, compile, None)
        available = home.available_memory() // (1 if home.gpu else self.group.neighbours)
        return Room(home.gpu.name if home.gpu else None, available)

    def open(
        self, number: int, shares: list[Share], threads: int | None, max_rows: int, pages: int, compile: bool
    ) -> str:
        if self.home.gpu:
            self.group.connect_gpus(self.home.gpu.place)
        self._shares[number] = share = shares[self.group.rank]
        self.backends[number] = open_backend(share.plan, self.home, self._team(threads), max_rows, pages, compile)
        return self.backends[number].name

    def open_sibling(
        self, number: int, parent: int, shares: list[Share], threads: int | None, max_rows: int, pages: int | None
    ) -> None:
        self._shares[number] = share = shares[self.group.rank]
        own, borrowed = share.plan, self.backends[parent].plan  # a copy's ops do not name what it is made from
        program = replace(own.program, shapes=borrowed.program.shapes | own.program.shapes)
        plan = replace(own, program=program, formats=borrowed.formats | own.formats)
        self.backends[number] = self.backends[parent].sibling(plan, self._team(threads), max_rows, pages)

    def write_weight(
        self, number: int, name: str, dtype: np.dtype, coded: str | None, pieces: Iterator[Any] | None = None
    ) -> None:
        """The rows come in `pieces` on rank 0, and from it on the others."""
        backend = self.backends[number]
        if shape := backend.plan.program.shapes.get(name):
            tensor: Tensor = _Arriving(shape, dtype, pieces or map(self.group.receive, itertools.repeat(0)))
            backend.write_weight(name, CodedTensor(coded, shape[1], (tensor,), lambda rows: rows) if coded else tensor)

    def copy_weight(self, number: int, name: str, original: str) -> None:
        backend = self.backends[number]
        for _ in backend.copy_weight(name, original) if name in backend.plan.program.shapes else ():
            pass

    def run(self, number: int, spans: Sequence[Span], hidden: bool) -> PassResult:
        share, tokens = self._shares[number], [token for span in spans for token in span.tokens]
        held = share.tokens  # the row for any other token is replaced by its owner's
        own = [span._replace(tokens=[t - held.start if t in held else 0 for t in span.tokens]) for span in spans]
        result = self.backends[number].run(own, hidden and bool(share.taps), partial(self.group.gather, tokens))
        if self.group.rank and result.hidden is not None:
            self.group.send(0, result.hidden)
        return result

    def drop(self, number: int) -> None:
        self.backends.pop(number, None)
        self._shares.pop(number, None)

    def _team(self, threads: int | None) -> Workers:
        return self._workers(threads or max(1, system.usable_cores() // self.group.neighbours))
