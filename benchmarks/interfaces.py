"""Times the same jobs through each interface, from the start of a process, at sizes a factor of ten apart."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from arguments import add_timing_arguments
from checkpoints import checkpoint_folder, model_id
from our_server import Ours, post
from report import table
from worker import peak_memory_bytes
from workloads import Workloads

MODEL, QUANTIZE = model_id("135M"), "int8"
_MOST_PROMPTS = 1000  # in one request to the server
_PROGRAM = f"""
import json, sys, samebits
texts, options, threads = json.load(open(sys.argv[1]))
model = samebits.load({MODEL!r}, quantize={QUANTIZE!r}, threads=threads)
model.generate(texts, **options) if options else model.score(texts)
"""


class Task(NamedTuple):
    texts: list[str]
    options: dict  # of generating; the texts are scored if there are none


def tasks(workloads: Workloads, scale: int) -> dict[str, Task]:
    sampled = {"temperature": 0.8, "seed": 1, "ignore_eos": True}
    lines = [text.strip() for text in workloads.tokenizer.batch_decode(workloads.short_texts(300 * scale))]
    return {
        f"a reply of {200 * scale:,} tokens": Task(["Once upon a time"], {"max_tokens": 200 * scale, **sampled}),
        f"{12 * scale} samples of 32": Task([workloads.passage(100)], {"max_tokens": 32, "n": 12 * scale, **sampled}),
        f"score {len(lines):,} short texts": Task(lines, {}),
        f"score {800 * scale:,} tokens": Task([workloads.passage(800 * scale)], {}),
    }


def run(*arguments: str | Path) -> int:
    """Gives the peak memory, which is polled, since a child's own figure starts from its parent's."""
    with tempfile.TemporaryFile("w+") as log:
        process, peak = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=log), 0
        while process.poll() is None:
            peak = max(peak, peak_memory_bytes(process.pid))
            time.sleep(0.02)
        if process.returncode:
            log.seek(0)
            raise SystemExit(log.read())
    return peak


def command(name: str, threads: int, *arguments: str | Path) -> int:
    return run("-m", "samebits", name, "-m", MODEL, "--quantize", QUANTIZE, "--threads", str(threads), *arguments)


def python(task: Task, file: Path, threads: int) -> int:
    file.write_text(json.dumps([*task, threads]))
    return run("-c", _PROGRAM, file)


def command_line(task: Task, file: Path, threads: int) -> int:
    file.write_text("\n".join(task.texts), encoding="utf-8")
    if not task.options:
        return command("score", threads, "--lines" if len(task.texts) > 1 else "--file", file)
    flags = [f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in task.options.items()]
    return command("generate", threads, "--file", file, *flags)


def server(task: Task, file: Path, threads: int) -> int:
    with closing(Ours(MODEL, QUANTIZE, threads)) as ours:
        for start in range(0, len(task.texts), _MOST_PROMPTS):
            options = task.options or {"max_tokens": 0, "echo": True, "logprobs": 0}
            post(ours.port, "completions", {"prompt": task.texts[start : start + _MOST_PROMPTS], **options}).read()
        return peak_memory_bytes(ours.server.pid)


def batch(task: Task, file: Path, threads: int) -> int:
    rows = [{"prompt": text, **task.options} if task.options else {"text": text} for text in task.texts]
    file.write_text("\n".join(map(json.dumps, rows)))
    return command("batch", threads, file, "-o", file.with_name("output"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    add_timing_arguments(parser)
    args = parser.parse_args()
    interfaces, workloads = [python, command_line, server, batch], Workloads(checkpoint_folder(MODEL))
    print(table(["seconds, peak MB", *(each.__name__.replace("_", " ") for each in interfaces)], []), end="")
    for sizes in zip(*(tasks(workloads, scale).items() for scale in args.scales), strict=True):
        for name, task in sizes:
            cells = [name]
            for interface in interfaces:
                with tempfile.TemporaryDirectory() as folder:
                    start = time.perf_counter()
                    peak = interface(task, Path(folder) / "input", args.threads)
                    cells.append(f"{time.perf_counter() - start:.1f}, {peak / 1e6:,.0f}")
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
