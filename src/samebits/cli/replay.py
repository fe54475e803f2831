"""`samebits replay`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from samebits.cli import terminal
from samebits.cli.loading import load_options
from samebits.cli.options import MODEL_OPTION, AsJson, EngineOptions, ModelOptions


def replay(
    loading: ModelOptions,
    engine: EngineOptions,
    file: Annotated[
        Path, typer.Argument(metavar="RESULT.json", help="From --json, batch, the server or Python; - for stdin.")
    ],
    name: Annotated[str | None, MODEL_OPTION] = None,
    as_json: AsJson = False,
) -> None:
    """Check stored results bit for bit. Their model is loaded as they say, unless options say otherwise."""
    from samebits.replaying.replay import replay as check

    options = load_options(loading, engine)
    if loading.generation_config:  # the default, which must not overrule a result
        del options["generation_config"]
    verdict = check(file, name, **options)
    if as_json:
        terminal.write_json({"ok": verdict.ok, **dataclasses.asdict(verdict)})
    else:
        terminal.write("".join(f"{mismatch}\n" for mismatch in verdict.mismatches))
        skipped = f"; error rows skipped: {verdict.error_rows:,}" if verdict.error_rows else ""
        good = verdict.results - len(verdict.mismatches)
        terminal.write(f"{good:,} of {verdict.results:,} results replay bit for bit{skipped}\n")
    if not verdict:
        raise typer.Exit(1)
