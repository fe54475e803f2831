"""Writes the spans of a pass as the records that kernels read."""

import array
import functools
from collections.abc import Sequence
from itertools import accumulate

from samebits.backends.cpu.records import PassRecord
from samebits.backends.interface import Span
from samebits.backends.runs import runs_of
from samebits.native.lanes import ceil_div

_QUERIES_PER_READ = 2  # whose arithmetic takes as long as a task's own reading of keys and values


@functools.lru_cache(1024)
def balanced_run(lengths: tuple[int, ...], most_rows: int, heads: int, group: int, threads: int) -> int:
    """The rows in a run. A task is one run for one key head, and a narrow pass has few to share among the threads."""

    def longest_wait(rows: int) -> int:
        tasks = heads * sum(ceil_div(length, rows) for length in lengths)
        return ceil_div(tasks, threads) * (rows * group + _QUERIES_PER_READ)

    return min(range(min(max(lengths), most_rows), 0, -1), key=longest_wait)


def describe_pass(spans: Sequence[Span], run_rows: int) -> tuple[PassRecord, array.array]:
    """The record, and the memory that it points into."""
    rows: list[int] = []
    span_records: list[int] = []
    runs: list[int] = []
    pages: list[int] = []
    recurrences: list[int] = []
    row = wanted = 0
    for tokens, position, tables, span_wanted, recurrence in spans:
        count, place = len(tokens), (len(pages), 1 + len(tables[0].pages))
        unwanted, records = count - span_wanted, [-1] * (count - len(recurrence.records)) + list(recurrence.records)
        for i, token in enumerate(tokens):
            rows += (token, position + i, -1 if i < unwanted else wanted + i - unwanted, records[i])
        span_records += (row, count, position, *place)
        for run in runs_of(row, position, count, run_rows):
            runs += run + place
        for table in tables:
            pages.append(table.copy_from)
            pages += table.pages
        replay = recurrence.replay
        recurrences += (recurrence.snapshot, len(pages), len(replay), recurrence.saved_after, recurrence.saved_to)
        pages += replay
        row, wanted = row + count, wanted + span_wanted
    memory = array.array("q", rows + span_records + runs + pages + recurrences)
    sizes = (8 * len(part) for part in (rows, span_records, runs, pages))
    rows_at, spans_at, runs_at, *others = accumulate(sizes, initial=memory.buffer_info()[0])
    return PassRecord(row, wanted, rows_at, len(spans), spans_at, len(runs) // 5, runs_at, *others), memory
