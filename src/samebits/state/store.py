"""What sequences remember between passes. The rest of the engine knows only this interface, and nothing of pages.

A pass never changes what any sequence has committed: its rows go to positions that nobody relies on, or to a copy of
the page. So a rejected draft needs no undoing. A new kind of memory, such as a window or a recurrent state, is added
here, behind `open`, `fork`, `stage`, `commit` and `release`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from samebits.backends.interface import Span
from samebits.numerics.order import PAGE
from samebits.state.pages import PagePool
from samebits.state.prefixes import next_key

SPARE_PAGES = 1  # lets a sequence that fills the pool copy a page that it shares with the prefix cache


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


def count_branches(parents: Sequence[int]) -> int:
    return sum(parent != row - 1 for row, parent in enumerate(parents))


class SequenceState:
    __slots__ = ("keys", "length", "pages")

    def __init__(self) -> None:
        self.length = 0
        self.pages: list[int] = []
        self.keys = [b""]  # the prefix key of each page, as far as they are published


@dataclass
class Staged:
    """Rows on their way through a pass."""

    state: SequenceState
    spans: list[Span] = field(default_factory=list)
    ends: list[tuple[SequenceState, int]] = field(default_factory=list)  # each branch row's state and length
    forks: list[SequenceState] = field(default_factory=list)
    trunk_end: int = 0


class StateStore:
    def __init__(self, pages: int, idle_allowance: int) -> None:
        self.pool = PagePool(pages, idle_allowance)
        self.capacity = (pages - SPARE_PAGES) * PAGE  # the longest sequence, in tokens

    def open(self, tokens: Sequence[int] = ()) -> SequenceState:
        """A state for the longest prefix of `tokens` that has been published."""
        state = SequenceState()
        while True:
            piece = tuple(tokens[state.length : state.length + PAGE])
            matched, page = self.pool.index.best(state.keys[-1], piece)
            if matched:
                self.pool.hold(page, state)
                state.pages.append(page)
                state.length += matched
            if matched < PAGE:
                return state
            state.keys.append(next_key(state.keys[-1], piece))

    def fork(self, state: SequenceState, length: int) -> SequenceState:
        """A state for the first `length` tokens, which shares memory until either grows."""
        fork = SequenceState()
        fork.length, fork.pages = length, state.pages[: pages_for(length)]
        fork.keys = state.keys[: length // PAGE + 1]
        for page in fork.pages:
            self.pool.hold(page, fork)
        return fork

    def release(self, state: SequenceState, keep: int = 0) -> None:
        """Forgets all but the first `keep` tokens."""
        while len(state.pages) > pages_for(keep):
            self.pool.drop(state.pages.pop(), state)  # last page first, so that prefixes outlive their tails
        state.length = keep
        del state.keys[keep // PAGE + 1 :]

    def has_room(self, state: SequenceState, rows: int, branches: int = 0, reserve: int = 0) -> bool:
        """For `rows` more on the deepest path, this many branches off it, and a row for `reserve` other sequences."""
        grown = pages_for(state.length + rows) - len(state.pages)
        return grown + self._must_copy(state) + branches * (grown + 1) + reserve <= self.pool.available

    def stage(
        self,
        state: SequenceState,
        trunk: Sequence[int],
        wanted: int,
        branch_tokens: Sequence[int] = (),
        parents: Sequence[int] = (),
    ) -> Staged:
        """Rows for `trunk`, then for a tree that grows from its end. A parent of -1 is the trunk's last row.

        The trunk's last `wanted` rows, and all rows of the tree, are wanted in that order.
        """
        staged = Staged(state, trunk_end=state.length + len(trunk))
        tip, run = state, list(trunk)
        for row, (token, parent) in enumerate(zip(branch_tokens, parents, strict=True)):
            if parent != row - 1:
                self._extend(staged, tip, run, wanted)
                tip = self.fork(*(staged.ends[parent] if parent >= 0 else (state, staged.trunk_end)))
                staged.forks.append(tip)
                run, wanted = [], 0
            run.append(token)
            wanted += 1
            staged.ends.append((tip, tip.length + len(run)))
        self._extend(staged, tip, run, wanted)
        return staged

    def commit(self, staged: Staged, last_row: int = -1) -> None:
        """Keeps the trunk and the path to this row of the tree."""
        state = staged.state
        tip, length = staged.ends[last_row] if last_row >= 0 else (state, staged.trunk_end)
        if tip is not state:
            shared = (staged.trunk_end - 1) // PAGE
            self.release(state, shared * PAGE)
            for page in tip.pages[shared:]:
                self.pool.hold(page, state)
                state.pages.append(page)
        self.release(state, length)
        for fork in staged.forks:
            self.release(fork)

    def publish(self, state: SequenceState, tokens: Sequence[int]) -> None:
        """Lets later sequences reuse what `state` has committed, which is the start of `tokens`."""
        self.pool.idle_allowance = max(self.pool.idle_allowance, 2 * len(state.pages))
        for index in range(len(state.keys) - 1, len(state.pages)):
            piece = tuple(tokens[index * PAGE : min((index + 1) * PAGE, state.length)])
            self.pool.index.publish(state.pages[index], state.keys[index], piece)
            if len(piece) == PAGE:
                state.keys.append(next_key(state.keys[index], piece))

    def _must_copy(self, state: SequenceState) -> bool:
        """Whether anyone relies on the positions that follow this state's in its last page."""
        if state.length % PAGE == 0:
            return False
        page = state.pages[-1]
        ahead = any(holder.length > state.length for holder in self.pool.holders[page])
        return ahead or self.pool.index.published(page) > state.length % PAGE

    def _extend(self, staged: Staged, state: SequenceState, tokens: list[int], wanted: int) -> None:
        copy_from = -1
        if self._must_copy(state):
            staged.forks.append(self.fork(state, state.length))  # holds the original until the pass has copied it
            copy_from = state.pages.pop()
            self.pool.drop(copy_from, state)
        position, state.length = state.length, state.length + len(tokens)
        while len(state.pages) < pages_for(state.length):
            state.pages.append(self.pool.take(state))
        staged.spans.append(Span(tokens, position, state.pages, copy_from, wanted))
