"""What Python and the kernels share.

Every kernel is `(arguments, pass, index, scratch)`: its own record, the PassRecord, a task or row number, and memory
private to the thread. A kernel that is a stage of its own has a partner, `<name>_tasks(arguments, pass)`.
"""

from samebits.native.control import Address, Integer, Record
from samebits.native.lanes import where
from samebits.native.values import I64, POINTER, Value

KERNEL = (POINTER, POINTER, I64, POINTER)
TASK_COUNT = (POINTER, POINTER)


class PassRecord(Record):
    _fields_ = [
        ("rows", Integer),
        ("wanted", Integer),
        ("row_records", Address),
        ("span_count", Integer),
        ("spans", Address),
        ("run_count", Integer),
        ("runs", Address),
        ("pages", Address),  # the page tables and replayed records of all spans, end to end
        ("recurrences", Address),  # one for each span
        ("hidden", Address),  # [taps, wanted, width]
        ("taps_on", Integer),
    ]


class RowRecord(Record):
    """The last two are -1 for a row that is not wanted, or not recorded."""

    _fields_ = [("token", Integer), ("position", Integer), ("output", Integer), ("record", Integer)]


class SpanRecord(Record):
    """A span, or a run: a piece of a span that is short and lies within one page.

    From `table` on, each kind of page has `stride` numbers: the page to copy from, then its page table.
    """

    _fields_ = [("row", Integer), ("rows", Integer), ("position", Integer), ("table", Integer), ("stride", Integer)]


class RecurrenceRecord(Record):
    _fields_ = [
        ("snapshot", Integer),
        ("replay", Integer),  # where its records are listed
        ("replays", Integer),
        ("saved_after", Integer),
        ("saved_to", Integer),
    ]


class Buffer(Record):
    """Float32 rows, each with room up to a whole number of panels."""

    _fields_ = [("start", Address), ("stride", Integer), ("width", Integer)]


class Stage(Record):
    """Tasks that may run in any order, once all tasks of the stage before are done."""

    _fields_ = [("kernel", Address), ("tasks", Address), ("arguments", Address)]


def row_of(buffer: Value, row: Value) -> Value:
    fields = Buffer.at(buffer)
    return fields.start + row * fields.stride


def live_rows(this_pass: Value, selected: Value) -> Value:
    """After the Program's Select, only the wanted rows remain."""
    fields = PassRecord.at(this_pass)
    return where(selected > 0, fields.wanted, fields.rows)


def row_record(this_pass: Value, row: Value) -> RowRecord:
    return RowRecord.at(PassRecord.at(this_pass).row_records, row)
