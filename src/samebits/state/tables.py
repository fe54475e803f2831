"""The pages of keys and values of the layers that share one window."""

from samebits.backends.interface import PageTable
from samebits.backends.layout import SPARE_PAGES, pages_for, sliding_pages
from samebits.numerics.order import PAGE
from samebits.state.pages import PagePool
from samebits.state.prefixes import PrefixIndex, Tokens
from samebits.state.sequence import SequenceState, Staged

UNLIMITED = 1 << 62


class Tables:
    def __init__(self, kind: int, window: int, count: int, idle_allowance: int) -> None:
        self._kind, self.window = kind, window
        self.pool = PagePool(count, idle_allowance, PrefixIndex())
        slides = window and count > sliding_pages(window)
        self.capacity = UNLIMITED if slides else (count - SPARE_PAGES) * PAGE
        self.most_rows = (count - sliding_pages(window)) * PAGE if slides else UNLIMITED

    def first_needed(self, length: int) -> int:
        """The first page that the token after `length` others sees."""
        return max(0, length - self.window + 1) // PAGE if self.window else 0

    def append(self, state: SequenceState, pages: list[int]) -> None:
        """`pages` may begin with -1 for those behind the window, if the table is empty."""
        behind = pages.count(-1)
        if not state.tables[self._kind]:
            state.starts[self._kind] = behind
        state.tables[self._kind] += pages
        for page in pages[behind:]:
            self.pool.hold(page, state)

    def shorten(self, state: SequenceState, keep: int) -> None:
        pages, start, kept = state.tables[self._kind], state.starts[self._kind], pages_for(keep)
        for page in reversed(pages[max(start, kept) :]):  # last page first, so that prefixes outlive their tails
            self.pool.drop(page, state)
        del pages[kept:]
        state.starts[self._kind] = min(start, kept)

    def slide(self, state: SequenceState, settled: int) -> None:
        """Only pages that a repeated prompt needs stay cached, so memory does not grow with the text."""
        pages, cached = state.tables[self._kind], pages_for(max(state.shared_length, state.prompt_length))
        for index in range(state.starts[self._kind], self.first_needed(settled)):
            self.pool.drop(pages[index], state, may_keep=index < cached)
            pages[index], state.starts[self._kind] = -1, index + 1

    def has_room(self, state: SequenceState, rows: int, branches: int, reserve: int) -> bool:
        grown = pages_for(state.length + rows) - len(state.tables[self._kind])
        return grown + self._must_copy(state) + branches * (grown + 1) + reserve <= self.pool.available

    def extend(self, staged: Staged, state: SequenceState, rows: int) -> PageTable:
        pages, copy_from = state.tables[self._kind], -1
        if self._must_copy(state):
            copy_from = pages.pop()
            staged.retire(self.pool, copy_from, state)
        while len(pages) < pages_for(state.length + rows):
            pages.append(self.pool.take(state))
        return PageTable(pages, copy_from)

    def publish(self, state: SequenceState, index: int, piece: Tokens) -> None:
        pages, start = state.tables[self._kind], state.starts[self._kind]
        self.pool.idle_allowance = max(self.pool.idle_allowance, 2 * (len(pages) - start))
        if index >= start:
            self.pool.index.publish(pages[index], state.keys[index], piece)

    def _must_copy(self, state: SequenceState) -> bool:
        """Whether anyone relies on the positions that follow this state's in its last page."""
        if state.length % PAGE == 0:
            return False
        page = state.tables[self._kind][-1]
        ahead = any(holder.length > state.length for holder in self.pool.holders[page])
        return ahead or self.pool.index.published(page) > state.length % PAGE
