"""Who holds each page, and which to hand out next. Snapshots and records are pooled in the same way."""

from typing import Protocol

from samebits.state.prefixes import PrefixIndex


class Holder(Protocol):
    length: int


class PagePool:
    """A page is held, idle (kept for its prefix) or free. Free pages are reused before new memory is touched."""

    def __init__(self, count: int, idle_allowance: int, index: PrefixIndex) -> None:
        self.count = count
        self.idle_allowance = idle_allowance  # beyond this many, the oldest idle page is reused instead of a new one
        self.index = index
        self.holders: dict[int, set[Holder]] = {}
        self.touched = 0
        self._idle: dict[int, None] = {}  # least recently used first
        self._free: list[int] = []

    @property
    def available(self) -> int:
        return self.count - len(self.holders)

    def take(self, holder: Holder) -> int:
        if self._free:
            page = self._free.pop()
        elif self.touched < self.count and len(self._idle) <= self.idle_allowance:
            page, self.touched = self.touched, self.touched + 1
        else:
            page = next(iter(self._idle))
            self.index.withdraw(page)
        self.hold(page, holder)
        return page

    def hold(self, page: int, holder: Holder) -> None:
        self._idle.pop(page, None)
        self.holders.setdefault(page, set()).add(holder)

    def drop(self, page: int, holder: Holder, may_keep: bool = True) -> None:
        holders = self.holders[page]
        holders.remove(holder)
        if holders:
            return
        del self.holders[page]
        if may_keep and self.index.is_worth_keeping(page):
            self._idle[page] = None
        else:
            self.index.withdraw(page)
            self._free.append(page)
