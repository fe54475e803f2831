"""The markers between which a model thinks before it answers."""

from collections.abc import Sequence

from samebits.text.lark import SPACE, Lark
from samebits.text.tokenizer import Tokenizer

MARKERS = {"<think>": "</think>", "[THINK]": "[/THINK]"}
_TAIL_TOKENS = 16


def open_thought(tokenizer: Tokenizer, prompt: Sequence[int]) -> str | None:
    """The marker that ends the thought, where the chat template has already begun one."""
    tail = _tail(tokenizer, prompt)
    return next((end for start, end in MARKERS.items() if tail.endswith(start)), None)


def thought_rule(lark: Lark, tokenizer: Tokenizer, prompt: Sequence[int]) -> str:
    """What a grammar must let a reasoning model write ahead of its answer to this chat prompt."""
    if end := open_thought(tokenizer, prompt):
        return f"{lark.text_until(end)} {SPACE} "
    for start, end in MARKERS.items():
        if tokenizer.token_for(start) is not None and not _tail(tokenizer, prompt).endswith(end):
            return f"({lark.marker(start)} {lark.text_until(end)} {SPACE})? "
    return ""


def _tail(tokenizer: Tokenizer, prompt: Sequence[int]) -> str:
    return tokenizer.decode(prompt[-_TAIL_TOKENS:]).rstrip()
