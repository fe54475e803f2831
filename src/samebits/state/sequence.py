"""What one sequence holds, and its rows on their way through a pass."""

from dataclasses import dataclass, field

from samebits.backends.interface import Span
from samebits.state.pages import Holder, PagePool


class SequenceState:
    def __init__(self, kinds: int) -> None:
        self.length = 0
        self.keys = [b""]  # the prefix key of each page, as far as they are published
        self.tables: list[list[int]] = [[] for _ in range(kinds)]
        self.starts = [0] * kinds  # the first page of each table that has not slid out of its window
        self.snapshot, self.snapshot_length = -1, 0
        self.records: list[int] = []  # of the tokens since the snapshot
        # Windows and recurrences cannot keep every prefix, so they keep those likeliest to come again.
        self.shared_length = 0  # that an earlier text had too
        self.prompt_length = 0  # known once a row is wanted


@dataclass(eq=False)
class _Pin:
    pool: PagePool
    unit: int
    length: int


@dataclass
class Staged:
    state: SequenceState
    trunk_end: int
    settled: int  # no token before this length will be taken back
    spans: list[Span] = field(default_factory=list)
    ends: list[tuple[SequenceState, int]] = field(default_factory=list)  # each branch row's state and length
    forks: list[SequenceState] = field(default_factory=list)
    checkpoints: list[tuple[int, int]] = field(default_factory=list)  # snapshots to publish, with their lengths
    _pins: list[_Pin] = field(default_factory=list)

    def pin(self, pool: PagePool, unit: int, holder: Holder) -> None:
        """Keeps what the pass will read from being handed out, or written, before the commit."""
        self._pins.append(_Pin(pool, unit, holder.length))
        pool.hold(unit, self._pins[-1])

    def retire(self, pool: PagePool, unit: int, holder: Holder) -> None:
        self.pin(pool, unit, holder)
        pool.drop(unit, holder)

    def unpin(self) -> None:
        for pin in self._pins:
            pin.pool.drop(pin.unit, pin)
