"""The ways in which models write tool calls: how to read each, and how to hold a model to it."""

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from samebits.errors import InputError
from samebits.text.lark import ANY_TEXT, SPACE, Lark
from samebits.text.tokenizer import Tokenizer


class ToolCall(NamedTuple):
    name: str
    arguments: str  # a JSON object


def _refuse_constant(name: str) -> None:
    raise ValueError(name)


class _Reader:
    """Raises ValueError where the text is not what is asked for."""

    _decoder = json.JSONDecoder(parse_constant=_refuse_constant)

    def __init__(self, text: str) -> None:
        self.rest = text.lstrip()

    def skip(self, marker: str) -> bool:
        found = self.rest.startswith(marker)
        self.rest = self.rest.removeprefix(marker).lstrip()
        return found

    def match(self, pattern: str) -> re.Match[str]:
        if not (found := re.match(pattern, self.rest)):
            raise ValueError(pattern)
        self.skip(found[0])
        return found

    def value(self) -> Any:
        value, end = self._decoder.raw_decode(self.rest)
        self.rest = self.rest[end:].lstrip()
        return value


def _call(value: Any) -> ToolCall:
    match value:
        case {"name": str(name), "arguments": dict(arguments)} | {"name": str(name), "parameters": dict(arguments)}:
            return ToolCall(name, json.dumps(arguments, ensure_ascii=False, allow_nan=False))
    raise ValueError("not a call")


@dataclass(frozen=True)
class Convention:
    marker: str  # which begins the calls
    may_omit_marker = False  # in a reply that is nothing but calls

    def read(self, text: str) -> tuple[list[ToolCall], str]:
        """The well-formed calls that `text` begins with, and whatever follows them."""
        reader, calls = _Reader(text), []
        while reader.rest:
            try:
                calls += self._read_some(reader)
            except (ValueError, RecursionError):
                break
            text = reader.rest
        return calls, text

    def rule(self, lark: Lark, tools: Mapping[str, Mapping[str, Any]], several: bool, or_text: bool) -> str:
        """Calls of `tools`, which are argument schemas by name. With `or_text`, also text before or instead."""
        calls = self._after_marker(lark, {name: lark.json(schema) for name, schema in tools.items()}, several)
        if or_text:
            return lark.rule(f"{ANY_TEXT} | {lark.text_until(self.marker)} {calls}")
        return lark.rule(f"{lark.marker(self.marker)} {calls}")

    def _read_some(self, reader: _Reader) -> list[ToolCall]:
        raise NotImplementedError

    def _after_marker(self, lark: Lark, arguments: dict[str, str], several: bool) -> str:
        raise NotImplementedError


def _any_object(lark: Lark, arguments: dict[str, str], key: str, end: str = '"}"') -> str:
    def start(name: str) -> str:
        """In JSON's own lexemes: the lexer never backtracks, so a longer one would shut out a JSON answer."""
        return " ".join(map(json.dumps, ["{", '"name"', ": ", json.dumps(name), ", ", f'"{key}"', ": "]))

    return lark.rule(" | ".join(f"{start(name)} {rule} {end}" for name, rule in arguments.items()))


class _Hermes(Convention):
    """<tool_call>{"name": ..., "arguments": ...}</tool_call>, which Qwen uses too."""

    def _read_some(self, reader: _Reader) -> list[ToolCall]:
        reader.match(self.marker)
        call = _call(reader.value())
        reader.skip("</tool_call>")
        return [call]

    def _after_marker(self, lark: Lark, arguments: dict[str, str], several: bool) -> str:
        call = lark.rule(rf'"\n" {_any_object(lark, arguments, "arguments")} "\n" {lark.marker("</tool_call>")}')
        return rf'{call} ("\n" {lark.marker(self.marker)} {call})*' if several else call


class _MistralList(Convention):
    """[TOOL_CALLS][{"name": ..., "arguments": ...}, ...]"""

    def _read_some(self, reader: _Reader) -> list[ToolCall]:
        reader.match(re.escape(self.marker) + r"(?=\s*\[\s*\{)")
        return [_call(value) for value in reader.value()]

    def _after_marker(self, lark: Lark, arguments: dict[str, str], several: bool) -> str:
        # These models learnt to write an id, and some of them will not close a call without one.
        call = _any_object(lark, arguments, "arguments", r'/(, "id": "[a-zA-Z0-9]{9}")?\}/')
        return f'{SPACE} "[" {call} ' + (f'(", " {call})* "]"' if several else '"]"')


class _MistralNamed(Convention):
    """[TOOL_CALLS]name[ARGS]{...}, from version 11 of Mistral's tokenizers on."""

    def _read_some(self, reader: _Reader) -> list[ToolCall]:
        name = reader.match(re.escape(self.marker) + r"\s*([^\s\[]+)(\[CALL_ID\]\w+)?\[ARGS\]")[1]
        return [_call({"name": name, "arguments": reader.value()})]

    def _after_marker(self, lark: Lark, arguments: dict[str, str], several: bool) -> str:
        between = f"({lark.marker('[CALL_ID]')} /[a-zA-Z0-9]{{9}}/)? {lark.marker('[ARGS]')}"
        call = lark.rule(" | ".join(f"{json.dumps(name)} {between} {rule}" for name, rule in arguments.items()))
        return f"{call} ({lark.marker(self.marker)} {call})*" if several else call


class _Llama(Convention):
    """{"name": ..., "parameters": ...}. Its templates take one call a turn, so its grammar allows no more."""

    may_omit_marker = True

    def rule(self, lark: Lark, tools: Mapping[str, Mapping[str, Any]], several: bool, or_text: bool) -> str:
        call = _any_object(lark, {name: lark.json(schema) for name, schema in tools.items()}, "parameters")
        return lark.rule(f"{lark.marker(self.marker)}? {call}" + (r" | /\s*[^{\s](.|\n)*/" if or_text else ""))

    def _read_some(self, reader: _Reader) -> list[ToolCall]:
        reader.skip(self.marker)
        call = _call(reader.value())
        reader.skip(";")
        return [call]


CONVENTIONS = (
    _Hermes("<tool_call>"),
    _MistralList("[TOOL_CALLS]"),
    _MistralNamed("[TOOL_CALLS]"),
    _Llama("<|python_tag|>"),
)
_PROBE = {"name": "probe", "arguments": {"x": 1}}
_PROBE_TOOL = {"name": "probe", "description": "Probes", "parameters": {"type": "object", "properties": {}}}
_PROBE_CHAT: list[dict[str, Any]] = [
    {"role": "user", "content": "Probe"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "123456789", "type": "function", "function": _PROBE}]},
    {"role": "tool", "tool_call_id": "123456789", "name": "probe", "content": "Done"},
]


@functools.lru_cache(maxsize=1)
def convention_of(tokenizer: Tokenizer) -> Convention:
    """Has the chat template write a call, and sees which convention reads it back."""
    try:
        text = tokenizer.decode(tokenizer.encode_chat(_PROBE_CHAT, [{"type": "function", "function": _PROBE_TOOL}]))
    except InputError:
        text = ""
    for convention in CONVENTIONS:
        start = r'\{"name": "probe", "parameters"' if convention.may_omit_marker else re.escape(convention.marker)
        if any(_call(_PROBE) in convention.read(text[found.start() :])[0] for found in re.finditer(start, text)):
            return convention
    raise InputError("this model's chat template does not write tool calls as Llama 3, Mistral, Qwen or Hermes do")
