"""From what a caller asks to the ids of prompts."""

import contextlib
from collections.abc import Sequence
from typing import Any

from samebits.api import options
from samebits.api.runtime import Runtime
from samebits.errors import InputError
from samebits.text.infill import infill_prompt, infill_stops


def for_texts(
    runtime: Runtime, prompts: Sequence[Any], many: bool, suffix: Any, given: dict[str, Any]
) -> list[list[int]]:
    """Each prompt is a text or a list of ids. With a suffix, what ends a middle joins the stop strings in `given`."""
    tokenizer, fills = runtime.tokenizer, suffix not in (None, "")
    if fills:
        if not all(isinstance(text, str) for text in (suffix, *prompts)):
            raise InputError("with a suffix, both it and the prompt must be text")
        runtime.text("the suffix", suffix)
        stops = options.resolve(runtime.defaults, {"stop": given.get("stop")}, runtime.program).stop
        given["stop"] = stops + infill_stops(tokenizer)
    encoded = []
    for index, prompt in enumerate(prompts):
        name = f"prompt {index}" if many else "the prompt"
        if isinstance(prompt, str):
            text = runtime.text(name, prompt)
            prompt = infill_prompt(tokenizer, text, suffix) if fills else tokenizer.encode(text)
        encoded.append(runtime.ids(name, prompt))
    return encoded


def for_chat(runtime: Runtime, messages: Any, tools: Any, date: Any, template_kwargs: Any) -> list[int]:
    with contextlib.suppress(RecursionError):  # encode_chat refuses such nesting by name
        runtime.text("the conversation", str((messages, tools, template_kwargs)))
    return runtime.ids("the chat", runtime.tokenizer.encode_chat(messages, tools, date, template_kwargs))
