"""Times samebits beside llama.cpp, and for Mamba beside transformers, on random weights in a real model's shape."""

import argparse
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from checkpoints import write
from compare import add_timing_arguments
from contenders import GGUF_TYPES, PLAIN, PRECISIONS, add_peer_arguments
from measure import measure, plain_requests
from random_gguf import write_random_gguf
from report import plain_report
from worker import Contender


def contenders(shape: Path, precision: str, args: argparse.Namespace) -> Iterator[Contender]:
    config = json.loads(shape.read_bytes())
    yield Contender("samebits", PLAIN, {"model": config, "quantize": None if precision == "16-bit" else precision})
    for kind in GGUF_TYPES[precision]:
        file = write(args.models / f"{shape.stem}-{kind}.gguf", partial(write_random_gguf, config, kind))
        yield Contender(
            "llama.cpp", kind, {"server": str(args.llama_cpp_bin / "llama-server"), "file": str(file), "options": []}
        )
    if config["model_type"].startswith("mamba") and precision == "16-bit":
        for dtype in ("bfloat16", "float32"):
            yield Contender("transformers", dtype, {"config": config, "dtype": dtype})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", type=Path, help="config files, such as those in shapes/")
    add_peer_arguments(parser, required=True)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS[:1])
    add_timing_arguments(parser)
    args = parser.parse_args()
    requests = {case: plain_requests(case, args.rounds) for case in ("prefill-512", "decode-32")}
    for shape in args.shapes:
        for precision in args.precisions:
            print(f"### {shape.stem}, {precision}, {args.threads} threads\n", flush=True)
            lineup = list(contenders(shape, precision, args))
            size = Path(lineup[1].settings["file"]).stat().st_size
            print(*plain_report(measure(lineup, requests, args.threads, size // 2)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
