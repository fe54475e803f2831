"""Chooses the rows of each pass. No choice made here can change a result, only when it arrives."""

import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from samebits.backends.interface import Backend, PassResult
from samebits.drafting.draft import Draft
from samebits.drafting.speculation import DEEPEST, MOST_ROWS, Proposal, Speculation
from samebits.engine.generation import GenerationJob
from samebits.engine.jobs import Job
from samebits.errors import MemoryLimitError, SamebitsError
from samebits.state import SequenceState, Staged, StateStore, count_branches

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
        return max(self.chunk_size, MOST_ROWS) + self.max_batch


@dataclass
class _Entry:
    job: Job
    staged: Staged
    wanted: int
    proposal: Proposal | None = None


class Scheduler:
    def __init__(self, backend: Backend, limits: Limits, speculate: Callable[[StateStore], Speculation | None]) -> None:
        self._backend, self.limits, self._speculate = backend, limits, speculate
        self.waiting: deque[Job] = deque()
        self._running: dict[Job, SequenceState] = {}  # oldest first
        self._paused: list[Job] = []
        self.draining = False  # runs paused jobs too
        self.drafting = True  # a benchmark switches it off, to time plain passes of the same model
        self.forget()

    @property
    def has_work(self) -> bool:
        return bool(self._running or self.waiting)

    def forget(self) -> None:
        """Drops all state. Running jobs would start again from their tokens."""
        self.waiting.extendleft(reversed(self._running))
        self._running = {}
        self.store = StateStore(self._backend.plan.layout, self.limits.pages, self.limits.idle_pages)
        self.speculation = self._speculate(self.store)

    def fail_all(self, error: BaseException) -> None:
        self.forget()
        for job in (*self.waiting, *self._paused):
            job.end(error)
        self.waiting, self._paused = deque(), []

    def review(self) -> None:
        """Acts on what callers have cancelled, paused or resumed."""
        for job in [job for job in self._running if job.cancelled or self._holds(job)]:
            self._let_go(job)
            self._paused.append(job)
        if self._paused:
            self.waiting.extendleft(job for job in reversed(self._paused) if not self._holds(job))
            self._paused = [job for job in self._paused if self._holds(job)]
        while self.waiting and self.waiting[0].cancelled:
            self.waiting.popleft().end()

    def drop_cancelled(self) -> None:
        """From anywhere in the queue, which may not move for a long time."""
        for _ in range(len(self.waiting)):
            job = self.waiting.popleft()
            if job.cancelled:
                job.end()
            else:
                self.waiting.append(job)

    def use_idle_time(self) -> bool:
        """Does a little work that no job waits for, and says whether there is more."""
        return self.speculation is not None and self.speculation.use_idle_time()

    def step(self) -> None:
        proposals = self._propose()
        started = time.perf_counter()
        entries = self._schedule(proposals)
        if not entries:
            return
        spans = [span for entry in entries for span in entry.staged.spans]
        result = self._backend.run(spans, hidden=any(entry.wanted and entry.job.wants_hidden for entry in entries))
        lengths, row = [len(entry.job.tokens) for entry in entries], 0
        ended: dict[Job, SamebitsError | None] = {}
        for entry in entries:
            try:
                if self._take(entry, result, range(row, row + entry.wanted)):
                    ended[entry.job] = None
            except SamebitsError as error:
                ended[entry.job] = error
            row += entry.wanted
        if proposals:
            self._learn(entries, lengths, time.perf_counter() - started)
        for job, outcome in ended.items():
            self._finish(job, outcome)
        for entry in entries:
            if isinstance(entry.job, GenerationJob) and entry.job.pieces is not None and entry.wanted:
                entry.job.on_progress()

    def _take(self, entry: _Entry, result: PassResult, rows: range) -> bool:
        """Hands a job its rows and commits those that it keeps. Says whether the job is complete."""
        job, state, last_row = entry.job, entry.staged.state, -1
        try:
            if entry.proposal and isinstance(job, GenerationJob):
                last_row = job.verify(result, rows, entry.proposal)
                return bool(job.finish_reason)
            return bool(rows) and job.take(result, rows)
        finally:
            self.store.commit(entry.staged, last_row, job.tokens if self._reuses(job) else None)
            if not self.limits.cache and state.length == len(job.tokens) - 1 and rows:
                self.store.release(state)

    def _propose(self) -> dict[Hashable, Proposal]:
        """Only for passes that read no prompt: those are bound by arithmetic, and have no rows to spare."""
        batch, program = len(self._running), self._backend.plan.program
        if not (self.speculation and self.drafting) or (self.waiting and batch < self.limits.max_batch):
            return {}
        replies = [job for job in self._running if isinstance(job, GenerationJob) and job.passes and self._decodes(job)]
        if not replies or len(replies) < batch or self.speculation.rests(batch):
            return {}
        drafts: dict[Hashable, Draft] = {}
        for job in replies:
            remaining = min(job.longest - 1, self.store.capacity) - len(job.tokens)
            limit = max(0, min(remaining, self.speculation.economy.fixed_tokens or DEEPEST))
            draft = Draft(job.tokens, limit, program.vocabulary, job.sampler, self._running[job], job.last_draft)
            draft.remaining, job.last_draft, drafts[job] = remaining, draft, draft
            draft.cache_scope = job.cache_scope
            if job.sampler.constraint:
                draft.extend(job.sampler.constraint.forced(), proposer="grammar")
        return self.speculation.propose(drafts, batch, max(0, self._backend.plan.max_wanted - batch))

    def _learn(self, entries: list[_Entry], lengths: list[int], seconds: float) -> None:
        assert self.speculation
        tokens = 0
        for entry, length in zip(entries, lengths, strict=True):
            if entry.proposal and isinstance(job := entry.job, GenerationJob):
                self.speculation.learn(entry.proposal.draft, job.tokens[length:])
                job.tally.draft_seconds += self.speculation.seconds
                job.tally.verify_seconds += seconds
                tokens += len(job.tokens) - length
        if tokens:
            rows = sum(entry.wanted for entry in entries)
            self.speculation.economy.observe(len(entries), rows, tokens, self.speculation.seconds, seconds)

    def _decodes(self, job: Job) -> bool:
        return len(job.tokens) - self._running[job].length == 1

    def _holds(self, job: Job) -> bool:
        return job.paused and not job.cancelled and not self.draining

    def _reuses(self, job: Job) -> bool:
        return self.limits.cache and (self.limits.prefix_cache or job.always_reuses) and not job.skips_prefix_cache

    def _let_go(self, job: Job) -> None:
        state = self._running.pop(job)
        if self._reuses(job):
            self.store.publish(state, job.tokens)
        self.store.release(state)

    def _finish(self, job: Job, error: BaseException | None) -> None:
        self._let_go(job)
        job.end(error)

    def _schedule(self, proposals: dict[Hashable, Proposal]) -> list[_Entry]:
        """Every running job, oldest first, then as many waiting ones as the pass has room for."""
        entries: list[_Entry] = []
        prompt_rows, wanted_rows = self.limits.chunk_size, self._backend.plan.max_wanted
        in_line, may_admit = deque(self._running), True
        while wanted_rows and (in_line or (prompt_rows and may_admit and self._admit(in_line, entries))):
            job = in_line.popleft()
            state = self._running[job]
            decoding = self._decodes(job)
            most_rows = 1 if decoding else min(prompt_rows, self.store.most_rows)
            stop = min(len(job.tokens), state.length + most_rows, job.next_wanted + wanted_rows)
            queued = len(self.waiting)
            fits = stop > state.length and self._make_room(job, stop - state.length, in_line)
            # Whoever is pre-empted waits for the next pass, and does not come straight back.
            may_admit = may_admit and len(self.waiting) == queued
            if fits:
                wanted = max(0, stop - max(job.next_wanted, state.length))
                prompt_rows -= 0 if decoding else stop - state.length
                entry = self._stage(job, job.tokens[state.length : stop], wanted, proposals.get(job), len(in_line))
                wanted_rows -= entry.wanted
                entries.append(entry)
        return entries

    def _stage(self, job: Job, tokens: list[int], wanted: int, proposal: Proposal | None, others: int) -> _Entry:
        """A draft never takes memory that another job needs."""
        state = self._running[job]
        if proposal is None:
            return _Entry(job, self.store.stage(state, tokens, wanted, will_publish=self._reuses(job)), wanted)
        depth, parents = max((node.depth for node in proposal.nodes), default=0), proposal.parents
        if not self.store.has_room(state, 1 + depth, count_branches(parents), others, len(parents)):
            proposal, parents = Proposal(proposal.draft, []), []
        staged = self.store.stage(state, tokens, wanted, proposal.tokens, parents)
        return _Entry(job, staged, wanted + len(parents), proposal)

    def _admit(self, in_line: deque[Job], entries: list[_Entry]) -> bool:
        if not self.waiting or len(self._running) >= self.limits.max_batch or self.waiting[0].cancelled:
            return False
        job = self.waiting[0]
        state = self.store.open(job.tokens[: job.next_wanted] if self._reuses(job) else (), job.cache_scope)
        crowded = not self.store.has_room_in_time(state, len(job.tokens) - state.length)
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
        in_scope = (entry for entry in entries if entry.job.cache_scope == job.cache_scope and self._reuses(entry.job))
        ahead = (entry.job.tokens for entry in in_scope if entry.staged.spans[0].position < stop)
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
            self._let_go(victim)
            self.waiting.appendleft(victim)
            if victim is job:
                return False
        return True

    def _too_long(self, job: Job) -> MemoryLimitError:
        layout = self._backend.plan.layout
        needed = layout.bytes_for(layout.pages_for_text(len(job.tokens)))
        return MemoryLimitError(
            f"a text of {len(job.tokens):,} tokens needs {needed:,} bytes for keys and values, "
            f"but cache_memory holds {self.store.capacity:,} tokens"
        )
