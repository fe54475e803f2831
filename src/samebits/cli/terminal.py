"""All output. Text is never read as markup, and none of it can drive a terminal."""

import contextlib
import errno
import io
import json
import logging
import os
import re
import shutil
import sys
import warnings
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import typer

PIPE_CLOSED = 141  # what a shell reports for a program that SIGPIPE ended
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_progress_width = 0


def write(text: str, colour: str | None = None) -> None:
    """To stdout, at once. Colour is only ever asked for by an option, so a pipe gets it too."""
    progress("")
    shown = _harmless(text) if sys.stdout.isatty() else text
    try:
        sys.stdout.write(typer.style(shown, fg=colour) if colour and text else shown)
        sys.stdout.flush()
    except OSError as failure:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails to flush again as it exits
        if failure.errno in (errno.EPIPE, errno.EINVAL):  # Windows reports a closed pipe as EINVAL
            raise typer.Exit(PIPE_CLOSED) from None
        raise


def write_json(value: Any) -> None:
    write(json.dumps(value, ensure_ascii=False) + "\n")


def write_table(rows: Sequence[Sequence[str]], right_aligned: Collection[int] = ()) -> None:
    """Never wraps or shortens a cell, so each row stays one line for grep."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return padding + cell if column in right_aligned else cell + padding

    write("".join("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() + "\n" for row in rows))


def note(message: str) -> None:
    """One line on stderr."""
    progress("")
    print(_harmless(" ".join(message.splitlines())), file=sys.stderr, flush=True)


def error(message: str) -> None:
    note(f"error: {message}")


def progress(message: str) -> None:
    """A line on stderr that the next output replaces. Only a terminal shows it."""
    global _progress_width
    if (message or _progress_width) and sys.stderr.isatty():
        message = _harmless(message)[: shutil.get_terminal_size().columns - 1]
        print(f"\r{' ' * _progress_width}\r{message}", end="", file=sys.stderr, flush=True)
        _progress_width = len(message)


class Steps:
    """On a terminal each step replaces the last. A log file gets the first step of each kind."""

    def __init__(self) -> None:
        self._kinds_shown: set[Hashable] = set()

    def show(self, message: str, kind: Hashable, ending_in_a_log: str = "") -> None:
        if sys.stderr.isatty():
            progress(message)
        elif kind not in self._kinds_shown:
            self._kinds_shown.add(kind)
            note(message + ending_in_a_log)


@contextlib.contextmanager
def session() -> Iterator[None]:
    """Makes output the same bytes on every system, and shows the library's progress and warnings."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    logger, handler = logging.getLogger("samebits"), _ProgressHandler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            yield
    finally:
        progress("")
        logger.removeHandler(handler)
        logger.setLevel(level)


class _ProgressHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._steps = Steps()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            note(f"warning: {record.getMessage()}")
        else:
            self._steps.show(record.getMessage(), record.msg, " ...")


def _harmless(text: str) -> str:
    """Spells control characters as JSON does, so JSON stays valid."""
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)
