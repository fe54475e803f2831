"""Finds the page that already holds the keys and values of some tokens."""

import array
import bisect
import hashlib
from collections.abc import Sequence

Tokens = tuple[int, ...]


def next_key(key: bytes, tokens: Sequence[int]) -> bytes:
    """A page's key stands for all tokens before the page. The first page's key is its sequence's scope."""
    return hashlib.blake2b(key + array.array("I", tokens).tobytes(), digest_size=32).digest()


def common_length(a: Sequence[int], b: Sequence[int]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class PrefixIndex:
    def __init__(self) -> None:
        self._by_key: dict[bytes, list[tuple[Tokens, int]]] = {}  # sorted, so the best match is a neighbour
        self._by_page: dict[int, tuple[bytes, Tokens]] = {}

    def publish(self, page: int, key: bytes, tokens: Tokens) -> None:
        if len(tokens) > self.published(page):
            self.withdraw(page)
            bisect.insort(self._by_key.setdefault(key, []), (tokens, page))
            self._by_page[page] = key, tokens

    def withdraw(self, page: int) -> None:
        if page in self._by_page:
            key, tokens = self._by_page.pop(page)
            entries = self._by_key[key]
            del entries[bisect.bisect_left(entries, (tokens, page))]
            if not entries:
                del self._by_key[key]

    def published(self, page: int) -> int:
        """How many of the page's positions others may come to rely on."""
        return len(self._by_page[page][1]) if page in self._by_page else 0

    def best(self, key: bytes, tokens: Tokens, other_than: int = -1) -> tuple[int, int]:
        """The length of the longest match, and its page."""
        entries = self._by_key.get(key, [])
        at = bisect.bisect_left(entries, (tokens, -1))
        near = [entry for entry in entries[max(at - 1, 0) : at + 2] if entry[1] != other_than]
        return max(((common_length(tokens, held), page) for held, page in near), default=(0, -1))

    def is_worth_keeping(self, page: int) -> bool:
        """Whether the page holds anything that no other does."""
        if page not in self._by_page:
            return False
        key, tokens = self._by_page[page]
        return self.best(key, tokens, other_than=page)[0] < len(tokens)


class SnapshotIndex(PrefixIndex):
    """A recurrent state serves only texts that have all of its tokens."""

    def best(self, key: bytes, tokens: Tokens, other_than: int = -1) -> tuple[int, int]:
        entries = self._by_key.get(key, [])
        usable = ((len(held), page) for held, page in entries if page != other_than and tokens[: len(held)] == held)
        return max(usable, default=(0, -1))
