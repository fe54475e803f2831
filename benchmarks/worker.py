"""Keeps an engine loaded in a process of its own, idle between its turns."""

import importlib
import multiprocessing
import re
import signal
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
from engines import Adapter, Job, Outcome, Reply, Request

SETTLE_LIMIT_SECONDS = 300


@dataclass(frozen=True, eq=False)
class Contender:
    """An engine with one choice of settings."""

    engine: str
    label: str
    settings: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.engine} ({self.label})"


def serve(contender: Contender, threads: int, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us by closing the pipe
    start = time.perf_counter()
    module = importlib.import_module(f"engines.{contender.engine.replace('.', '_')}")
    engine: Adapter = module.Engine(threads, **contender.settings)
    with closing(engine), suppress(EOFError, ConnectionError):
        pipe.send((engine.pid, time.perf_counter() - start))
        while True:
            pipe.send(answer(engine, pipe.recv()))


def answer(engine: Adapter, request: Request | Job) -> Reply | Outcome | None:
    if isinstance(request, Request):
        return engine.generate(request)
    start = time.perf_counter()
    tokens = engine.run(request)
    return None if tokens is None else Outcome(tokens, time.perf_counter() - start)


def peak_memory_bytes(pid: int) -> int:
    """Zero for a process that has just ended."""
    return sum(map(int, re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()))) * 1024


class Worker:
    def __init__(self, contender: Contender, threads: int) -> None:
        self.contender = contender
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(contender, threads, far_end))
        self.process.start()
        far_end.close()
        pid, self.load_seconds = self.receive()  # with the import
        self.model_process = psutil.Process(pid)

    def receive(self) -> Any:
        try:
            return self.pipe.recv()
        except EOFError:
            raise SystemExit(f"{self.contender} stopped; its error, if it gave one, is above") from None

    def ask(self, request: Request | Job) -> Any:
        self.pipe.send(request)
        reply = self.receive()
        self.settle()
        return reply

    def settle(self) -> None:
        """Waits out spinning threads and background work, which would slow the next engine's turn."""
        deadline = time.monotonic() + SETTLE_LIMIT_SECONDS
        while self.model_process.cpu_percent(interval=0.05) > 25:
            if time.monotonic() > deadline:
                raise SystemExit(f"{self.contender} stays busy between its turns")

    def memory_bytes(self) -> int:
        return self.model_process.memory_full_info().pss

    def close(self) -> None:
        self.pipe.close()
        self.process.join()
