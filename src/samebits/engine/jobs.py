"""Units of work. A job is tokens to feed, and what to do with the rows that it wants."""

import threading
from collections.abc import Callable, Sequence

from samebits.backends.interface import PassResult
from samebits.engine.rows import require_finite


class Job:
    """Only the engine's thread changes a job, except for the flags that say how much its caller still wants it."""

    wants_hidden = False
    always_reuses = False  # uses the prefix cache even where that is switched off
    skips_prefix_cache = False
    cache_scope = b""  # only jobs of one scope find each other's prefixes and predictions

    def __init__(self, tokens: Sequence[int], first_wanted: int) -> None:
        self.tokens = list(tokens)
        self.next_wanted = first_wanted  # the first position whose row is still needed
        self.cached_tokens: int | None = None
        self.cancelled = False
        self.paused = False
        self.error: BaseException | None = None
        self.done = threading.Event()
        self.on_progress: Callable[[], None] = lambda: None  # for a caller that cannot wait on a thread

    def take(self, result: PassResult, rows: range) -> bool:
        """Consumes the rows from position `next_wanted` on, and says whether the job is complete."""
        raise NotImplementedError

    def end(self, error: BaseException | None = None) -> None:
        self.error = error
        self.done.set()
        self.on_progress()


class ReadJob(Job):
    """Calls `read(result, row, position)` for each position from `first_wanted` on."""

    def __init__(
        self,
        tokens: Sequence[int],
        first_wanted: int,
        read: Callable[[PassResult, int, int], None],
        wants_hidden: bool = False,
        always_reuses: bool = False,
    ) -> None:
        super().__init__(tokens, first_wanted)
        self._read, self.wants_hidden, self.always_reuses = read, wants_hidden, always_reuses

    def take(self, result: PassResult, rows: range) -> bool:
        for row in rows:
            require_finite(result, row, self.next_wanted)
            self._read(result, row, self.next_wanted)
            self.next_wanted += 1
        return self.next_wanted == len(self.tokens)
