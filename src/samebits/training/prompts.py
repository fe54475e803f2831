"""Reads the prompts to train on."""

from pathlib import Path
from typing import Any

from samebits.api.source import Source
from samebits.errors import InputError
from samebits.text_files import name_of, numbered_lines, parse_json


def read_prompts(path: Path, source: Source) -> list[list[int]]:
    prompts = []
    for number, line in numbered_lines(path):
        try:
            ids = _encode(parse_json(line), source)
            if not 0 < len(ids) < source.program.context:
                raise InputError(f"it has {len(ids):,} tokens, and needs from 1 to {source.program.context - 1:,}")
        except InputError as error:
            raise InputError(f"{name_of(path)}, line {number:,}: {error}") from None
        prompts.append(ids)
    if not prompts:
        raise InputError(f"{name_of(path)} has no prompts")
    return prompts


def _encode(row: Any, source: Source) -> list[int]:
    if isinstance(row, dict):  # a table writes null for the columns that a row does not use
        row = {key: value for key, value in row.items() if value is not None}
    match row:
        case {"messages": _, "prompt": _}:
            raise InputError('it has both "messages" and "prompt"')
        case {"messages": messages, **rest}:
            given: list[Any] = [rest.get(name) for name in ("tools", "date", "template_kwargs")]
            return source.tokenizer.encode_chat(messages, *given)
        case {"prompt": str(text)}:
            return source.tokenizer.encode(text)
    raise InputError('it must be an object with "messages", or with a text as "prompt"')
