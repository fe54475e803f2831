"""Times `samebits serve` beside llama-server through OpenAI's streamed chat API, and watches its memory.

Each of llama-server's settings gets a first round. Those with the best speed or the best time to the first token then
take turns with samebits for the other rounds. Every round has new prompts, which are the same for all.
"""

import argparse
import http.client
import json
import random
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import cycle
from statistics import median

import numpy as np
import psutil
from arguments import add_peer_arguments, add_timing_arguments, positive
from checkpoints import model_id
from contenders import Lineup
from engines import llama_cpp
from our_server import Ours, post
from report import table
from workloads import PROMPTS

ALONE_REQUESTS = 3  # in a round, when there is one client
KEPT_FOR_MANY = 2  # beyond 8 clients a round is slow, so only this many of the best settings so far are tried
MEMORY_STEPS = 8


@dataclass
class Runner:
    port: int
    sampling: dict
    speeds: list[float] = field(default_factory=list)  # tokens/s of each round
    waits: list[float] = field(default_factory=list)  # the 95th-percentile time to the first token, of each round

    def take_turn(self, prompts: list[str], clients: int, max_tokens: int) -> None:
        started = time.perf_counter()
        replies = self.ask_all(prompts, clients, max_tokens)
        self.speeds.append(sum(tokens for _, tokens in replies) / (time.perf_counter() - started))
        self.waits.append(float(np.percentile([wait for wait, _ in replies], 95)))

    def ask_all(self, prompts: list[str], clients: int, max_tokens: int) -> list[tuple[float, int]]:
        with ThreadPoolExecutor(clients) as pool:
            return list(pool.map(lambda prompt: self.ask(prompt, max_tokens=max_tokens), prompts))

    def ask(self, prompt: str, **options: object) -> tuple[float, int]:
        """The seconds to the first text, and the tokens in the reply."""
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        started, wait, last = time.perf_counter(), None, b""
        with closing(chat(self.port, prompt, self.sampling | streamed | options)) as response:
            for line in response:  # only the lines that matter are parsed, since the client shares the cores
                if line.startswith(b"data: {"):
                    last = line
                    if wait is None and any(c["delta"].get("content") for c in json.loads(line[6:])["choices"]):
                        wait = time.perf_counter() - started
        return wait or time.perf_counter() - started, json.loads(last[6:])["usage"]["completion_tokens"]


def chat(port: int, prompt: str, options: dict) -> http.client.HTTPResponse:
    return post(port, "chat/completions", {"messages": [{"role": "user", "content": prompt}], **options})


def peer_settings(lineup: Lineup) -> dict[str, dict]:
    """Each file type with and without flash attention, each way of drafting, and one cache for all slots."""
    settings = dict(lineup.llama_cpp())
    label, first = next(iter(settings.items()))
    settings[f"{label}, unified cache"] = first | {"options": (*first["options"], "--kv-unified")}
    drafting = dict(replace(lineup, drafting=True).llama_cpp())
    return settings | {label: each for label, each in drafting.items() if each not in settings.values()}


def compare(
    ours: Ours,
    settings: dict[str, dict],
    clients: int,
    prompts: Iterator[str],
    deadline: float,
    args: argparse.Namespace,
) -> dict[str, Runner]:
    sampling = {"temperature": args.temperature, "seed": 1}
    # llama-server's default samplers cost time even when it is greedy, and samebits has none of them on.
    samplers = {"top_k": 0, "samplers": ["temperature"]} if args.temperature else {"top_k": 1, "samplers": ["top_k"]}
    slots = ["--parallel", str(clients), "--ctx-size", str(clients * (256 + args.max_tokens))]
    runners = {"samebits": Runner(ours.port, sampling)}
    with ExitStack() as stack:
        for label, each in settings.items():
            engine = llama_cpp.Engine(args.threads, each["server"], each["file"], [*each["options"], *slots])
            runners[label] = Runner(stack.enter_context(closing(engine)).port, sampling | samplers)
        for runner in runners.values():
            runner.ask_all(["Hello"] * clients, clients, 2)  # every slot has then seen the system message
        playing = set(runners)
        for _ in range(args.rounds):
            started = time.monotonic()
            batch = [next(prompts) for _ in range(ALONE_REQUESTS if clients == 1 else clients)]
            for label in (label for label in runners if label in playing):
                runners[label].take_turn(batch, clients, args.max_tokens)
                print(
                    f"  {label}: {runners[label].speeds[-1]:.1f} tokens/s, {runners[label].waits[-1]:.2f} s",
                    file=sys.stderr,
                )
            seconds_each = (time.monotonic() - started) / len(playing)
            playing = {"samebits", ranked(runners)[0], quickest(runners)}
            if time.monotonic() + seconds_each * len(playing) > deadline:
                break
    return runners


def ranked(runners: dict[str, Runner]) -> list[str]:
    """The peer's settings, the fastest first."""
    return sorted(runners.keys() - {"samebits"}, key=lambda label: -median(runners[label].speeds))


def quickest(runners: dict[str, Runner]) -> str:
    return min(ranked(runners), key=lambda label: median(runners[label].waits))


def summary(runners: dict[str, Runner]) -> list[str]:
    ours, best = runners["samebits"], ranked(runners)[0]
    speed, theirs = median(ours.speeds), median(runners[best].speeds)
    waits = f"{median(ours.waits):.2f}, {median(runners[quickest(runners)].waits):.2f}"
    return [f"{speed:.1f}", f"{theirs:.1f}, {best}", f"**{speed / theirs:.2f}x**", waits, str(len(ours.speeds))]


def memory_table(ours: Ours, count: int) -> str:
    """Short requests from 16 clients, all different: whole, streamed, with log-probs, with a schema, and abandoned."""

    def request(index: int) -> None:
        schema = {"type": "json_schema", "json_schema": {"schema": {"enum": [index, "none"]}}}
        kinds = [{}, {"stream": True}, {"logprobs": True, "top_logprobs": 5}, {"response_format": schema}]
        options = [*kinds, {"stream": True, "max_tokens": 500}][index % 5]
        with closing(chat(ours.port, f"Spell {index}", {"max_tokens": 3} | options)) as response:
            response.read(1 if "max_tokens" in options else None)

    ends, sizes = np.linspace(0, count, MEMORY_STEPS + 1, dtype=int).tolist(), []
    with ThreadPoolExecutor(16) as pool:
        for start, end in zip([0, *ends], ends, strict=False):
            list(pool.map(request, range(start, end)))
            sizes.append(f"{psutil.Process(ours.server.pid).memory_info().rss / 1e6:,.0f}")
    return table(["Requests", *(f"{end:,}" for end in ends)], [["Resident MB", *sizes]])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_peer_arguments(parser, required=True)
    parser.add_argument("--size", default="360M")
    parser.add_argument("--precisions", nargs="*", choices=["int8", "16-bit"], default=["int8", "16-bit"])
    parser.add_argument("--clients", nargs="+", type=positive, default=[1, 8, 32])
    parser.add_argument("--max-tokens", type=positive, default=64)
    parser.add_argument("--temperature", type=float, default=0.0)
    parser.add_argument("--memory-requests", type=int, default=2000, help="0 leaves that measurement out")
    parser.add_argument("--minutes", type=float, default=7.5, help="for the timings; rounds are dropped to keep to it")
    add_timing_arguments(parser)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    model, rows, deadline = model_id(args.size), [], time.monotonic()
    # A round takes longer with more clients, though less than in proportion.
    shares = {clients: (clients + 8) / sum(each + 8 for each in args.clients) for clients in args.clients}
    for precision in args.precisions:
        settings = peer_settings(Lineup(model, precision, args.models, args.llama_cpp_bin, False, None))
        prompts = cycle(random.Random(0).sample(PROMPTS, len(PROMPTS)))
        with closing(Ours(model, precision, args.threads)) as ours:
            Runner(ours.port, {}).ask("Tell me a long story.", max_tokens=128)  # as after its first request
            runners: dict[str, Runner] = {}
            for clients in args.clients:
                print(f"{precision}, {clients} clients", file=sys.stderr)
                if clients > 8 and runners:
                    settings = {label: settings[label] for label in ranked(runners)[:KEPT_FOR_MANY]}
                deadline += 60 * args.minutes * shares[clients] / len(args.precisions)
                runners = compare(ours, settings, clients, prompts, deadline, args)
                rows.append([precision, str(clients), *summary(runners)])
    header = ["Weights", "Clients", "samebits, tokens/s", "llama-server's best", "Ratio"]
    print(table([*header, "p95 first token, s: ours, peer's best", "Rounds"], rows), flush=True)
    if args.memory_requests:
        with closing(Ours(model, "int8", args.threads)) as ours:
            print(memory_table(ours, args.memory_requests))


if __name__ == "__main__":
    main()
