"""Loads contenders and gives them turns: A B C, A B C, so that a noisy minute costs all of them alike."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import psutil
from engines import Job, Outcome, Reply, Request
from worker import Contender, Worker, peak_memory_bytes

# case: (prompt tokens, new tokens)
CASES = {
    "prefill-16": (16, 1),
    "prefill-512": (512, 1),
    "decode-32": (32, 33),
    "sampled-32": (32, 33),
    "decode-2048": (2048, 33),
    "prefill-8000": (8000, 1),
    "decode-8000": (8000, 33),
}
USUAL_CASES = ["prefill-512", "decode-32", "decode-2048"]
PENALTIES = {"repetition_penalty": 1.1, "presence_penalty": 0.2, "frequency_penalty": 0.2}
CHAT = "chat"
# Ordinary tokens in any vocabulary: special ones sit at either end.
TOKEN_RANGE = range(1000, 30000)


@dataclass
class Result:
    contender: Contender
    wave: int
    load_seconds: float
    replies: dict[str, list[Any]] = field(default_factory=dict)
    peak_memory_bytes: int = 0


def random_prompt(length: int, seed: str) -> list[int]:
    return random.Random(seed).choices(TOKEN_RANGE, k=length)


def plain_requests(case: str, rounds: int) -> list[Request]:
    """Prefill gets a new prompt each round, so no cache helps. Decode keeps one, so only its first round prefills."""
    length, new_tokens = CASES[case]
    if new_tokens == 1:
        rounds = 1 if length > 4096 else 5 * rounds if length < 64 else rounds
        return [Request(random_prompt(length, f"{length} {index}"), 1) for index in range(rounds)]
    sampling = {"temperature": 0.8, "top_p": 0.9, **PENALTIES} if case.startswith("sampled") else {}
    return [Request(random_prompt(length, f"{length} 0"), new_tokens, keep_prefix=True, sampling=sampling)] * rounds


def load_wave(
    waiting: list[Contender], threads: int, weight_bytes: int, warm_up: Any, stack: ExitStack
) -> Iterator[Worker]:
    """Takes contenders off `waiting` for as long as another is likely to fit in memory."""
    budget = psutil.virtual_memory().available
    workers: list[Worker] = []
    # Proportional sizes count a file that several engines map once; the system calls such pages available.
    while waiting and (not workers or sum(w.memory_bytes() for w in workers) + 2 * weight_bytes < budget):
        print(f"  loading {waiting[0]}", file=sys.stderr)
        worker = stack.enter_context(closing(Worker(waiting.pop(0), threads)))
        worker.ask(warm_up)
        workers.append(worker)
        yield worker


def measure(
    contenders: list[Contender],
    requests: dict[str, list[Any]],
    threads: int,
    weight_bytes: int,
    warm_up: Request | Job | None = None,
) -> list[Result]:
    warm_up = warm_up or Request(random_prompt(64, "warm-up"), 8)
    results: list[Result] = []
    waiting, wave = list(contenders), 0
    while waiting:
        wave += 1
        with ExitStack() as stack:
            loaded = {
                w: Result(w.contender, wave, w.load_seconds)
                for w in load_wave(waiting, threads, weight_bytes, warm_up, stack)
            }
            for case, case_requests in requests.items():
                print(f"  {case}", file=sys.stderr)
                for request in case_requests:
                    for worker, result in loaded.items():
                        result.replies.setdefault(case, []).append(take_turn(worker, request))
            for worker, result in loaded.items():
                result.peak_memory_bytes = peak_memory_bytes(worker.model_process.pid)
        results += loaded.values()
    return results


def take_turn(worker: Worker, request: Request | Job) -> Reply | Outcome | None:
    reply = worker.ask(request)
    if isinstance(request, Request) and request.ignore_eos and reply.generated_tokens != request.max_tokens:
        raise SystemExit(f"{worker.contender} gave {reply.generated_tokens} tokens instead of {request.max_tokens}")
    return reply
