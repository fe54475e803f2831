"""The processes that torchrun started, and all that passes between them."""

import contextlib
import datetime
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from samebits.errors import SamebitsError
from samebits.program import ops

_FOREVER = datetime.timedelta(days=3650)  # a server may be idle for any time; a rank that dies closes its sockets


@dataclass
class Traffic:
    """Of the gathers within passes, as one rank sees them. `seconds` includes waiting for slower ranks."""

    gathers: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    seconds: float = 0.0


class Group:
    """Messages go over gloo. Rows go over gloo too, or over NCCL if they are on a GPU."""

    def __init__(self) -> None:
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.local_rank = int(os.environ.get("LOCAL_RANK", self.rank))
        self.neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", self.size))  # on this machine, counting this one
        self.traffic = Traffic()
        self._nccl: Any = None
        if self.neighbours == self.size:  # gloo would listen on the address that the host's name has
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, "lo0" if sys.platform == "darwin" else "lo")
        with self._talking():
            if not dist.is_initialized():
                dist.init_process_group("gloo")
            self._messages, self._gloo = dist.new_group(None, _FOREVER, "gloo"), dist.new_group(backend="gloo")

    def take_gpu(self) -> bool:
        """Makes this rank's own GPU the current one. False if the machine has too few."""
        if not torch.cuda.is_available():
            return True  # `choose_home` has the words for that
        if self.neighbours <= torch.cuda.device_count():
            torch.cuda.set_device(self.local_rank)
        return self.neighbours <= torch.cuda.device_count()

    def connect_gpus(self, place: Any) -> None:
        if place.type == "cuda" and self._nccl is None:
            with self._talking():
                self._nccl = dist.new_group(backend="nccl")
                dist.barrier(self._nccl, device_ids=[place.index])  # NCCL's first call needs every rank

    def send(self, rank: int, message: Any) -> None:
        with self._talking(rank):
            dist.send_object_list([message], rank, self._messages)

    def receive(self, rank: int) -> Any:
        messages = [None]
        with self._talking(rank):
            dist.recv_object_list(messages, rank, self._messages)
        return messages[0]

    def gather(self, tokens: Sequence[int], op: ops.Gather, source: Any, target: Any) -> None:
        """Arrays or tensors, whose last axis is the columns."""
        started, (source, target) = time.perf_counter(), map(torch.as_tensor, (source, target))
        places: list[Any] = [(..., slice(share.start, share.stop)) for share in op.shares]
        if op.by_token:
            ids = np.asarray(tokens)
            places = [torch.as_tensor(np.flatnonzero((ids >= each.start) & (ids < each.stop))) for each in op.shares]
            source = source[places[self.rank]]
        peers = [rank for rank in range(self.size) if rank != self.rank]
        sent = {rank: source.contiguous() for rank in peers if rank in op.receivers and op.shares[self.rank]}
        received = {rank: target.new_empty(target[places[rank]].shape) for rank in peers if self.rank in op.receivers}
        group = self._nccl if target.is_cuda else self._gloo
        transfers = [
            dist.P2POp(action, rows, rank, group)
            for action, by_rank in ((dist.irecv, received), (dist.isend, sent))
            for rank, rows in by_rank.items()
            if rows.numel()
        ]
        with self._talking():
            for transfer in dist.batch_isend_irecv(transfers) if transfers else ():
                transfer.wait()
        if self.rank in op.receivers:
            for rank, rows in (received | ({self.rank: source} if op.shares[self.rank] else {})).items():
                target[places[rank]] = rows
        traffic = self.traffic
        traffic.gathers += bool(transfers)
        traffic.bytes_sent += sum(rows.nbytes for rows in sent.values())
        traffic.bytes_received += sum(rows.nbytes for rows in received.values())
        traffic.seconds += time.perf_counter() - started

    def close(self) -> None:
        if dist.is_initialized():
            dist.destroy_process_group()

    @contextlib.contextmanager
    def _talking(self, rank: int | None = None) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            other = "another rank" if rank is None else f"rank {rank}"
            raise SamebitsError(f"rank {self.rank} lost {other}, which has died or cannot be reached") from error
