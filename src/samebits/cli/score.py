"""`samebits score`."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from samebits.cli import inputs, score_lines, terminal
from samebits.cli.loading import load
from samebits.cli.options import DEFAULT_MODEL, AsJson, EngineOptions, ModelName, ModelOptions, TextFile, TopLogprobs
from samebits.errors import InputError

if TYPE_CHECKING:
    from samebits.api.model import Model
    from samebits.api.results import Score


def score(
    loading: ModelOptions,
    engine: EngineOptions,
    text: Annotated[str | None, Argument(help="The text to score, or - for stdin.")] = None,
    file: TextFile = None,
    lines: Annotated[
        Path | None, Option(help="Score each line of this file (- for stdin) on its own, and print words as TSV.")
    ] = None,
    name: ModelName = DEFAULT_MODEL,
    context: Annotated[str | None, Option(help="Text that comes first and is not scored.")] = None,
    bos: Annotated[bool | None, Option(help="Begin with the BOS token. By default, the tokenizer decides.")] = None,
    top_logprobs: TopLogprobs = None,
    as_json: AsJson = False,
) -> None:
    """Show each token's log-prob, then the total and the perplexity."""
    if lines and (text is not None or file):
        raise InputError("--lines takes the place of a text or --file")
    if lines and top_logprobs and not as_json:
        raise InputError("--top-logprobs with --lines needs --json")
    sentences = score_lines.read(lines) if lines else {}
    text = None if lines else inputs.read_text(text, file)
    with load(name, loading, engine) as model:
        scorer = partial(
            model.score, context=context, bos="auto" if bos is None else bos, top_logprobs=top_logprobs or 0
        )
        if lines:
            score_lines.show(scorer, sentences, as_json)
        elif as_json:
            terminal.write_json(scorer(text).to_dict())
        else:
            _show_tokens(model, scorer(text))


def _show_tokens(model: "Model", scored: "Score") -> None:
    rows = [["token", "id", "log-prob", "probability", "likeliest" if scored.top_logprobs else ""]]
    for index, logprob in enumerate(scored.logprobs):
        numbers = ["-", "-"] if logprob is None else [f"{logprob:.4f}", f"{math.exp(logprob):.4g}"]
        likeliest = (scored.top_logprobs[index] if scored.top_logprobs else None) or []
        others = ", ".join(f"{model.decode([token])!r} {value:.4f}" for token, value in likeliest)
        rows.append([repr(scored.pieces[index]), str(scored.token_ids[index]), *numbers, others])
    terminal.write_table(rows, right_aligned=(1, 2, 3))
    unscored = scored.logprobs.count(None)
    if scored.total is not None:
        terminal.write(
            f"total log-prob {scored.total:.4f}, perplexity {scored.perplexity:.4f}, "
            f"tokens scored {len(scored.logprobs) - unscored:,}\n"
        )
    if unscored:
        terminal.note("The first token has nothing before it, so it has no log-prob: --bos or --context gives it one.")
