"""Times a batch job on one Ray worker and on two, and measures what two ranks hold and send. Prints Markdown tables.

It needs two free cores and, by default, 7 to 8 minutes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from report import table

import samebits
from samebits.backends.cpu.weights import weight_bytes
from samebits.batch import BatchWorker

REPLY = {"max_tokens": 48, "temperature": 0.8, "ignore_eos": True}
KINDS = {"one process": None, "tensor": "tensor_parallel", "pipeline": "pipeline_parallel"}


def row(number: int) -> str:
    return json.dumps({"prompt": f"Story {number} begins on a quiet morning, when"})


def rows_for(model: str, seconds: float) -> int:
    """As many as one thread does in this time."""
    with samebits.load(model, threads=1, device="cpu") as loaded:
        worker, count = BatchWorker(loaded, **REPLY), min(64, round(seconds))
        started = time.perf_counter()
        list(worker.map((number, row(number)) for number in range(count)))
        return round(count * seconds / (time.perf_counter() - started))


def ray_table(model: str, seconds: float, folder: Path) -> str:
    rows, count, lines, times = folder / "in.jsonl", rows_for(model, seconds), [], []
    rows.write_text("".join(row(number) + "\n" for number in range(count)))
    options = ["--max-tokens", str(REPLY["max_tokens"]), "--temperature", str(REPLY["temperature"]), "--ignore-eos"]
    for workers in ("1", "2"):
        command = [sys.executable, "-m", "samebits", "batch", rows, "-o", folder / workers, "-m", model, *options]
        started = time.perf_counter()
        subprocess.run([*command, "--device", "cpu", "--threads", "1", "--ray", "--workers", workers], check=True)
        times.append(time.perf_counter() - started)
        is_same = (folder / workers).read_bytes() == (folder / "1").read_bytes()
        speeds = f"{times[-1]:.0f}", f"{count * REPLY['max_tokens'] / times[-1]:.0f}", f"{times[0] / times[-1]:.2f}x"
        lines.append([workers, str(count), *speeds, "yes" if is_same else "NO"])
    header = ["One-thread Ray workers", "Rows", "Seconds, with starting", "Tokens/s", "Speed-up", "Same bytes"]
    return table(header, lines)


def measure_rank(model: str, tokens: int, kind: str, folder: Path) -> None:
    """Rank 0 prints the figures. They meet through a file, so nothing listens beyond loopback."""
    import torch.distributed as dist

    ranks, pids = int(os.environ["WORLD_SIZE"]), [None] * int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", (folder / "store").as_uri(), world_size=ranks, rank=int(os.environ["RANK"]))
    dist.all_gather_object(pids, os.getpid())
    before = [psutil.Process(pid).memory_info().rss for pid in pids]
    with samebits.load(model, threads=2 // ranks, device="cpu", draft=None, **({kind: 2} if kind else {})) as loaded:
        grown = [psutil.Process(pid).memory_info().rss - rss for pid, rss in zip(pids, before, strict=True)]
        backend = loaded.runtime.backend
        held = [weight_bytes(share.plan) for share in backend.shares] if kind else [weight_bytes(backend.plan)]
        loaded.generate([1], max_tokens=4)
        earlier = dict(vars(backend.leader.group.traffic)) if kind else {}
        started = time.perf_counter()
        output = loaded.generate([2], seed=0, **REPLY | {"max_tokens": tokens})
        seconds = time.perf_counter() - started
        traffic = {name: getattr(backend.leader.group.traffic, name) - value for name, value in earlier.items()}
    print(json.dumps({"held": held, "grown": grown, "seconds": seconds, "digest": output.digest, "traffic": traffic}))


def rank_table(model: str, tokens: int, folder: Path) -> str:
    lines, results = [], []
    for label, kind in KINDS.items():
        (meeting := folder / label.replace(" ", "-")).mkdir()
        command = [sys.executable, __file__, "--model", model, "--tokens", str(tokens), "--rank", kind or "", meeting]
        count, loopback = 2 if kind else 1, "lo0" if sys.platform == "darwin" else "lo"
        shared = os.environ | {"WORLD_SIZE": str(count), "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
        ranks = [subprocess.Popen(command, env=shared | {"RANK": str(r)}, stdout=subprocess.PIPE) for r in range(count)]
        results.append(found := json.loads([rank.communicate()[0] for rank in ranks][0]))
        each = {
            name: found["traffic"].get(name, 0) / tokens
            for name in ("gathers", "bytes_sent", "bytes_received", "seconds")
        }
        lines.append(
            [
                label,
                ", ".join(f"{size / results[0]['held'][0]:.1%}" for size in found["held"]),
                ", ".join(f"{size / 1e6:,.0f}" for size in found["grown"]),
                f"{1e3 * found['seconds'] / tokens:.1f}",
                f"{each['gathers']:.0f}",
                f"{each['bytes_sent'] + each['bytes_received']:,.0f}",
                f"{1e3 * each['seconds']:.1f}",
                "yes" if found["digest"] == results[0]["digest"] else "NO",
            ]
        )
    header = ["Two threads in all", "Weights on each rank", "MB that loading adds", "ms/token", "Gathers/token"]
    return table([*header, "Bytes/token, both ways", "ms/token in gathers, with waiting", "Same digest"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--seconds", type=float, default=240, help="of work for one Ray worker; 0 leaves Ray out")
    parser.add_argument("--tokens", type=int, default=100, help="that the ranks decode")
    parser.add_argument("--rank", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank:
        return measure_rank(options.model, options.tokens, options.rank[0], Path(options.rank[1]))
    with tempfile.TemporaryDirectory() as folder:
        print(rank_table(options.model, options.tokens, Path(folder)), flush=True)
        if options.seconds:
            print(ray_table(options.model, options.seconds, Path(folder)))


if __name__ == "__main__":
    main()
