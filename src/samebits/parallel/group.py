"""The processes that torchrun started, and all that passes between them."""

import contextlib
import datetime
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from samebits.errors import SamebitsError
from samebits.parallel import messages
from samebits.program import ops

_FOREVER = datetime.timedelta(days=3650)  # a server may be idle for any time; a rank that dies closes its sockets
_WATCH_SECONDS, _UNUSED_TAG = 2.0, 1


@dataclass
class Traffic:
    """Of the gathers within passes, as one rank sees them. `seconds` includes waiting for slower ranks."""

    gathers: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    seconds: float = 0.0


@contextlib.contextmanager
def _starting_meek_threads() -> Iterator[None]:
    """gloo's thread spins while a sender has its lock, so it must not take the sender's core when it wakes."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            with contextlib.suppress(OSError):  # some sandboxes have one policy
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


class Group:
    """Messages go over gloo. Rows go over gloo too, or over NCCL if they are on a GPU."""

    def __init__(self) -> None:
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.local_rank = int(os.environ.get("LOCAL_RANK", self.rank))
        self.neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", self.size))  # on this machine, counting this one
        self.traffic = Traffic()
        self._nccl: Any = None
        self._transfer: object = None  # stands for the one that is under way
        if self.neighbours == self.size:  # gloo would listen on the address that the host's name has
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, "lo0" if sys.platform == "darwin" else "lo")
        with self._talking(watched=False), _starting_meek_threads():
            if not dist.is_initialized():
                dist.init_process_group("gloo")
            self._messages, self._gloo = dist.new_group(None, _FOREVER, "gloo"), dist.new_group(backend="gloo")
        threading.Thread(target=self._watch, name="samebits-watch", daemon=True).start()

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
        data = messages.encode(message)
        with self._talking(rank):
            dist.send(torch.tensor([len(data)], device="cpu"), rank, self._messages)
            dist.send(torch.frombuffer(data, dtype=torch.uint8), rank, self._messages)

    def receive(self, rank: int) -> Any:
        with self._talking(rank, watched=False):
            dist.recv(size := torch.tensor([0], device="cpu"), rank, self._messages)
        with self._talking(rank):
            dist.recv(torch.frombuffer(data := bytearray(int(size)), dtype=torch.uint8), rank, self._messages)
        return messages.decode(data)

    def gather(self, tokens: Sequence[int], op: ops.Gather, source: Any, target: Any) -> None:
        """Arrays or tensors, whose last axis is the columns."""
        started, places = time.perf_counter(), list[Any]((..., slice(each.start, each.stop)) for each in op.shares)
        if op.by_token:
            places = [[row for row, token in enumerate(tokens) if token in share] for share in op.shares]
            source = source[places[self.rank]]
        gives, takes = bool(op.shares[self.rank]) and len(source) > 0, self.rank in op.receivers
        receivers = [rank for rank in op.receivers if rank != self.rank and gives]
        senders = [rank for rank, share in enumerate(op.shares) if rank != self.rank and share and takes]
        wanted = {rank: rows for rank in senders if len(rows := target[places[rank]])}
        transfer = self._transfer_arrays if isinstance(target, np.ndarray) else self._transfer_tensors
        with self._talking():
            received = transfer(source, receivers, wanted) if receivers or wanted else {}
        for rank, rows in (received | ({self.rank: source} if gives and takes else {})).items():
            target[places[rank]] = rows
        self.traffic.gathers += bool(receivers or received)
        self.traffic.bytes_sent += source.nbytes * len(receivers)
        self.traffic.bytes_received += sum(rows.nbytes for rows in received.values())
        self.traffic.seconds += time.perf_counter() - started

    def _transfer_tensors(self, source: Any, receivers: list[int], wanted: dict[int, Any]) -> dict[int, Any]:
        """`wanted` has the shape of what each sender gives. NCCL must be given all the transfers at once."""
        group, sent = self._nccl if source.is_cuda else self._gloo, source.contiguous()
        received = {rank: like.new_empty(like.shape) for rank, like in wanted.items()}
        transfers = [dist.P2POp(dist.irecv, rows, rank, group) for rank, rows in received.items()]
        transfers += [dist.P2POp(dist.isend, sent, rank, group) for rank in receivers]
        for transfer in dist.batch_isend_irecv(transfers):
            transfer.wait()
        return received

    def _transfer_arrays(self, source: Any, receivers: list[int], wanted: dict[int, Any]) -> dict[int, Any]:
        """The same, without PyTorch's indexing and checks, which would take longer than the transfer."""
        sent = [torch.from_numpy(np.ascontiguousarray(source))]
        received = {rank: np.empty(like.shape, np.float32) for rank, like in wanted.items()}
        transfers = [self._gloo.recv([torch.from_numpy(rows)], rank, 0) for rank, rows in received.items()]
        for transfer in transfers + [self._gloo.send(sent, rank, 0) for rank in receivers]:
            transfer.wait()
        return received

    def close(self) -> None:
        if dist.is_initialized():
            dist.destroy_process_group()

    def _watch(self) -> None:
        """A transfer that meets a rank just as it dies never returns, and nothing can interrupt it."""
        while True:
            transfer = self._transfer
            time.sleep(_WATCH_SECONDS)
            if transfer is None or transfer is not self._transfer:
                continue
            for rank in set(range(self.size)) - {self.rank}:
                try:
                    self._messages.recv(
                        [torch.zeros(1, device="cpu")], rank, _UNUSED_TAG
                    )  # fails at once if it is gone
                except RuntimeError:
                    print(f"error: {self._lost(rank)}", file=sys.stderr, flush=True)
                    os._exit(1)

    def _lost(self, rank: int | None) -> SamebitsError:
        other = "another rank" if rank is None else f"rank {rank}"
        return SamebitsError(f"rank {self.rank} lost {other}, which has died or cannot be reached")

    @contextlib.contextmanager
    def _talking(self, rank: int | None = None, watched: bool = True) -> Iterator[None]:
        self._transfer = object() if watched else None
        try:
            yield
        except RuntimeError as error:
            raise self._lost(rank) from error
        finally:
            self._transfer = None
