"""What a reader of a server's response sees, which must be what its record says."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from samebits.api import scoring
from samebits.api.results import Output
from samebits.api.runtime import Runtime
from samebits.errors import InputError
from samebits.openai_api.logprobs import chat_entry, likeliest, token_text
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
    logprobs: list[Any] = field(default_factory=list)  # an entry for each token; an echoed prompt's come first
    finish_reason: str | None = None

    def add(self, choice: Mapping[str, Any]) -> None:
        """A whole choice, or its next chunk."""
        self.is_chat = "text" not in choice
        said = (choice.get("message") or choice.get("delta") or {}) if self.is_chat else {"content": choice["text"]}
        self.text += said.get("content") or ""
        self.reasoning += said.get("reasoning_content") or ""
        self.token_ids += choice.get("token_ids") or []
        logprobs = choice.get("logprobs") or {}
        columns = (logprobs.get(name) or () for name in ("tokens", "token_logprobs", "top_logprobs"))
        self.logprobs += (logprobs.get("content") or ()) if self.is_chat else zip_longest(*columns)
        self.finish_reason = choice.get("finish_reason")
        self.calls += [
            (call["function"]["name"], call["function"]["arguments"]) for call in said.get("tool_calls") or ()
        ]

    def first_untrue(self, runtime: Runtime, output: Output) -> str | None:
        """The name of a field that is shown and is not the output's."""
        ending = "tool_calls" if self.calls and output.finish_reason == "stop" else output.finish_reason
        holds = {
            "text": self._has_text(runtime.tokenizer, output.prompt_token_ids, output.text),
            "token_ids": self.token_ids in ([], output.token_ids),
            "logprobs": not self.logprobs or self.logprobs == self._entries(runtime, output),
            "finish_reason": self.finish_reason in (None, ending),
        }
        return next((name for name, is_true in holds.items() if not is_true), None)

    def _entries(self, runtime: Runtime, output: Output) -> list[Any]:
        spelling = runtime.tokenizer.spelling
        results: list[Any] = [output]
        if not self.is_chat and len(self.logprobs) == len(output.prompt_token_ids) + len(output.token_ids):
            results.insert(
                0, scoring.score(runtime, output.prompt_token_ids, None, False, output.settings.top_logprobs)
            )
        rows = (row for each in results for row in zip_longest(each.token_ids, each.logprobs, each.top_logprobs or ()))
        if self.is_chat:
            return [chat_entry(spelling, token, logprob, top or ()) for token, logprob, top in rows]
        return [(token_text(spelling[token]), own, likeliest(spelling, token, own, top)) for token, own, top in rows]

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
