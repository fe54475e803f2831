"""Runs the GPU tests, then times samebits beside a gpt-fast-style baseline. It needs no download."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from report import table

import samebits
from samebits import system
from samebits.api.source import synthetic_source
from samebits.backends.choice import home_of
from samebits.backends.interface import PageTable, Span
from samebits.tools.bench import Bench, Workload, read_bandwidth

HERE = Path(__file__).parent
MODES = ["bfloat16", "int8", "int4"]
WORKLOAD = Workload(prompt_tokens=512, context=32, max_tokens=200, batch=1, runs=1)
ROUNDS = 3


def pass_seconds(model: samebits.Model, rows: int) -> float:
    spans, times = [Span(range(rows), WORKLOAD.context, [PageTable([0])], rows)], []
    for _ in range(21):
        start = time.perf_counter()
        model.runtime.backend.run(spans)
        times.append(time.perf_counter() - start)
    return median(times)


def measure(config: dict, mode: str) -> dict[str, str]:
    import torch
    from gpu_baseline import Baseline

    start, quantize = time.perf_counter(), None if mode == MODES[0] else mode
    source = synthetic_source("the shape", config, cycling=True)
    with samebits.load(source, quantize=quantize, device="cuda", draft=None) as model:
        model.generate([1] * WORKLOAD.context, max_tokens=1)
        first_token, home = time.perf_counter() - start, home_of(model.runtime.backend)
        bandwidth, baseline, steps = read_bandwidth(home, 1), Baseline(config, mode), WORKLOAD.max_tokens - 1
        their_prefill = median(baseline.prefill_seconds(WORKLOAD.prompt_tokens) for _ in range(ROUNDS))
        compiling = baseline.decode_seconds(WORKLOAD.context, steps)
        bench = Bench(model, WORKLOAD)
        rounds = [(bench.measure(), baseline.decode_seconds(WORKLOAD.context, steps)) for _ in range(ROUNDS)]
        one, eight = pass_seconds(model, 1), pass_seconds(model, 8)
    torch.compiler.reset()
    ours, theirs = (
        sorted((r[0] for r in rounds), key=lambda r: r.decode_tokens_per_second)[ROUNDS // 2],
        median(r[1] for r in rounds),
    )
    prefill = median(speeds.prefill_tokens_per_second for speeds, _ in rounds)
    print(f"{mode}: {home.gpu.name}, {bandwidth / 1e9:,.0f} GB/s, PyTorch {torch.__version__}", flush=True)
    return {
        "decode, tokens/s": f"{ours.decode_tokens_per_second:.1f}",
        "baseline's decode": f"{steps / theirs:.1f}",
        "ratio": f"{ours.decode_tokens_per_second * theirs / steps:.2f}x",
        "decode's share of the bandwidth": f"{ours.decode_bytes_per_second / bandwidth:.0%}",
        "a pass of 8 rows, against 1": f"{eight / one:.2f}x",
        f"prefill of {WORKLOAD.prompt_tokens}, tokens/s": f"{prefill:,.0f}",
        "baseline's prefill": f"{WORKLOAD.prompt_tokens / their_prefill:,.0f}",
        "loading, compiling and a first token, s": f"{first_token:.1f}",
        "baseline's compiling, s": f"{compiling - theirs:.1f}",
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    tests = [sys.executable, "-m", "pytest", "--gpu", "-q", "-n", str(min(system.usable_cores(), 12)), "tests/gpu"]
    status = 0 if options.no_tests else subprocess.call(tests, cwd=HERE.parent)
    with tempfile.TemporaryDirectory() as empty:  # so that the first mode compiles everything, for both
        os.environ.update(TRITON_CACHE_DIR=f"{empty}/triton", TORCHINDUCTOR_CACHE_DIR=f"{empty}/inductor")
        config, columns = json.loads((HERE / "shapes/llama-2-7b.json").read_bytes()), []
        for mode in options.modes:
            columns.append(measure(config, mode))
            rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
            print(table(["", *options.modes[: len(columns)]], rows), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
