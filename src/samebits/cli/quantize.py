"""`samebits quantize`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from samebits.cli import inputs, terminal
from samebits.cli.options import DEFAULT_MODEL, ModelName
from samebits.errors import describe_size


def quantize(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    mode: Annotated[str, Option(metavar="int8|int4|int4-gptq", help="int4-gptq is slow to make, and loses far less.")],
    name: ModelName = DEFAULT_MODEL,
    revision: Annotated[str | None, Option(help="A branch, tag or commit on the hub.")] = None,
    group_size: Annotated[int, Option(metavar="32|64|128|256", help="The weights that share a scale.")] = 32,
    calibration: Annotated[
        Path | None, Option(metavar="FILE", help="UTF-8 text for GPTQ. By default, the model samples its own.")
    ] = None,
    calibration_tokens: Annotated[int | None, Option(help="The most tokens for GPTQ.  [default: 16384]")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model that this command wrote to DIR.")] = False,
    threads: Annotated[int | None, Option(help="By default, one for each usable physical core.")] = None,
) -> None:
    """Save a smaller copy of a model."""
    from samebits.quantizing import run

    steps = terminal.Steps()
    size = run.quantize(
        name,
        mode,
        output,
        revision=revision,
        group_size=group_size,
        calibration=inputs.read_file(calibration) if calibration else None,
        calibration_tokens=calibration_tokens,
        overwrite=overwrite,
        threads=threads,
        progress=lambda message: steps.show(message, re.sub(r"\d%", "", message)),  # a log gets each tenth
    )
    terminal.note(f"Wrote {output}, with {describe_size(size)} of weights")
