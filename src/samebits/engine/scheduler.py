"""Chooses the rows of each pass. No choice made here can change a result, only when it arrives."""

from collections import deque
from dataclasses import dataclass

from samebits.backends.interface import Backend
from samebits.engine.jobs import Job
from samebits.errors import MemoryLimitError, SamebitsError
from samebits.state import SequenceState, Staged, StateStore, pages_for

_WORTH_WAITING_FOR = 16  # prompt tokens that a running job is about to compute for a waiting one


@dataclass(frozen=True)
class Limits:
    chunk_size: int  # prompt rows in a pass
    max_batch: int
    pages: int
    idle_pages: int  # kept for their prefixes before new memory is touched
    cache: bool = True
    prefix_cache: bool = True

    @property
    def max_rows(self) -> int:
        return self.chunk_size + self.max_batch


@dataclass
class _Entry:
    job: Job
    staged: Staged
    wanted: int


class Scheduler:
    def __init__(self, backend: Backend, limits: Limits) -> None:
        self._backend, self._limits = backend, limits
        self.waiting: deque[Job] = deque()
        self._running: dict[Job, SequenceState] = {}  # oldest first
        self._paused: list[Job] = []
        self.draining = False  # runs paused jobs too
        self.forget()

    @property
    def has_work(self) -> bool:
        return bool(self._running or self.waiting)

    def forget(self) -> None:
        """Drops all state. Running jobs would start again from their tokens."""
        self.waiting.extendleft(reversed(self._running))
        self._running = {}
        self.store = StateStore(self._limits.pages, self._limits.idle_pages)

    def fail_all(self, error: BaseException) -> None:
        self.forget()
        for job in (*self.waiting, *self._paused):
            job.end(error)
        self.waiting, self._paused = deque(), []

    def review(self) -> None:
        """Acts on what callers have cancelled, paused or resumed."""
        for job in [job for job in self._running if job.cancelled or self._holds(job)]:
            self.store.release(self._running.pop(job))
            self._paused.append(job)
        if self._paused:
            self.waiting.extendleft(job for job in reversed(self._paused) if not self._holds(job))
            self._paused = [job for job in self._paused if self._holds(job)]
        while self.waiting and self.waiting[0].cancelled:
            self.waiting.popleft().end()

    def step(self) -> None:
        entries = self._schedule()
        if not entries:
            return
        spans = [span for entry in entries for span in entry.staged.spans]
        result = self._backend.run(spans, hidden=any(entry.wanted and entry.job.wants_hidden for entry in entries))
        row = 0
        for entry in entries:
            job, error = entry.job, None
            try:
                complete = entry.wanted > 0 and job.take(result, range(row, row + entry.wanted))
            except SamebitsError as raised:
                complete, error = True, raised
            row += entry.wanted
            self.store.commit(entry.staged)
            if self._reuses(job):
                self.store.publish(entry.staged.state, job.tokens)
            if complete:
                self._finish(job, error)
            elif not self._limits.cache and entry.staged.state.length == len(job.tokens) - 1 and entry.wanted:
                self.store.release(entry.staged.state)

    def _holds(self, job: Job) -> bool:
        return job.paused and not job.cancelled and not self.draining

    def _reuses(self, job: Job) -> bool:
        return self._limits.cache and (self._limits.prefix_cache or job.always_reuses)

    def _finish(self, job: Job, error: BaseException | None) -> None:
        self.store.release(self._running.pop(job))
        job.end(error)

    def _schedule(self) -> list[_Entry]:
        """Every running job, oldest first, then as many waiting ones as the pass has room for."""
        entries: list[_Entry] = []
        prompt_rows, wanted_rows = self._limits.chunk_size, self._backend.plan.max_wanted
        in_line = deque(self._running)
        while wanted_rows and (in_line or (prompt_rows and self._admit(in_line, entries))):
            job = in_line.popleft()
            state = self._running[job]
            decoding = len(job.tokens) - state.length == 1
            stop = min(len(job.tokens), state.length + (1 if decoding else prompt_rows), job.next_wanted + wanted_rows)
            if stop > state.length and self._make_room(job, stop - state.length, in_line):
                wanted = max(0, stop - max(job.next_wanted, state.length))
                prompt_rows -= 0 if decoding else stop - state.length
                wanted_rows -= wanted
                entries.append(_Entry(job, self.store.stage(state, job.tokens[state.length : stop], wanted), wanted))
        return entries

    def _admit(self, in_line: deque[Job], entries: list[_Entry]) -> bool:
        if not self.waiting or len(self._running) >= self._limits.max_batch or self.waiting[0].cancelled:
            return False
        job = self.waiting[0]
        state = self.store.open(job.tokens[: job.next_wanted] if self._reuses(job) else ())
        crowded = not self.store.has_room(state, len(job.tokens) - state.length)
        if self._running and (crowded or self._is_about_to_be_cached(job, state.length, entries)):
            self.store.release(state)
            return False
        if job.cached_tokens is None:
            job.cached_tokens = state.length
        self._running[job] = state
        in_line.append(self.waiting.popleft())
        return True

    def _is_about_to_be_cached(self, job: Job, cached: int, entries: list[_Entry]) -> bool:
        stop = cached + _WORTH_WAITING_FOR
        if not self._reuses(job) or stop > job.next_wanted:
            return False
        ahead = (entry.job.tokens for entry in entries if entry.staged.spans[0].position < stop)
        return any(
            tokens[cached:stop] == job.tokens[cached:stop] and tokens[:cached] == job.tokens[:cached]
            for tokens in ahead
        )

    def _make_room(self, job: Job, rows: int, younger: deque[Job]) -> bool:
        """Pre-empts the youngest jobs, this one last. They recompute what the prefix cache has lost by then."""
        if len(job.tokens) > self.store.capacity:
            self._finish(job, self._too_long(job))
            return False
        while not self.store.has_room(self._running[job], rows):
            victim = younger.pop() if younger else job
            self.store.release(self._running.pop(victim))
            self.waiting.appendleft(victim)
            if victim is job:
                return False
        return True

    def _too_long(self, job: Job) -> MemoryLimitError:
        needed = (pages_for(len(job.tokens)) + 1) * self._backend.plan.page_bytes
        return MemoryLimitError(
            f"a text of {len(job.tokens):,} tokens needs {needed:,} bytes for keys and values, "
            f"but cache_memory holds {self.store.capacity:,} tokens"
        )
