"""`samebits bench`."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import samebits
from samebits.cli import results, terminal
from samebits.cli.groups import given
from samebits.cli.options import DEFAULT_MODEL, AsJson, EngineOptions, ModelName, ModelOptions

if TYPE_CHECKING:
    from samebits.tools.bench import Speeds, Workload


def bench(
    loading: ModelOptions,
    engine: EngineOptions,
    name: ModelName = DEFAULT_MODEL,
    prompt_tokens: Annotated[int, Option(min=1, help="The length of the prompt whose prefill is timed.")] = 512,
    context: Annotated[int, Option(min=1, help="The tokens that each request has when decoding starts.")] = 32,
    max_tokens: Annotated[int, Option(min=2, help="The tokens that each request generates.")] = 64,
    batch: Annotated[int, Option(min=1, max=4096, help="The requests that decode together.")] = 1,
    runs: Annotated[int, Option(min=1, help="Figures are medians of this many runs, after a warm-up.")] = 3,
    profile: Annotated[Path | None, Option(help="Write a Chrome trace by op of one more run to this file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure speed and memory, against this machine's read bandwidth."""
    from samebits import system
    from samebits.backends.cpu.bandwidth import read_bandwidth
    from samebits.tools.bench import Bench, Workload

    workload = Workload(prompt_tokens, context, max_tokens, batch, runs)
    with samebits.load(name, **{"draft": None, "max_batch": batch, **given(loading, engine)}) as model:
        threads, timer = model.runtime.threads, Bench(model, workload)
        setting = {**results.identity(model), "cpu": system.cpu_name(), "device": model.device, "threads": threads}
        if profile:
            terminal.progress("Tracing")
            profile.write_text(json.dumps(timer.trace()), encoding="utf-8")
        speeds = timer.measure(lambda run: terminal.progress(f"Timing run {run} of {runs}"))
    terminal.progress("Measuring read bandwidth")
    bandwidth = read_bandwidth(threads)  # last, so that its buffer is not counted as peak memory
    if as_json:
        figures = dataclasses.asdict(workload) | dataclasses.asdict(speeds)
        terminal.write_json(setting | figures | {"machine_bytes_per_second": bandwidth})
    else:
        terminal.write("{model} on {cpu}, {device}, threads: {threads}\n".format(**setting))
        _show(workload, speeds, bandwidth)


def _show(workload: "Workload", speeds: "Speeds", bandwidth: float) -> None:
    prompt = f"a prompt of {workload.prompt_tokens:,} tokens"
    decoding = f"{workload.batch} x {workload.max_tokens:,} tokens from a context of {workload.context:,}"
    share = f"{speeds.decode_bytes_per_second / bandwidth:.0%} of this machine's {bandwidth / 1e9:,.1f} GB/s"
    rows = [
        ["prefill", f"{speeds.prefill_tokens_per_second:,.1f}", "tokens/s", prompt],
        ["first token", f"{speeds.first_token_seconds * 1e3:,.1f}", "ms", prompt],
        ["decode", f"{speeds.decode_tokens_per_second:,.1f}", "tokens/s", decoding],
        ["decode reads", f"{speeds.decode_bytes_per_second / 1e9:,.1f}", "GB/s", share],
        [
            "peak memory",
            f"{speeds.peak_memory_bytes / 1e6:,.0f}",
            "MB",
            f"weights: {speeds.weight_bytes / 1e6:,.0f} MB",
        ],
    ]
    terminal.write_table(rows, right_aligned=(1,))
