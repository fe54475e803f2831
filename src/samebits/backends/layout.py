"""How a model's state is cut into units, and how many of each a given amount of memory holds.

Layers with the same window share a kind of *page*. All recurrent layers share a *snapshot*, their state after some
token, and a *record*, one token's inputs, which can be replayed on top of a snapshot.
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from samebits.numerics.order import PAGE
from samebits.program import ops
from samebits.tensors import FLOAT_TYPES

SPARE_PAGES = 1  # lets a sequence that fills the pool copy a page that it shares with the prefix cache
FEWEST_PAGES = 1 + SPARE_PAGES
SCAN_TILE, CONVOLUTION_TILE = 32, 128  # channels whose state lies together
_PASS_PAGES = 8  # beyond its window, for a chunk of a prompt
_RECORDS_PER_SNAPSHOT, _MOST_RECORDS = 8, 1024
_WEIGHTLESS_PAGES, _WEIGHTLESS_IDLE = 1 << 24, 4096


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


def sliding_pages(window: int) -> int:
    """What a text of any length needs, beside the pages of a pass."""
    return pages_for(window) + 1 + SPARE_PAGES


def _padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Place(NamedTuple):
    kind: int  # of page
    offset: int  # in a page or a snapshot
    record_offset: int = 0


class Pools(NamedTuple):
    pages: tuple[int, ...]  # of each kind
    snapshots: int
    records: int


class StateLayout:
    """The first kind of page has no window. It exists even if it has no bytes, since it also finds shared prefixes.

    Memory is measured by one number, `pages`, from which the size of every pool follows.
    """

    def __init__(self, states: Sequence[ops.State], kv_dtype: str) -> None:
        self.windows = sorted({0, *(state.window for state in states if isinstance(state, ops.KeyValueState))})
        self.page_bytes = [0] * len(self.windows)
        self.snapshot_bytes = self.record_bytes = 0
        self.places: list[Place] = []
        for state in states:
            if isinstance(state, ops.KeyValueState):
                kind = self.windows.index(state.window)
                self.places.append(Place(kind, self.page_bytes[kind]))
                self.page_bytes[kind] += 2 * PAGE * state.heads * state.head_size * FLOAT_TYPES[kv_dtype].itemsize
                continue
            self.places.append(Place(-1, self.snapshot_bytes, self.record_bytes))
            if isinstance(state, ops.ConvolutionState):
                kept, inputs = _padded(state.channels, CONVOLUTION_TILE) * (state.taps - 1), state.channels
            else:
                kept = state.groups * _padded(state.channels // state.groups, SCAN_TILE) * state.size
                inputs = 2 * state.channels + state.groups * state.size
            self.snapshot_bytes += 4 * kept
            self.record_bytes += 4 * _padded(inputs, SCAN_TILE)

    def pools(self, pages: int, idle: bool = False) -> Pools:
        """Beside layers that grow with the text, those that do not get a smaller share."""
        grows = self.page_bytes[0] > 0

        def share(enough: int) -> int:
            return enough + (pages - enough) // 8 if grows and pages > enough else pages

        first = pages if grows else _WEIGHTLESS_IDLE if idle else _WEIGHTLESS_PAGES
        sliding = (share(sliding_pages(window) + _PASS_PAGES) for window in self.windows[1:])
        snapshots = pages + 1 if self.record_bytes else 0
        if snapshots and grows:  # a few, and then as many bytes as the pages have
            each = self.snapshot_bytes + _RECORDS_PER_SNAPSHOT * self.record_bytes
            snapshots = min(snapshots, 3 + pages * self.page_bytes[0] // each)
        return Pools((first, *sliding), snapshots, min(_RECORDS_PER_SNAPSHOT * snapshots, _MOST_RECORDS))

    def pool_bytes(self, pages: int) -> list[int]:
        """Of each kind of page, then of the snapshots and the records."""
        pools = self.pools(pages)
        paged = [count * size for count, size in zip(pools.pages, self.page_bytes, strict=True)]
        return [*paged, pools.snapshots * self.snapshot_bytes, pools.records * self.record_bytes]

    def bytes_for(self, pages: int) -> int:
        return sum(self.pool_bytes(pages))

    def pages_in(self, size: int) -> int:
        return bisect.bisect_right(range(1, 1 << 40), size, key=self.bytes_for)

    def pages_for_text(self, tokens: int) -> int:
        pages = pages_for(tokens) + SPARE_PAGES
        if self.page_bytes[0]:
            return pages
        return min(pages, sliding_pages(self.windows[-1]) + _PASS_PAGES)

    def bytes_read(self, tokens: float) -> float:
        """To decode one token after this many. A snapshot is written as well as read."""
        seen = (min(tokens, window or tokens) for window in self.windows)
        paged = sum(count * size for count, size in zip(seen, self.page_bytes, strict=True))
        return paged / PAGE + 2 * self.snapshot_bytes
