"""The long-lived threads that run passes beside the calling one."""

import os
import threading

from samebits import system
from samebits.backends.cpu.interpreter import SLOTS, SPACING, Team, define_interpreter
from samebits.native.float_mode import standard_floats
from samebits.native.isa import available_isas
from samebits.native.library import load_library

SCRATCH_BYTES = 1 << 20


class Workers:
    """Only one thread may call `run` at a time. Backends that take turns, as a model and its drafter do, share one."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._scratch = system.allocate(threads * SCRATCH_BYTES)
        self._scratch_address = self._scratch.ctypes.data
        self._helpers: list[tuple[threading.Thread, threading.Event]] = []
        self._process = 0  # the one that the helpers live in; a forked child starts its own

    def run(self, stages: int, count: int, this_pass: int) -> None:
        if self._process != os.getpid():
            self._start()
        for _, wake in self._helpers:
            if not wake.is_set():
                wake.set()
        self._run_stages(self._shared_address, stages, count, this_pass, self._scratch_address)

    def close(self) -> None:
        helpers = self._helpers if self._process == os.getpid() else []
        self._helpers, self._process = [], 0
        for thread, wake in helpers:
            wake.set()
            thread.join()

    def _start(self) -> None:
        """Not before the first pass, which never comes for a model on a GPU."""
        library = load_library(define_interpreter, available_isas()[0])
        self._run_stages, self._serve = library.function("run_stages", 5), library.function("serve", 3)
        self._process = os.getpid()
        self._shared = system.allocate(SLOTS + self.threads * SPACING)
        self._shared_address = self._shared.ctypes.data
        team = Team.from_address(self._shared_address)
        team.threads, team.give_way = self.threads, system.yield_address()
        self._helpers = []
        for index in range(1, self.threads):
            wake = threading.Event()
            thread = threading.Thread(target=self._help, args=(index, wake), name="samebits-worker", daemon=True)
            self._helpers.append((thread, wake))
            thread.start()

    @standard_floats()
    def _help(self, index: int, wake: threading.Event) -> None:
        while True:
            wake.wait()
            wake.clear()
            if not self._helpers:
                return
            self._serve(self._shared_address, index, self._scratch_address + index * SCRATCH_BYTES)
