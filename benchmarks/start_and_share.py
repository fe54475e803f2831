"""Times what compare.py does not: starting up, sharing cores, and drafting in batches. Prints a Markdown table."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from checkpoints import model_id
from report import table

import samebits
from samebits.tools.bench import without_drafts

COMMAND = [sys.executable, "-m", "samebits"]
Row = tuple[str, str]


def first_token_seconds(**environment: str) -> float:
    start = time.perf_counter()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "env": os.environ | environment}
    with subprocess.Popen([*COMMAND, "chat", "Why is the sky blue?", "--max-tokens", "2"], **options) as process:
        process.stdout.read(1)
        seconds = time.perf_counter() - start
        process.communicate()
    return seconds


def starting() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        yield "first token of `samebits chat`, compiling", f"{first_token_seconds(SAMEBITS_CACHE=cache):.1f} s"
        yield "the same, compiled", f"{median(first_token_seconds(SAMEBITS_CACHE=cache) for _ in range(3)):.2f} s"


def sharing() -> Iterator[Row]:
    def speeds(count: int) -> list[float]:
        arguments = ["generate", "Once", "--max-tokens", "300", "--ignore-eos", "--draft", "none", "--json"]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        processes = [subprocess.Popen([*COMMAND, *arguments], **options) for _ in range(count)]
        return [json.loads(each.communicate()[0])["stats"]["decode_tokens_per_second"] for each in processes]

    yield "the slower of two engines on the same cores, over one alone", f"{min(speeds(2)) / speeds(1)[0]:.0%}"


def batches() -> Iterator[Row]:
    lines = Path(__file__).with_name("prompts.jsonl").read_text(encoding="utf-8").splitlines()
    questions = [json.loads(line)["prompt"] for line in lines]
    with samebits.load(model_id("360M")) as model:

        def seconds(batch: int) -> float:
            """Sampled, with new seeds for each size, so that the drafter has seen none of the replies."""
            prompts, seeds = (questions * 2)[:batch], list(range(100 * batch, 101 * batch))
            model.chat(prompts, max_tokens=1)
            start = time.perf_counter()
            model.chat(prompts, max_tokens=96, temperature=0.7, seed=seeds, ignore_eos=True)
            return time.perf_counter() - start

        model.chat("Tell me about bread.", max_tokens=160, ignore_eos=True)
        for batch in (2, 4, 8, 16):
            drafted = seconds(batch)
            with without_drafts(model):
                yield f"a batch of {batch} with drafts, over without", f"{seconds(batch) / drafted:.2f}x"


if __name__ == "__main__":
    print(table(["360M, 16-bit", ""], [list(row) for part in (starting, sharing, batches) for row in part()]))
