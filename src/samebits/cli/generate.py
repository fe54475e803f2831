"""`samebits generate`."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from samebits.cli import inputs, results
from samebits.cli.loading import load
from samebits.cli.options import (
    DEFAULT_MODEL,
    AsJson,
    EngineOptions,
    ModelName,
    ModelOptions,
    SamplingOptions,
    ShowDrafts,
    TextFile,
)


def generate(
    sampling: SamplingOptions,
    loading: ModelOptions,
    engine: EngineOptions,
    prompt: Annotated[str | None, Argument(help="The text to continue, or - for stdin.")] = None,
    file: TextFile = None,
    name: ModelName = DEFAULT_MODEL,
    suffix: Annotated[str | None, Option(help="Fill in the middle between the prompt and this text.")] = None,
    show_drafts: ShowDrafts = False,
    as_json: AsJson = False,
) -> None:
    """Continue raw text, with no chat template."""
    display = results.Display(sampling, as_json, show_drafts)
    text = inputs.read_text(prompt, file)
    with load(name, loading, engine) as model:
        display.show(model, partial(model.generate, text, suffix=suffix))
