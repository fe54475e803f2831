"""Reads UTF-8 text and JSON lines as editors save them."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from samebits.errors import InputError

STDIN = Path("-")
LONGEST_JSON = 1 << 26  # characters
_DEEPEST_JSON = 200
_UNDECODED = re.compile("[\udc80-\udcff]")


def name_of(path: Path) -> str:
    return "stdin" if path == STDIN else str(path)


def open_text(path: Path, errors: str = "strict") -> TextIO:
    """Drops a byte-order mark, and reads every kind of line end as a newline."""
    is_stdin = path == STDIN
    if is_stdin and sys.stdin is None:
        raise InputError("stdin is closed")
    try:
        return open(sys.stdin.fileno() if is_stdin else path, encoding="utf-8-sig", errors=errors, closefd=not is_stdin)
    except OSError as error:
        raise InputError(f"{name_of(path)}: {error.strerror}") from None


def refuse_nul(path: Path, text: str) -> None:
    if "\0" in text:
        raise InputError(f"{name_of(path)} has NUL bytes, so it is binary or UTF-16: save it as UTF-8")


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are not blank, counted from 1. One that is too long or not UTF-8 is left for `parse_json` to name."""
    with open_text(path, errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_JSON + 1), ""), 1):
            if number == 1:
                refuse_nul(path, line)
            rest = line
            while rest and not rest.endswith("\n"):
                rest = file.readline(LONGEST_JSON)
            line = line.removesuffix("\n").removeprefix("\ufeff")  # files joined end to end have a mark each
            if line and not line.isspace():
                yield number, line if len(line) > LONGEST_JSON else line.rstrip()


def parse_json(text: str) -> Any:
    if len(text) > LONGEST_JSON:
        raise InputError(f"it has more than {LONGEST_JSON:,} characters")
    if _UNDECODED.search(text):
        raise InputError("it is not UTF-8 text: save the file as UTF-8")
    too_deep = InputError(f"it is nested more than {_DEEPEST_JSON} levels deep")
    try:
        value = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        reason = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise InputError(f"it is not valid JSON: {reason}") from None
    level = [value]
    for _ in range(_DEEPEST_JSON):
        children = (
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        )
        if not (level := [child for group in children for child in group]):
            return value
    raise too_deep
