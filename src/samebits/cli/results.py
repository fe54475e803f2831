"""Prints replies, their statistics, and any result as JSON."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from samebits.cli import drafts, terminal
from samebits.cli.groups import given
from samebits.cli.options import SamplingOptions
from samebits.errors import InputError

if TYPE_CHECKING:
    from samebits.api.generating import Stream
    from samebits.api.model import Model
    from samebits.api.results import Output


def identity(model: Model) -> dict[str, Any]:
    return {"model": model.name, "revision": model.revision, "fingerprint": model.fingerprint}


@dataclass(frozen=True)
class Display:
    """Made before the model is loaded, so that options that do not go together are refused at once."""

    sampling: SamplingOptions
    as_json: bool
    show_drafts: bool

    def __post_init__(self) -> None:
        if not self.as_json and (self.sampling.top_logprobs or self.sampling.hidden_states):
            raise InputError("--top-logprobs and --hidden-states need --json")
        if self.show_drafts and (self.as_json or self.sampling.n not in (None, 1)):
            raise InputError("--show-drafts colours one streamed reply; with --json or --n, see stats.proposers")

    def show(self, model: Model, request: Callable[..., Any], on_text: Callable[[str], None] = lambda _: None) -> None:
        """`request` takes the options. A single reply is streamed, and `on_text` sees each piece of it."""
        if self.sampling.n in (None, 1):
            outputs = [self._follow(request(**given(self.sampling), stream=True), on_text)]
        else:
            outputs = request(**given(self.sampling))
        for output in outputs:
            if self.as_json:
                terminal.write_json(output.to_dict())
            elif len(outputs) > 1:
                terminal.write(f"--- sample {output.sample_index} ---\n{output.text}\n")
            terminal.note(_statistics(output, model.context_length))
            if self.show_drafts:
                drafts.explain(output.stats)

    def _follow(self, stream: Stream, on_text: Callable[[str], None]) -> Output:
        started = False
        try:
            with stream:
                for piece in stream:
                    started = True
                    on_text(piece.text)
                    if not self.as_json:
                        terminal.write(piece.text, drafts.colour(piece.proposers[-1]) if self.show_drafts else None)
        finally:
            if started and not self.as_json:
                terminal.write("\n")
        assert stream.output is not None
        return stream.output


def _statistics(output: Output, context_length: int) -> str:
    stats = output.stats
    parts = [f"{stats.generated_tokens:,} token{'' if stats.generated_tokens == 1 else 's'}"]
    if stats.generated_tokens > 1:
        parts.append(f"{stats.decode_tokens_per_second:,.1f} tokens/s")
    if stats.drafted_tokens:
        parts.append(f"{stats.tokens_per_pass:.2f} tokens per pass")
    if stats.generated_tokens:
        parts.append(f"first token in {stats.first_token_seconds:.2f} s")
    if output.settings.temperature:
        parts.append(f"seed {output.seed}")
    if stats.looped:
        parts.append("ends in a loop")
    if output.finish_reason == "length":
        full = stats.prompt_tokens + stats.generated_tokens >= context_length
        parts.append(
            f"cut off: the context of {context_length:,} tokens is full" if full else "cut off by --max-tokens"
        )
    return ", ".join(parts)
