"""What a reader of a server's response sees, which must be what its record says."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from samebits.errors import InputError
from samebits.text import Tokenizer
from samebits.text.reasoning import open_thought
from samebits.text.reply_parts import ReplyParts
from samebits.text.tool_calls import Convention, convention_of


@dataclass
class Shown:
    is_chat: bool = False
    text: str = ""
    reasoning: str = ""
    calls: list[tuple[str, str]] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float | None] = field(default_factory=list)  # those of an echoed prompt come first

    def add(self, choice: Mapping[str, Any]) -> None:
        """A whole choice, or its next chunk."""
        self.is_chat = "text" not in choice
        said = (choice.get("message") or choice.get("delta") or {}) if self.is_chat else {"content": choice["text"]}
        self.text += said.get("content") or ""
        self.reasoning += said.get("reasoning_content") or ""
        self.token_ids += choice.get("token_ids") or []
        logprobs = choice.get("logprobs") or {}
        self.logprobs += logprobs.get("token_logprobs") or [each["logprob"] for each in logprobs.get("content") or ()]
        self.calls += [
            (call["function"]["name"], call["function"]["arguments"]) for call in said.get("tool_calls") or ()
        ]

    def first_untrue(self, tokenizer: Tokenizer, result: Mapping[str, Any]) -> str | None:
        """The name of a field that is shown and is not the result's."""
        holds = {
            "text": self._has_text(tokenizer, result["prompt_token_ids"], result["text"]),
            "token_ids": self.token_ids in ([], result["token_ids"]),
            "logprobs": self.logprobs[len(self.logprobs) - len(result["logprobs"]) :] in ([], result["logprobs"]),
        }
        return next((name for name, is_true in holds.items() if not is_true), None)

    def _has_text(self, tokenizer: Tokenizer, prompt: list[int], reply: str) -> bool:
        if not self.is_chat:
            echoed = self.text.removesuffix(reply)
            return self.text.endswith(reply) and (not echoed or spells(tokenizer, prompt, echoed))
        if self._is_split(tokenizer, prompt, reply, None):
            return True
        with contextlib.suppress(InputError):  # a model that calls no tools
            return self._is_split(tokenizer, prompt, reply, convention_of(tokenizer))
        return False

    def _is_split(self, tokenizer: Tokenizer, prompt: list[int], reply: str, convention: Convention | None) -> bool:
        parts = ReplyParts(open_thought(tokenizer, prompt), convention)
        return parts.push(reply, final=True) == (self.reasoning, self.text) and parts.calls == self.calls


def spells(tokenizer: Tokenizer, ids: list[int], text: str, context: list[int] | None = None) -> bool:
    """Whether the ids were made from the text or the text from the ids. They differ where a tokenizer normalises."""
    spelled = "".join(tokenizer.pieces(ids, context or ())[0])
    if text == spelled or tokenizer.encode(text) == ids or tokenizer.encode(text, bos=False) == ids:
        return True
    return tokenizer.decode(tokenizer.encode(text, bos=False)).removeprefix(" ") == spelled.removeprefix(" ")
