"""The state of recurrent layers: a snapshot of settled tokens, and a record of each token since.

A drafted token only adds a record. Taking it back drops the record, and keeping it replays the record in the next
pass, through the very same recurrence.
"""

from collections.abc import Sequence

from samebits.backends.interface import Recurrence
from samebits.numerics.order import PAGE
from samebits.state.pages import PagePool
from samebits.state.prefixes import PrefixIndex, SnapshotIndex
from samebits.state.sequence import SequenceState, Staged


class Recurrent:
    def __init__(self, snapshots: int, idle_snapshots: int, records: int) -> None:
        self.snapshots = PagePool(snapshots, idle_snapshots, SnapshotIndex())
        self.records = PagePool(records, 0, PrefixIndex())

    def start(self, state: SequenceState, snapshot: int, length: int, records: Sequence[int] = ()) -> None:
        state.snapshot, state.snapshot_length, state.records = snapshot, length, list(records)
        if snapshot >= 0:
            self.snapshots.hold(snapshot, state)
        for record in records:
            self.records.hold(record, state)

    def share(self, state: SequenceState, other: SequenceState, length: int) -> None:
        """Gives `state`, which holds nothing, the first `length` tokens of `other`."""
        if length:
            assert length >= other.snapshot_length, "a settled token cannot be taken back"
            self.start(state, other.snapshot, other.snapshot_length, other.records[: length - other.snapshot_length])

    def shorten(self, state: SequenceState, keep: int) -> None:
        assert not 0 < keep < state.snapshot_length, "a settled token cannot be taken back"
        while len(state.records) > max(0, keep - state.snapshot_length):
            self.records.drop(state.records.pop(), state)
        if not keep and state.snapshot >= 0:
            self.snapshots.drop(state.snapshot, state)
            state.snapshot, state.snapshot_length = -1, 0

    def has_room(self, state: SequenceState, unsettled: int) -> bool:
        return unsettled <= self.records.available and (self._owns(state) or self.snapshots.available > 0)

    def extend(self, staged: Staged, state: SequenceState, rows: int) -> Recurrence:
        snapshot, replay, end = state.snapshot, state.records, state.length + rows
        saved_after = max(0, min(staged.settled, end) - state.snapshot_length)
        if saved_after and not self._owns(state):
            if snapshot >= 0:
                staged.retire(self.snapshots, snapshot, state)
            state.snapshot = self.snapshots.take(state)
        for record in replay[:saved_after]:
            staged.retire(self.records, record, state)
        state.snapshot_length += saved_after
        records = [self.records.take(state) for _ in range(max(state.length, state.snapshot_length), end)]
        state.records = replay[saved_after:] + records
        return Recurrence(snapshot, replay, records, saved_after, state.snapshot)

    def checkpoint(self, staged: Staged) -> None:
        staged.pin(self.snapshots, staged.state.snapshot, staged.state)
        staged.checkpoints.append((staged.state.snapshot, staged.state.snapshot_length))

    def publish(self, snapshot: int, length: int, keys: list[bytes], tokens: Sequence[int]) -> None:
        if length:
            index = (length - 1) // PAGE
            self.snapshots.index.publish(snapshot, keys[index], tuple(tokens[index * PAGE : length]))

    def _owns(self, state: SequenceState) -> bool:
        """Whether its snapshot may be advanced in place."""
        snapshot, pool = state.snapshot, self.snapshots
        return snapshot >= 0 and len(pool.holders[snapshot]) == 1 and not pool.index.published(snapshot)
