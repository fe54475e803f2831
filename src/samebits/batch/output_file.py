"""A job's output. Each row says what it was made from, so the file alone is enough to resume it safely."""

import json
from collections import deque
from collections.abc import Generator, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from samebits import system
from samebits.api.origin import short_hash
from samebits.batch.worker import Json
from samebits.errors import InputError

BATCH_FORMAT = 1
_Lines = Iterator[tuple[int, str]]
_DIFFERENCES = {
    "model": "another model or model name",
    "options": "other options or another seed",
    "input": "another input",
}


class Worker(Protocol):
    default_temperature: float

    @property
    def job(self) -> Json: ...

    def map(self, rows: _Lines) -> Iterator[Json]: ...


def write_results(worker: Worker, lines: _Lines, path: Path) -> Generator[tuple[Json, bool], None, None]:
    """Gives each row once it is in the file, and whether it was there already."""
    job = worker.job

    def head(number: int, line: str) -> Json:
        return {"batch": {"format": BATCH_FORMAT, **job, "input": short_hash([number, line])}}

    def checked(row: Json) -> Json:
        if row.get("default_temperature", worker.default_temperature) != worker.default_temperature:
            raise InputError(
                f"line {row['line']} was answered with another default temperature than this model's, so {path} "
                "is left as it is: the model's generation_config.json must be the same for the whole job"
            )
        return row

    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file, which a job needs to be able to resume")
    with path.open("a+b") as file:
        if not system.lock(file.fileno()):
            raise InputError(f"another job is writing {path}")
        file.seek(0)
        for number, line in lines:
            if (row := _finished_row(file, head(number, line), f"{path} at input line {number}")) is None:
                lines = chain([(number, line)], lines)
                break
            yield checked(row), True
        else:
            if file.read(1):
                raise _refusal(str(path), "has more rows than the input")
        heads: deque[Json] = deque()

        def noting_heads() -> _Lines:
            for number, line in lines:
                heads.append(head(number, line))
                yield number, line

        for result in map(checked, worker.map(noting_heads())):
            file.write(_encoded(heads.popleft() | result))
            file.flush()
            yield result, False


def _finished_row(file: BinaryIO, head: Json, where: str) -> Json | None:
    """None at the end of the file. It cuts off only a last row that is unfinished and begins as this one must."""
    start, expected = file.tell(), _encoded(head).removesuffix(b"}\n")
    found = file.readline(len(expected))
    if not expected.startswith(found):
        raise _refusal(where, _what_differs(found, head))
    found += file.readline()
    if not found.endswith(b"\n"):
        file.seek(start)
        file.truncate()
        return None
    try:
        row = json.loads(found)
        return row | {"line": row["line"], "error": row["error"]}
    except (ValueError, KeyError, RecursionError):
        raise _refusal(where, "is damaged") from None


def _what_differs(found: bytes, head: Json) -> str:
    try:
        theirs = json.loads(found + b"}")["batch"]
        part = next(part for part in _DIFFERENCES if theirs[part] != head["batch"][part])
    except (ValueError, TypeError, KeyError, StopIteration):
        return "is not the output of this job"
    return f"was written with {_DIFFERENCES[part]}"


def _refusal(where: str, reason: str) -> InputError:
    return InputError(f"{where} {reason}, so it is left as it is: choose another output file, or remove it")


def _encoded(row: Any) -> bytes:
    """A lone surrogate becomes the escape that JSON has for it."""
    return (json.dumps(row, ensure_ascii=False) + "\n").encode(errors="backslashreplace")
