"""`samebits bench`."""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from samebits.cli import drafts, results, terminal
from samebits.cli.loading import load
from samebits.cli.options import DEFAULT_MODEL, AsJson, EngineOptions, ModelName, ModelOptions
from samebits.errors import InputError

if TYPE_CHECKING:
    from samebits.tools.bench import Speeds, Workload
    from samebits.tools.draft_bench import DraftSpeeds


def bench(
    loading: ModelOptions,
    engine: EngineOptions,
    name: ModelName = DEFAULT_MODEL,
    synthetic: Annotated[
        Path | None, Option(metavar="CONFIG", help="In place of a model, random weights in this config.json's shape.")
    ] = None,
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
    from samebits.api.source import synthetic_source
    from samebits.backends.choice import home_of
    from samebits.checkpoints.json_file import read_json_object
    from samebits.tools.bench import Bench, Workload, read_bandwidth
    from samebits.tools.draft_bench import measure_drafts

    workload = Workload(prompt_tokens, context, max_tokens, batch, runs)
    if synthetic and name != DEFAULT_MODEL:
        raise InputError("--synthetic takes the place of --model")
    source = synthetic_source(str(synthetic), read_json_object(synthetic), cycling=True) if synthetic else name
    # Nothing can draft for random weights.
    with load(source, loading, engine, max_batch=batch, draft=None if synthetic else "auto") as model:
        threads, timer, home = model.runtime.threads, Bench(model, workload), home_of(model.runtime.backend)
        setting = {**results.identity(model), "cpu": system.cpu_name(), "device": model.device, "threads": threads}
        setting["gpu"] = home.gpu and home.gpu.name
        if profile:
            terminal.progress("Tracing")
            profile.write_text(json.dumps(timer.trace()), encoding="utf-8")
        speeds = timer.measure(lambda run: terminal.progress(f"Timing run {run} of {runs}"))
        drafted = None
        if model.runtime.engine.scheduler.speculation:
            drafted = measure_drafts(model, max_tokens, lambda reply: terminal.progress(f"Timing drafts: {reply}"))
    peak = system.peak_memory()
    terminal.progress("Measuring read bandwidth")
    bandwidth = read_bandwidth(home, threads)  # last, so that its buffer is not counted as peak memory
    if as_json:
        figures = dataclasses.asdict(workload) | dataclasses.asdict(speeds)
        figures["drafts"] = dataclasses.asdict(drafted) if drafted else None
        terminal.write_json(setting | figures | {"peak_memory_bytes": peak, "machine_bytes_per_second": bandwidth})
        return
    terminal.write("{model} on {}, {device}, threads: {threads}\n".format(setting["gpu"] or setting["cpu"], **setting))
    memory = ["peak memory", f"{peak / 1e6:,.0f}", "MB", f"weights: {speeds.weight_bytes / 1e6:,.0f} MB"]
    rows = [*_plain_rows(workload, speeds, bandwidth), *(_draft_rows(drafted) if drafted else []), memory]
    terminal.write_table(rows, right_aligned=(1,))


def _plain_rows(workload: "Workload", speeds: "Speeds", bandwidth: float) -> list[list[str]]:
    prompt = f"a prompt of {workload.prompt_tokens:,} tokens"
    decoding = f"{workload.batch} x {workload.max_tokens:,} tokens from a context of {workload.context:,}, no drafts"
    share = f"{speeds.decode_bytes_per_second / bandwidth:.0%} of this machine's {bandwidth / 1e9:,.1f} GB/s"
    return [
        ["prefill", f"{speeds.prefill_tokens_per_second:,.1f}", "tokens/s", prompt],
        ["first token", f"{speeds.first_token_seconds * 1e3:,.1f}", "ms", prompt],
        ["decode", f"{speeds.decode_tokens_per_second:,.1f}", "tokens/s", decoding],
        ["decode reads", f"{speeds.decode_bytes_per_second / 1e9:,.1f}", "GB/s", share],
    ]


def _draft_rows(speeds: "DraftSpeeds") -> list[list[str]]:
    replies = f"replies: {speeds.replies}, left out for looping: {speeds.looped_replies}"
    if not (speeds.tokens_per_second and speeds.plain_tokens_per_second):
        return [["with drafts", "-", "", replies]]
    gain = f"{speeds.tokens_per_second / speeds.plain_tokens_per_second:.2f}x the same replies without"
    passes = f"passes by drafts accepted: {drafts.histogram(speeds.accepted_histogram)}"
    return [
        ["with drafts", f"{speeds.tokens_per_second:,.1f}", "tokens/s", f"{gain}; {replies}"],
        ["tokens per pass", f"{speeds.tokens_per_pass:.2f}", "", ""],
        ["accepted", f"{speeds.mean_accepted:.2f}", "a pass", passes],
        ["drafting", f"{speeds.draft_seconds:.2f}", "s", ""],
        ["verifying", f"{speeds.verify_seconds:.2f}", "s", ""],
    ]
