"""Attention takes a span's rows in runs, which share their reads of keys and values."""

from collections.abc import Iterator

from samebits.numerics.order import PAGE


def runs_of(row: int, position: int, count: int, most_rows: int) -> Iterator[tuple[int, int, int]]:
    """The first row, the length and the first position of each. None crosses into another page."""
    stop = position + count
    while position < stop:
        length = min(stop - position, most_rows, PAGE - position % PAGE)
        yield row, length, position
        row, position = row + length, position + length
