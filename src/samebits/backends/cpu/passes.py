"""Writes the spans of a pass as the records that kernels read."""

import array
from collections.abc import Sequence
from itertools import accumulate

from samebits.backends.cpu.records import PassRecord
from samebits.backends.interface import Span
from samebits.backends.runs import runs_of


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
