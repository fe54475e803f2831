"""`samebits train-jacobi`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from samebits.cli import terminal
from samebits.cli.options import MODEL_OPTION
from samebits.training.recipe import Recipe


def train_jacobi(
    name: Annotated[str, MODEL_OPTION],
    prompts: Annotated[Path, Option(metavar="FILE", help='JSON lines, each with "messages" or a "prompt".')],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="A new folder, or a run's to resume.")],
    recipe: Recipe,
    revision: Annotated[str | None, Option(help="A branch, tag or commit on the hub.")] = None,
    checkpoint_seconds: Annotated[float, Option(min=0, help="The time between checkpoints.")] = 120,
    threads: Annotated[int | None, Option(min=1, max=1024, help="By default, one for each physical core.")] = None,
) -> None:
    """Tune a model so that Jacobi decoding takes fewer passes. The same command resumes a run."""
    from samebits.training import run

    steps = terminal.Steps()

    def report(stage: str, done: float, details: str) -> None:
        """A log file gets each twentieth of the way."""
        steps.show(f"{stage}: {details}", (stage, int(20 * done)))

    used, looped = run.train_jacobi(name, prompts, output, recipe, revision, threads, checkpoint_seconds, report)
    terminal.note(f"Wrote {output}, tuned on {used:,} replies; loops left out: {looped:,}")
