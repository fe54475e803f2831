"""What sequences remember between passes. The rest of the engine knows only this interface, and nothing of pages.

A pass never changes what any other sequence relies on, and never settles a drafted token: its rows go to positions that
nobody relies on, to a copy of the page, or to records. So a rejected draft needs no undoing.
"""

from collections.abc import Sequence

from samebits.backends.interface import Recurrence, Span
from samebits.backends.layout import StateLayout, pages_for
from samebits.numerics.order import PAGE
from samebits.state.prefixes import Tokens, next_key
from samebits.state.recurrent import Recurrent
from samebits.state.sequence import SequenceState, Staged
from samebits.state.tables import Tables


def count_branches(parents: Sequence[int]) -> int:
    return sum(parent != row - 1 for row, parent in enumerate(parents))


class StateStore:
    def __init__(self, layout: StateLayout, pages: int, idle_pages: int) -> None:
        sizes, idle = layout.pools(pages), layout.pools(idle_pages, idle=True)
        kinds = zip(layout.windows, sizes.pages, idle.pages, strict=True)
        self._kinds = [Tables(index, *kind) for index, kind in enumerate(kinds)]
        self._recurrent = Recurrent(sizes.snapshots, idle.snapshots, sizes.records) if sizes.snapshots else None
        self.pools = [kind.pool for kind in self._kinds]
        self.pools += [self._recurrent.snapshots, self._recurrent.records] if self._recurrent else []
        self.capacity = min(kind.capacity for kind in self._kinds)  # the longest sequence, in tokens
        self.most_rows = min(kind.most_rows for kind in self._kinds)  # of one sequence in one pass

    def open(self, tokens: Sequence[int] = (), scope: bytes = b"") -> SequenceState:
        """A state for the longest prefix of `tokens` for which every kind of layer has published enough in `scope`."""
        state, matches = SequenceState(len(self._kinds)), []
        state.keys = [scope]
        pieces: list[Tokens] = []
        while state.shared_length == len(pieces) * PAGE:
            if pieces:
                state.keys.append(next_key(state.keys[-1], pieces[-1]))
            pieces.append(tuple(tokens[state.shared_length : state.shared_length + PAGE]))
            matches.append([kind.pool.index.best(state.keys[-1], pieces[-1]) for kind in self._kinds])
            state.shared_length += matches[-1][0][0]
        for last in reversed(range(len(pieces))):
            matched, snapshot = min(count for count, _ in matches[last]), -1
            if self._recurrent:
                matched, snapshot = self._recurrent.snapshots.index.best(state.keys[last], pieces[last][:matched])
            length = last * PAGE + matched
            firsts = [min(kind.first_needed(length), last) for kind in self._kinds]
            if matched and all(
                matches[at][k][0] == PAGE for k, first in enumerate(firsts) for at in range(first, last)
            ):
                state.length = length
                for k, (kind, first) in enumerate(zip(self._kinds, firsts, strict=True)):
                    kind.append(state, [-1] * first + [match[k][1] for match in matches[first : last + 1]])
                if self._recurrent:
                    self._recurrent.start(state, snapshot, length)
                break
        del state.keys[state.length // PAGE + 1 :]
        return state

    def fork(self, state: SequenceState, length: int) -> SequenceState:
        """A state for the first `length` tokens, which shares memory until either grows. Settled ones must be kept."""
        fork = SequenceState(len(self._kinds))
        fork.length, fork.keys = length, state.keys[: length // PAGE + 1]
        for kind, pages in zip(self._kinds, state.tables, strict=True):
            kind.append(fork, pages[: pages_for(length)])
        if self._recurrent:
            self._recurrent.share(fork, state, length)
        return fork

    def release(self, state: SequenceState, keep: int = 0) -> None:
        """Forgets all but the first `keep` tokens, which are none, or at least the settled ones."""
        for kind in self._kinds:
            kind.shorten(state, keep)
        if self._recurrent:
            self._recurrent.shorten(state, keep)
        state.length = keep
        del state.keys[keep // PAGE + 1 :]

    def has_room(
        self, state: SequenceState, rows: int, branches: int = 0, reserve: int = 0, unsettled: int = 0
    ) -> bool:
        """For `rows` more on the deepest path, this many branches off it, and a row for `reserve` other sequences."""
        paged = all(kind.has_room(state, rows, branches, reserve) for kind in self._kinds)
        return paged and (not self._recurrent or self._recurrent.has_room(state, unsettled))

    def has_room_in_time(self, state: SequenceState, rows: int) -> bool:
        """For `rows` more over several passes, as windows slide."""
        paged = all(kind.has_room(state, min(rows, kind.window or rows), 0, 0) for kind in self._kinds)
        return paged and self.has_room(state, 1)

    def stage(
        self,
        state: SequenceState,
        trunk: Sequence[int],
        wanted: int,
        branch_tokens: Sequence[int] = (),
        parents: Sequence[int] = (),
        settled: int | None = None,
        will_publish: bool = False,
    ) -> Staged:
        """Rows for `trunk`, then for a tree that grows from its end. A parent of -1 is the trunk's last row.

        The trunk's last `wanted` rows, and all rows of the tree, are wanted in that order. Tokens up to the length
        `settled`, by default the whole trunk, can never be taken back.
        """
        end = state.length + len(trunk)
        staged = Staged(state, end, end if settled is None else min(settled, end))
        state.prompt_length = state.prompt_length or (end if wanted else 0)
        tip, run = state, list(trunk)
        recurrent = self._recurrent if will_publish else None
        for stop in sorted({min(state.shared_length, end - wanted), end - wanted}):
            if recurrent and state.length < stop < end and recurrent.snapshots.available > 1:
                count = stop - state.length
                self._extend(staged, state, run[:count], 0)
                recurrent.checkpoint(staged)
                del run[:count]
        for row, (token, parent) in enumerate(zip(branch_tokens, parents, strict=True)):
            if parent != row - 1:
                self._extend(staged, tip, run, wanted)
                tip = self.fork(*(staged.ends[parent] if parent >= 0 else (state, end)))
                staged.forks.append(tip)
                run, wanted = [], 0
            run.append(token)
            wanted += 1
            staged.ends.append((tip, tip.length + len(run)))
        self._extend(staged, tip, run, wanted)
        if recurrent and not wanted:
            recurrent.checkpoint(staged)
        return staged

    def commit(self, staged: Staged, last_row: int = -1, tokens: Sequence[int] | None = None) -> None:
        """Keeps the trunk and the path to this row of the tree. Given the sequence's `tokens`, it publishes them."""
        state = staged.state
        tip, length = staged.ends[last_row] if last_row >= 0 else (state, staged.trunk_end)
        if tip is not state:
            self._take_over(state, tip, (staged.trunk_end - 1) // PAGE)
        self.release(state, length)
        for fork in staged.forks:
            self.release(fork)
        if tokens is not None:
            self.publish(state, tokens, with_snapshot=False)
            for checkpoint in staged.checkpoints:
                assert self._recurrent
                self._recurrent.publish(*checkpoint, state.keys, tokens)
        staged.unpin()
        for kind in self._kinds:
            kind.slide(state, length if staged.settled == staged.trunk_end else staged.settled)

    def publish(self, state: SequenceState, tokens: Sequence[int], with_snapshot: bool = True) -> None:
        """Lets later sequences reuse what `state` has committed, which is the start of `tokens`.

        A published snapshot cannot be advanced in place, so a sequence that goes on should seldom publish its own.
        """
        for index in range(len(state.keys) - 1, pages_for(state.length)):
            piece = tuple(tokens[index * PAGE : min((index + 1) * PAGE, state.length)])
            for kind in self._kinds:
                kind.publish(state, index, piece)
            if len(piece) == PAGE:
                state.keys.append(next_key(state.keys[index], piece))
        if self._recurrent and with_snapshot:
            self._recurrent.publish(state.snapshot, state.snapshot_length, state.keys, tokens)

    def _take_over(self, state: SequenceState, branch: SequenceState, common_pages: int) -> None:
        for kind, pages in zip(self._kinds, branch.tables, strict=True):
            kind.shorten(state, common_pages * PAGE)
            kind.append(state, pages[common_pages:])
        del state.keys[common_pages + 1 :]
        if self._recurrent:
            self._recurrent.shorten(state, 0)
            self._recurrent.share(state, branch, branch.length)

    def _extend(self, staged: Staged, state: SequenceState, tokens: list[int], wanted: int) -> None:
        tables = [kind.extend(staged, state, len(tokens)) for kind in self._kinds]
        recurrence = self._recurrent.extend(staged, state, len(tokens)) if self._recurrent else Recurrence()
        staged.spans.append(Span(tokens, state.length, tables, wanted, recurrence))
        state.length += len(tokens)
