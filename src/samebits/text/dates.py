"""The date that a chat template sees. It depends on no clock, locale, time zone or C library quirk."""

import datetime
import re

from samebits.errors import InputError

DEFAULT_DATE = datetime.datetime(2025, 1, 1)

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_SHORTHANDS = {
    "c": "%a %b %e %H:%M:%S %Y",
    "D": "%m/%d/%y",
    "e": "%_d",
    "F": "%Y-%m-%d",
    "h": "%b",
    "k": "%_H",
    "l": "%_I",
    "r": "%I:%M:%S %p",
    "R": "%H:%M",
    "T": "%H:%M:%S",
    "x": "%m/%d/%y",
    "X": "%H:%M:%S",
}
_PORTABLE_CODES = "dfGHIjmMSuUVwWyYzZ%"


def parse_date(date: datetime.date | str | None) -> datetime.datetime:
    if date is None:
        return DEFAULT_DATE
    try:
        return datetime.datetime.fromisoformat(date.isoformat() if isinstance(date, datetime.date) else date)
    except (TypeError, ValueError):
        raise InputError(f"date must be a date or an ISO string such as '2025-01-31', not {date!r}") from None


def format_date(moment: datetime.datetime, pattern: str) -> str:
    """`strftime` as glibc does it in the C locale, on every platform. Unknown codes stay as they are."""
    return re.sub(r"%([-_^]?)(.)", lambda directive: _format_directive(moment, directive), pattern)


def _format_directive(moment: datetime.datetime, directive: re.Match[str]) -> str:
    flag, code = directive.groups()
    weekday, month = _WEEKDAYS[moment.weekday()], _MONTHS[moment.month - 1]
    noon = "AM" if moment.hour < 12 else "PM"
    words = {"A": weekday, "a": weekday[:3], "B": month, "b": month[:3], "p": noon, "P": noon.lower()}
    words |= {"n": "\n", "t": "\t"}
    if code in words:
        text = words[code]
    elif code in _SHORTHANDS:
        text = format_date(moment, _SHORTHANDS[code])
    elif code in _PORTABLE_CODES:
        text = moment.strftime(f"%{code}")
    elif code == "s":
        text = str(int(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()))
    else:
        return directive[0]
    if flag in ("-", "_") and text.strip().isdigit():
        return str(int(text)).rjust(len(text) if flag == "_" else 0)
    return text.upper() if flag == "^" else text
