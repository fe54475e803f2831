"""`samebits generate`."""

from functools import partial
from typing import Annotated

from typer import Argument

import samebits
from samebits.cli import inputs, results
from samebits.cli.groups import given
from samebits.cli.options import (
    DEFAULT_MODEL,
    AsJson,
    EngineOptions,
    ModelName,
    ModelOptions,
    SamplingOptions,
    TextFile,
)


def generate(
    sampling: SamplingOptions,
    loading: ModelOptions,
    engine: EngineOptions,
    prompt: Annotated[str | None, Argument(help="The text to continue, or - for stdin.")] = None,
    file: TextFile = None,
    name: ModelName = DEFAULT_MODEL,
    as_json: AsJson = False,
) -> None:
    """Continue raw text, with no chat template."""
    results.require_printable(sampling, as_json)
    text = inputs.read_text(prompt, file)
    with samebits.load(name, **given(loading, engine)) as model:
        results.show_replies(model, partial(model.generate, text), sampling, as_json)
