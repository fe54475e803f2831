"""Prints replies, their statistics, and any result as JSON."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from samebits.cli import terminal
from samebits.cli.groups import given
from samebits.cli.options import SamplingOptions
from samebits.errors import InputError

if TYPE_CHECKING:
    from samebits import Model, Output, Stream


def identity(model: Model) -> dict[str, Any]:
    return {"model": model.name, "revision": model.revision, "fingerprint": model.fingerprint}


def require_printable(sampling: SamplingOptions, as_json: bool) -> None:
    if not as_json and (sampling.top_logprobs or sampling.hidden_states):
        raise InputError("--top-logprobs and --hidden-states need --json")


def show_replies(
    model: Model,
    request: Callable[..., Any],
    sampling: SamplingOptions,
    as_json: bool,
    on_text: Callable[[str], None] = lambda text: None,
) -> None:
    """`request` takes the options. A single reply is streamed, and `on_text` sees each piece of it."""
    if sampling.n in (None, 1):
        outputs = [_follow(request(**given(sampling), stream=True), not as_json, on_text)]
    else:
        outputs = request(**given(sampling))
    for output in outputs:
        if as_json:
            terminal.write_json(identity(model) | output.to_dict())
        elif len(outputs) > 1:
            terminal.write(f"--- sample {output.sample_index} ---\n{output.text}\n")
        terminal.note(_statistics(output, model.context_length))


def _follow(stream: Stream, echo: bool, on_text: Callable[[str], None]) -> Output:
    started = False
    try:
        with stream:
            for piece in stream:
                started = True
                on_text(piece.text)
                if echo:
                    terminal.write(piece.text)
    finally:
        if echo and started:
            terminal.write("\n")
    assert stream.output is not None
    return stream.output


def _statistics(output: Output, context_length: int) -> str:
    stats = output.stats
    parts = [f"{stats.generated_tokens:,} token{'' if stats.generated_tokens == 1 else 's'}"]
    if stats.generated_tokens > 1:
        parts.append(f"{stats.decode_tokens_per_second:,.1f} tokens/s")
    if stats.generated_tokens:
        parts.append(f"first token in {stats.first_token_seconds:.2f} s")
    if output.settings.temperature:
        parts.append(f"seed {output.seed}")
    if output.finish_reason == "length":
        full = stats.prompt_tokens + stats.generated_tokens >= context_length
        parts.append(
            f"cut off: the context of {context_length:,} tokens is full" if full else "cut off by --max-tokens"
        )
    return ", ".join(parts)
