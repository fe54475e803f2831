"""Reasoning, content and tool calls, however the reply is cut into pieces."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties import seeded

from samebits.text.reply_parts import ReplyParts
from samebits.text.tool_calls import CONVENTIONS

HERMES, MISTRAL_LIST, MISTRAL_NAMED, LLAMA = CONVENTIONS
CALL, OTHER = '{"name": "f", "arguments": {"a": "</tool_call>é"}}', '{"name": "g", "parameters": {}}'
F, G = ("f", '{"a": "</tool_call>é"}'), ("g", "{}")


def split(pieces, convention=None, open_thought=None):
    parts = ReplyParts(open_thought, convention)
    found = [parts.push(piece, final=index == len(pieces) - 1) for index, piece in enumerate(pieces)]
    return *map("".join, zip(*found, strict=True)), parts.calls


@pytest.mark.parametrize(
    ("convention", "text", "expected"),
    [
        (None, " a <think>b</think> ", ("", " a <think>b</think> ", [])),
        (None, "\n<think>\na\n\nb\n</think>\n\nc\n", ("a\n\nb", "c\n", [])),
        (None, "[THINK]a[/THINK]b", ("a", "b", [])),
        (None, "<think>cut off </thi", ("cut off </thi", "", [])),
        (None, "<thi", ("", "<thi", [])),
        (None, f"<tool_call>{CALL}", ("", f"<tool_call>{CALL}", [])),
        (HERMES, f"So.\n<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{OTHER}</tool_call>\n", ("", "So.", [F, G])),
        (HERMES, f"<think><tool_call>{CALL}</think>b", (f"<tool_call>{CALL}", "b", [])),
        (HERMES, f"a <tool_call>{CALL[:-1]}", ("", f"a <tool_call>{CALL[:-1]}", [])),
        (HERMES, f"a<tool_call>{CALL}</tool_call> b", ("", "a\nb", [F])),
        (HERMES, '<tool_call>{"name": "f", "arguments": {"a": NaN}}', None),
        (MISTRAL_LIST, f"[TOOL_CALLS] [{CALL}, {OTHER}]", ("", "", [F, G])),
        (MISTRAL_LIST, f"[TOOL_CALLS][{CALL}, 3]", None),
        (MISTRAL_NAMED, f"a[TOOL_CALLS]f[CALL_ID]123456789[ARGS]{F[1]}[TOOL_CALLS]g[ARGS]{{}}", ("", "a", [F, G])),
        (LLAMA, f"<|python_tag|>{OTHER}; {CALL}", ("", "", [G, F])),
        (LLAMA, f" {OTHER}", ("", "", [G])),
        (LLAMA, '{"name": "Ada"} ', None),
        (LLAMA, f"Such as {OTHER}", None),
    ],
)
def test_whole_and_character_by_character(convention, text, expected):
    assert split([text], convention) == split([*text, ""], convention) == (expected or ("", text, []))


PIECES = ["<think>", "</think>", "<", "tool_call>", "<tool_call>", "<|python_tag|>", CALL, "{", " ", "\n", "a"]


@seeded(400)
@given(st.lists(st.sampled_from(PIECES)), st.sampled_from([None, HERMES, LLAMA]), st.sampled_from([None, "</think>"]))
def test_cuts_change_nothing(pieces, convention, thought):
    text = "".join(pieces)
    assert split([*pieces, ""], convention, thought) == split([text], convention, thought)
    assert split([*text, ""], convention, thought) == split([text], convention, thought)
