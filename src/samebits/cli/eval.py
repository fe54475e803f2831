"""`samebits eval`."""

import contextlib
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from samebits.cli import inputs, results, terminal
from samebits.cli.eval_tasks import TaskOptions, run_tasks
from samebits.cli.loading import load
from samebits.cli.options import DEFAULT_MODEL, AsJson, EngineOptions, ModelName, ModelOptions
from samebits.errors import InputError

if TYPE_CHECKING:
    from samebits.tools.evaluate import Quality


@dataclasses.dataclass(frozen=True)
class TextOptions:
    text: Annotated[Path | None, Option(metavar="FILE", help="UTF-8 text to measure on, or - for stdin.")] = None
    against: Annotated[
        str | None, Option(metavar="BASE", help="Also compare the predictions with this model's, as it is stored.")
    ] = None
    window: Annotated[int | None, Option(help="Cut the text into pieces of this many tokens.  [default: 512]")] = None
    skip: Annotated[int, Option(help="This many tokens of each piece are only context.")] = 1


def eval(
    on_text: TextOptions,
    on_tasks: TaskOptions,
    loading: ModelOptions,
    engine: EngineOptions,
    name: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Measure a model's perplexity on a text and what it lost against another, or run lm-eval's tasks."""
    if (on_text.text is None) == (not on_tasks.tasks):
        raise InputError("give either a text to measure on with --text, or lm-eval's tasks with --tasks")
    unused, needed = (on_tasks, "--tasks") if on_text.text else (on_text, "--text")
    for field in dataclasses.fields(unused):
        if getattr(unused, field.name) != field.default:
            raise InputError(f"--{field.name.replace('_', '-')} goes with {needed}")
    if on_text.text:
        return evaluate_text(name, on_text, loading, engine, as_json)
    with load(name, loading, engine) as model:
        run_tasks(model, on_tasks, as_json)


def evaluate_text(name: str, options: TextOptions, loading: ModelOptions, engine: EngineOptions, as_json: bool) -> None:
    from samebits.api import checks
    from samebits.api.source import open_source
    from samebits.tools.evaluate import WINDOW, evaluate, require_comparable, windows_of

    assert options.text
    text = inputs.read_file(options.text)
    with contextlib.ExitStack() as stack:
        source, base = open_source(name, loading.revision), None
        context = source.program.context
        if options.against is not None:
            other = open_source(options.against)
            require_comparable(source.name, source.tokenizer, other.name, other.tokenizer)
            context = min(context, other.program.context)
        window = (
            min(WINDOW, context) if options.window is None else checks.integer("window", options.window, 2, context)
        )
        checks.integer("skip", options.skip, 1, window - 1)
        model = stack.enter_context(load(source, loading, engine, draft=None))
        if options.against is not None:
            as_stored = ModelOptions(kv_dtype=loading.kv_dtype, generation_config=False)
            base = stack.enter_context(load(other, as_stored, engine, draft=None))
        (quality,) = evaluate([model], windows_of(model, text, window), base, options.skip)
        if as_json:
            against = {"base": results.identity(base)} if base else {}
            found = {key: value for key, value in vars(quality).items() if value is not None}
            terminal.write_json(results.identity(model) | against | {"window": window, "skip": options.skip} | found)
        else:
            _show(quality)


def _show(quality: "Quality") -> None:
    rows = [["tokens scored", f"{quality.tokens:,}"], ["perplexity", f"{quality.perplexity:.4f}"]]
    if quality.base_perplexity is not None:
        rows += [
            ["perplexity of the base", f"{quality.base_perplexity:.4f}"],
            ["mean KL", f"{quality.mean_kl:.4g}"],
            ["99th-percentile KL", f"{quality.p99_kl:.4g}"],
            ["top-1 agreement", f"{quality.top1_agreement:.2%}"],
        ]
    terminal.write_table(rows, right_aligned=(1,))
