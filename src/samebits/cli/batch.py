"""`samebits batch`."""

import contextlib
import time
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from samebits import text_files
from samebits.cli import terminal
from samebits.cli.groups import given
from samebits.cli.loading import load, on_ray
from samebits.cli.options import DEFAULT_MODEL, EngineOptions, ModelName, ModelOptions, RayAddress, SamplingOptions
from samebits.errors import InputError

_BAR_WIDTH = 24


@dataclass(frozen=True)
class RowDefaults(SamplingOptions):
    seed: Annotated[int, Option(help="A row with no seed gets one made from this and its line number.")] = 0


def batch(
    defaults: RowDefaults,
    loading: ModelOptions,
    engine: EngineOptions,
    rows: Annotated[Path, Argument(metavar="IN.jsonl", help="A JSON object on each line, or - for stdin.")],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.jsonl", help="Resumed if it is this job's.")],
    name: ModelName = DEFAULT_MODEL,
    served_name: Annotated[
        str | None, Option(help="What OpenAI batch lines call the model. By default, the value of -m.")
    ] = None,
    ray: RayAddress = None,
    workers: Annotated[
        int | None,
        Option(min=1, max=4096, help="With --ray: copies of the model. By default, one for each GPU or machine."),
    ] = None,
) -> None:
    """Run a file of prompts, chats, texts to score or OpenAI batch lines. Run it again to resume."""
    from samebits.batch import BatchWorker
    from samebits.batch.on_ray import RayJob
    from samebits.batch.output_file import Worker, write_results

    if workers and ray is None:
        raise InputError("--workers needs --ray")
    if output == text_files.STDIN:
        raise InputError("--output must be a file, so that the job can resume")
    total = sum(1 for _ in text_files.numbered_lines(rows)) if rows != text_files.STDIN and rows.is_file() else None
    lines = text_files.numbered_lines(rows)
    if (first := next(lines, None)) is None:
        raise InputError(f"{text_files.name_of(rows)} has no rows")
    if first[1] in ("[", "{"):
        raise InputError(f"{text_files.name_of(rows)} is indented JSON: put each row on one line, as `jq -c` does")
    kept, written, failed, first_failure = 0, 0, 0, ""
    with contextlib.ExitStack() as stack:
        options = {"served_name": served_name, **given(defaults)}
        worker: Worker = (
            BatchWorker(stack.enter_context(load(name, loading, engine)), **options)
            if ray is None
            else RayJob(stack.enter_context(on_ray(ray, workers, name, loading, engine)), **options)
        )
        started = time.monotonic()
        terminal.progress(_bar(0, total, 0))
        with contextlib.closing(write_results(worker, chain([first], lines), output)) as results:
            for row, was_there in results:
                kept, written = kept + was_there, written + (not was_there)
                if row["error"]:
                    failed += 1
                    first_failure = first_failure or f"line {row['line']}: {row['error']['message']}"
                terminal.progress(_bar(kept + written, total, written / max(time.monotonic() - started, 1e-3)))
    terminal.note(
        f"{output} is complete. Rows written: {written:,}" + (f", kept from before: {kept:,}" if kept else "")
    )
    if failed:
        raise InputError(
            f"{failed:,} of {kept + written:,} rows have an error in place of a result, first {first_failure}"
        )


def _bar(done: int, total: int | None, rows_per_second: float) -> str:
    speed = f", {rows_per_second:,.1f} rows/s" if rows_per_second else ""
    if not total or done > total:
        return f"{done:,} rows{speed}"
    left = f", {timedelta(seconds=round((total - done) / rows_per_second))} left" if rows_per_second else ""
    return f"[{'#' * (_BAR_WIDTH * done // total):<{_BAR_WIDTH}}] {done:,} of {total:,} rows{speed}{left}"
