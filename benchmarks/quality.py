"""What each quantisation of a model loses on a text, beside llama.cpp's files, as a Markdown table.

Windows are scored as llama-perplexity scores them: 512 tokens each, of which the last 255 count.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

from arguments import add_peer_arguments, add_timing_arguments
from checkpoints import SIZES, model_id, peer_file
from report import table

import samebits
from samebits.quantizing.run import quantize
from samebits.tools.evaluate import WINDOW, evaluate, windows_of

GGUF_TYPES, MODES = ["Q8_0", "Q4_K_M", "Q4_0"], ["int8", "int4", "int4-gptq"]
HEADER = ["Weights", "MB", "Perplexity", "llama.cpp's own", "Mean KL", "99th-percentile KL", "Top-1 agreement"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_arguments(parser, required=True)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--size", choices=["135M", *SIZES], default=SIZES[0])
    parser.add_argument("--kinds", nargs="+", choices=GGUF_TYPES + MODES, default=GGUF_TYPES + MODES)
    add_timing_arguments(parser)
    return parser.parse_args()


def prepared(kind: str, args: argparse.Namespace) -> Path:
    if kind in GGUF_TYPES:
        return peer_file(args.models, model_id(args.size), f"{kind}.gguf")
    if not (folder := peer_file(args.models, model_id(args.size), f"samebits-{kind}")).exists():
        wall, processor = time.perf_counter(), time.process_time()
        quantize(model_id(args.size), kind, folder, threads=args.threads)
        wall, processor = time.perf_counter() - wall, time.process_time() - processor
        print(f"Making {kind} took {wall:.0f} s, and {processor:.0f} s of processor time.\n", flush=True)
    return folder


def peer_perplexity(file: Path, args: argparse.Namespace) -> float:
    command = [args.llama_cpp_bin / "llama-perplexity", "-m", file, "-f", args.text, "--no-escape"]
    options = ["-c", str(WINDOW), "-t", str(args.threads)]
    result = subprocess.run(command + options, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if not (match := re.search(r"Final estimate: PPL = ([\d.]+)", result.stdout)):
        sys.exit(f"llama-perplexity failed:\n{result.stdout[-2000:]}")
    return float(match[1])


def main() -> None:
    args = parse_arguments()
    paths = {kind: prepared(kind, args) for kind in args.kinds}
    options = {"threads": args.threads, "draft": None, "cache_memory": "256MB"}
    base, *models = (samebits.load(name, **options) for name in (model_id(args.size), *paths.values()))
    windows = [ids for ids in windows_of(base, args.text.read_text(encoding="utf-8"), WINDOW) if len(ids) == WINDOW]
    qualities = evaluate(models, windows, base, skip=WINDOW // 2 + 1)
    for model in (base, *models):
        model.close()
    rows = [["bfloat16", "", f"{qualities[0].base_perplexity:.3f}", "", "", "", ""]]
    for (kind, path), found in zip(paths.items(), qualities, strict=True):
        size, own = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])), ""
        if kind in GGUF_TYPES:
            theirs = peer_perplexity(path, args)
            own = f"{theirs:.3f} ({found.perplexity / theirs - 1:+.2%})"
        divergences = f"{found.mean_kl:.4f}", f"{found.p99_kl:.3f}", f"{found.top1_agreement:.1%}"
        rows.append([kind, f"{size / 1e6:.1f}", f"{found.perplexity:.3f}", own, *divergences])
    print(f"{args.size}, {qualities[0].tokens:,} tokens scored\n\n{table(HEADER, rows)}")


if __name__ == "__main__":
    main()
