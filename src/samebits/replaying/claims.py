"""Finds the results in whatever an interface has given or written."""

import os
import reprlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samebits import text_files
from samebits.api import checks
from samebits.api.origin import RESULT_FORMAT
from samebits.errors import InputError
from samebits.replaying.responses import Shown

_STREAM_PREFIX = "data:"


@dataclass(frozen=True)
class Claim:
    where: str
    record: Mapping[str, Any]
    shown: Shown | None = None  # what a response says beside its record


class Claims:
    """Iterates over them in bounded memory."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self._streaming: dict[str, Shown] = defaultdict(Shown)
        self.error_rows = 0

    def __iter__(self) -> Iterator[Claim]:
        is_path = isinstance(self._given, str | os.PathLike)
        for where, value in _values_in(Path(self._given)) if is_path else [("", self._given)]:
            for at, item in _numbered(where, "result", value) if isinstance(value, list | tuple) else [(where, value)]:
                yield from self._in_object(at, item)
        if self._streaming:
            raise InputError('a stream ends before its last chunk, which has the "samebits" record')

    def _in_object(self, where: str, value: Any) -> Iterator[Claim]:
        if hasattr(value, "to_dict"):  # ours, and the objects of OpenAI's client
            value = value.to_dict()
        value = _object(where, value)
        if "line" in value and "error" in value:
            yield from self._in_batch_row(where, value)
        elif "choices" in value:
            yield from self._in_response(where, value)
        elif "samebits" in value:
            yield from self._in_response(where, {"choices": [value]})
        else:
            yield _claim(where, value)

    def _in_batch_row(self, where: str, row: Mapping[str, Any]) -> Iterator[Claim]:
        if row.get("response") is not None:
            yield from self._in_response(where, _object(where, _object(where, row["response"]).get("body")))
        elif row.get("results") is None and row.get("error"):
            self.error_rows += 1
        else:
            yield from (_claim(at, result) for at, result in _numbered(where, "sample", row.get("results")))

    def _in_response(self, where: str, response: Mapping[str, Any]) -> Iterator[Claim]:
        for at, choice in _numbered(where, "choice", response.get("choices")):
            key = repr((response.get("id"), _object(at, choice).get("index")))
            try:
                self._streaming[key].add(choice)
            except (AttributeError, KeyError, TypeError):
                raise _refusal(at, "the choice is not as the server writes one") from None
            if choice.get("samebits") is not None or choice.get("finish_reason"):
                yield _claim(at, choice.get("samebits") or {}, self._streaming.pop(key))


def _refusal(where: str, reason: object) -> InputError:
    return InputError(f"{where}: {reason}" if where else reason)


def _claim(where: str, record: Any, shown: Shown | None = None) -> Claim:
    if not {"token_ids", "digest"} <= _object(where, record).keys():
        raise _refusal(where, "this is not a result of samebits, which has token_ids and a digest")
    version = record.get("format", RESULT_FORMAT)  # the first results had none
    if version != RESULT_FORMAT:
        raise _refusal(where, f"the result has format {reprlib.repr(version)}, and needs a newer samebits")
    return Claim(where, record, shown)


def _object(where: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise _refusal(where, f"a result is a JSON object, not {reprlib.repr(value)}")
    return value


def _numbered(where: str, noun: str, value: Any) -> list[tuple[str, Any]]:
    items = checks.as_list(value)
    if items is None:
        raise _refusal(where, f"the {noun}s must be a list, not {reprlib.repr(value)}")
    prefix = f"{where}, " if where else ""
    return [(f"{prefix}{noun} {index}" if len(items) > 1 else where, item) for index, item in enumerate(items)]


def _values_in(path: Path) -> Iterator[tuple[str, Any]]:
    """One on each line, or in each event of a stream, or indented over many lines."""
    lines = text_files.numbered_lines(path)
    for number, text in lines:
        text, where = text.removeprefix(_STREAM_PREFIX), f"line {number}"
        if text.endswith(("{", "[", ",")):
            parts, size = [text], 0
            for _, part in lines:
                parts.append(part)
                size += len(part)
                if part in ("}", "]") or size > text_files.LONGEST_JSON:
                    break
            text = "\n".join(parts)
        if text.strip() != "[DONE]" and not text.startswith(":"):  # a stream's end, and its comments
            try:
                yield where, text_files.parse_json(text)
            except InputError as error:
                raise _refusal(where, error) from None
