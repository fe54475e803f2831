"""Generates ten windows of text with random weights, and prints the time per token and the memory in each."""

import json
import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path

import psutil
from report import table

import samebits
from samebits.api.source import synthetic_source


def main(shape: Path) -> None:
    config, rows = json.loads(shape.read_bytes()), []
    window = config["sliding_window"]
    with samebits.load(synthetic_source(shape.name, config, cycling=True), draft=None) as model:
        stream = model.generate([1], max_tokens=10 * window, temperature=1, seed=0, ignore_eos=True, stream=True)
        for number in range(1, 11):
            times = [time.perf_counter() for _ in zip(range(window), stream, strict=False)]
            seconds = statistics.median(later - earlier for earlier, later in pairwise(times))
            rows.append([str(number), f"{seconds * 1e3:.2f}", f"{psutil.Process().memory_info().rss / 1e6:.0f}"])
    print(table(["window", "median ms per token", "resident MB"], rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "shapes" / "window-512.json")
