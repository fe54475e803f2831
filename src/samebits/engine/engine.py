"""The thread that owns a model's state. Callers only hand it jobs and wait, so they may be many and may be
interrupted at any moment."""

import atexit
import queue
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from samebits import system
from samebits.engine.jobs import Job
from samebits.engine.scheduler import Scheduler
from samebits.errors import SamebitsError
from samebits.native.float_mode import standard_floats

POLL_SECONDS = 0.1  # on Windows, Ctrl-C is noticed only between waits
_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class Engine:
    def __init__(self, make_scheduler: Callable[[], Scheduler], on_close: Callable[[], None]) -> None:
        self._make_scheduler, self._on_close = make_scheduler, on_close
        self._closed = False
        self.renew()
        _engines.add(self)

    def renew(self) -> None:
        """Starts afresh, as a forked child must: it has no threads, and its copy of the state may be half updated."""
        self.scheduler = self._make_scheduler()
        self._inbox: queue.SimpleQueue[Callable[[], Any]] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None

    def submit(self, jobs: Sequence[Job]) -> None:
        unfinished = [job for job in jobs if not job.done.is_set()]
        self._send(lambda: self.scheduler.waiting.extend(unfinished))

    def run(self, jobs: Sequence[Job]) -> None:
        """Returns when all have ended, well or not. Interrupting it cancels them."""
        self.require_waitable()
        try:
            self.submit(jobs)
            for job in jobs:
                while not job.done.wait(POLL_SECONDS):
                    pass
        except BaseException:
            self.cancel(jobs)
            raise

    def run_one(self, job: Job) -> None:
        self.run([job])
        if job.error:
            raise job.error

    def require_waitable(self) -> None:
        if self._thread is threading.current_thread():
            raise SamebitsError("a drafter cannot call the model that it drafts for")

    def cancel(self, jobs: Sequence[Job]) -> None:
        """Takes no lock, so a finaliser may call it."""
        for job in jobs:
            job.cancelled = True
        self._inbox.put(lambda: self.scheduler.drop_cancelled())

    def wake(self) -> None:
        self._inbox.put(lambda: None)

    def change_model(self, change: Callable[[], None]) -> None:
        """Runs `change` after all earlier jobs have ended and before any later one starts, and drops all state."""
        self.require_waitable()
        outcome: Future[None] = Future()

        def command() -> None:
            self.scheduler.draining = True
            while self._step():
                pass
            self.scheduler.draining = False
            try:
                change()
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)
            self.scheduler.forget()

        self._send(command)
        outcome.result()

    def close(self) -> None:
        thread = self.stop()
        if thread not in (None, threading.current_thread()):
            thread.join()

    def stop(self) -> Any:
        """Does not wait, since a finaliser may run on a thread that the engine waits for. Returns what to join."""
        with self._lock:
            was_closed, self._closed = self._closed, True
            thread = self._thread
        self.wake()
        if thread is None and not was_closed:
            self._on_close()
        return thread

    def _send(self, command: Callable[[], Any]) -> None:
        with self._lock:
            if self._closed:
                raise SamebitsError("the model is closed")
            self._inbox.put(command)
            if self._thread is None:
                self._thread = threading.Thread(target=self._loop, name="samebits-engine", daemon=True)
                self._thread.start()

    @standard_floats()
    def _loop(self) -> None:
        busy = False
        while not (self._closed and self._inbox.empty()):
            if not busy:
                self._inbox.get()()
            while not self._inbox.empty():
                self._inbox.get()()
            busy = self._step()
        self.scheduler.fail_all(SamebitsError("the model was closed"))
        self._on_close()

    def _step(self) -> bool:
        try:
            self.scheduler.review()
            if self._closed:
                return False
            if not self.scheduler.has_work:
                return not self.scheduler.draining and self.scheduler.use_idle_time()
            self.scheduler.step()
        except Exception as error:  # not one job's fault, so the state cannot be trusted
            self.scheduler.fail_all(error)
        return True


def _renew_engines() -> None:
    for engine in _engines:
        engine.renew()


@atexit.register
def _close_engines() -> None:
    """A pass must not outlive the memory that the interpreter frees as it exits."""
    for engine in list(_engines):
        engine.close()


system.after_fork(_renew_engines)
