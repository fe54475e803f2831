"""Times samebits beside llama.cpp, and for Mamba beside transformers, on random weights in a real model's shape."""

import argparse
import json
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

from arguments import add_peer_arguments, add_timing_arguments
from checkpoints import quantize_gguf, write
from contenders import GGUF_TYPES, PLAIN, PRECISIONS
from measure import CASES, measure, plain_requests
from random_gguf import write_random_gguf
from report import median_speed, table
from worker import Contender

PURE_TYPES = ["Q8_0", "Q6_K", "Q5_K", "Q5_1", "Q5_0", "Q4_K", "Q4_1", "Q4_0"]  # both engines open one such file


def gguf_file(shape: Path, kind: str, args: argparse.Namespace) -> Path:
    target = args.models / f"{shape.stem}-{kind}.gguf"
    if kind.endswith("_K"):  # which the gguf package cannot write
        return write(target, partial(quantize_gguf, args.llama_cpp_bin, gguf_file(shape, "F16", args), kind, pure=True))
    return write(target, partial(write_random_gguf, json.loads(shape.read_bytes()), kind))


def contenders(shape: Path, precision: str, args: argparse.Namespace) -> Iterator[Contender]:
    config = json.loads(shape.read_bytes())
    files = {kind: str(gguf_file(shape, kind, args)) for kind in GGUF_TYPES.get(precision, [precision])}
    quantize = precision if precision.startswith("int") else None
    yield Contender("samebits", PLAIN, {"model": files.get(precision, config), "quantize": quantize})
    for kind, file in files.items():
        yield Contender(
            "llama.cpp", kind, {"server": str(args.llama_cpp_bin / "llama-server"), "file": file, "options": []}
        )
    if config["model_type"].startswith("mamba") and precision == "16-bit":
        for dtype in ("bfloat16", "float32"):
            yield Contender("transformers", dtype, {"config": config, "dtype": dtype})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", type=Path, help="config files, such as those in shapes/")
    add_peer_arguments(parser, required=True)
    parser.add_argument("--precisions", nargs="+", choices=[*PRECISIONS, *PURE_TYPES], default=PRECISIONS[:1])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["prefill-512", "decode-32"])
    add_timing_arguments(parser)
    args = parser.parse_args()
    requests = {case: plain_requests(case, args.rounds) for case in args.cases}
    print(table(["median tokens/s: samebits, fastest peer", *args.cases, "our peak GB"], []), end="")
    for shape, precision in product(args.shapes, args.precisions):
        lineup = list(contenders(shape, precision, args))
        ours, *peers = measure(lineup, requests, args.threads, Path(lineup[1].settings["file"]).stat().st_size // 2)
        cells = [f"{shape.stem}, {precision}"]
        for case in args.cases:
            best = max(peers, key=partial(median_speed, case=case))
            own, theirs = median_speed(ours, case), median_speed(best, case)
            cells.append(f"{own:.1f}, {theirs:.1f} {best.contender.engine} ({own / theirs:.2f}x)")
        print(f"| {' | '.join(cells)} | {ours.peak_memory_bytes / 1e9:.2f} |", flush=True)


if __name__ == "__main__":
    main()
