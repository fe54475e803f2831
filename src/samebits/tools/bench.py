"""Times prefill and plain decoding through the public API."""

import contextlib
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from samebits.api.model import Model
from samebits.backends.choice import CPU, Home, home_of
from samebits.backends.cpu import bandwidth
from samebits.backends.cpu.backend import CpuBackend
from samebits.backends.interface import Backend, Plan
from samebits.errors import InputError
from samebits.program import ops


@dataclass(frozen=True)
class Workload:
    prompt_tokens: int  # of the one request whose prefill is timed
    context: int  # of each decoding request, at its start
    max_tokens: int
    batch: int
    runs: int


@dataclass(frozen=True)
class Speeds:
    prefill_tokens_per_second: float
    first_token_seconds: float
    decode_tokens_per_second: float  # of the whole batch
    decode_bytes_per_second: float
    weight_bytes: int


def bytes_per_pass(plan: Plan, workload: Workload, home: Home = CPU) -> float:
    """What a decoding pass must read on average: the weights that it uses once, and each request's state."""
    program = plan.program
    multiplied = {name for names in program.products for name in names}
    only_looked_up = {op.table for op in program.ops if isinstance(op, ops.Embed)} - multiplied
    weights: float = home.weight_bytes(plan, without=only_looked_up)
    for op in program.ops:
        if isinstance(op, ops.Experts):
            unused = (1 - op.chosen / len(op.downs)) ** workload.batch  # if routing is even
            weights -= unused * home.weight_bytes(plan, without=program.shapes.keys() - {*op.gates_and_ups, *op.downs})
    return weights + workload.batch * plan.layout.bytes_read(workload.context + workload.max_tokens / 2)


@contextlib.contextmanager
def without_drafts(model: Model) -> Iterator[None]:
    scheduler = model.runtime.engine.scheduler
    scheduler.drafting = False
    try:
        yield
    finally:
        scheduler.drafting = True


def read_bandwidth(home: Home, threads: int) -> float:
    if not home.gpu:
        return bandwidth.read_bandwidth(threads)
    from samebits.backends.gpu import measuring

    return measuring.read_bandwidth(home.gpu)


@contextlib.contextmanager
def _tracing(backend: Backend, spans: list[tuple[str, int, int, int]]) -> Iterator[None]:
    if isinstance(backend, CpuBackend):
        backend.trace = spans
        try:
            yield
        finally:
            backend.trace = None
    elif home_of(backend).gpu:
        from samebits.backends.gpu import measuring

        with measuring.tracing(spans):
            yield
    else:
        raise InputError(f"only CPU devices and GPUs can be profiled, not {backend.name}")


class Bench:
    def __init__(self, model: Model, workload: Workload) -> None:
        longest = max(workload.prompt_tokens + 1, workload.context + workload.max_tokens)
        if longest > model.context_length:
            raise InputError(f"the benchmark needs {longest:,} tokens, but the context is {model.context_length:,}")
        self._model, self._workload, self._random = model, workload, random.Random(0)
        self._home, self._prompts_made = home_of(model.runtime.backend), 0

    def measure(self, on_run: Callable[[int], None] = lambda run: None) -> Speeds:
        workload, plan = self._workload, self._model.runtime.backend.plan
        self._time_prefill()  # touches the buffers and starts the threads
        prefills, rates = [], []
        for run in range(1, workload.runs + 1):
            on_run(run)
            prefills.append(self._time_prefill())
            rates.append(self._decode_rate())
        first_token, rate = statistics.median(prefills), statistics.median(rates)
        return Speeds(
            prefill_tokens_per_second=workload.prompt_tokens / first_token,
            first_token_seconds=first_token,
            decode_tokens_per_second=rate,
            decode_bytes_per_second=rate / workload.batch * bytes_per_pass(plan, workload, self._home),
            weight_bytes=self._home.weight_bytes(plan),
        )

    def trace(self) -> dict[str, Any]:
        """One run in Chrome's trace format. Tracing launches ops one by one, so it is no run to take speeds from."""
        self._time_prefill()
        spans: list[tuple[str, int, int, int]] = []
        with _tracing(self._model.runtime.backend, spans):
            self._time_prefill()
            self._decode_rate()
        origin = spans[0][2]
        events = [
            {"name": op, "ph": "X", "ts": (start - origin) / 1e3, "dur": (end - start) / 1e3, "pid": 0, "tid": 0}
            | ({"args": {"rows": rows}} if rows else {})
            for op, rows, start, end in spans
        ]
        return {"traceEvents": events}

    def _fresh_prompt(self, length: int) -> list[int]:
        """Its first token is new, so that it shares no prefix with an earlier one."""
        vocabulary = self._model.vocabulary_size
        self._prompts_made += 1
        return [self._prompts_made % vocabulary, *self._random.choices(range(vocabulary), k=length - 1)]

    def _generate(self, prompts: list[list[int]], max_tokens: int) -> Any:
        with without_drafts(self._model):  # which say nothing about random prompts
            return self._model.generate(prompts, max_tokens=max_tokens, temperature=0, ignore_eos=True, stop=[])

    def _time_prefill(self) -> float:
        prompt = self._fresh_prompt(self._workload.prompt_tokens)
        start = time.perf_counter()
        self._generate([prompt], 1)
        return time.perf_counter() - start

    def _decode_rate(self) -> float:
        workload = self._workload
        prompts = [self._fresh_prompt(workload.context) for _ in range(workload.batch)]
        if workload.batch > 1:  # prefilled beforehand, or the first would decode while the last are still in prefill
            self._generate(prompts, 1)
        stats = [output.stats for output in self._generate(prompts, workload.max_tokens)]
        if workload.batch > 1 and any(each.cached_tokens < workload.context - 1 for each in stats):
            layout = self._model.runtime.backend.plan.layout
            size = layout.bytes_for(workload.batch * layout.pages_for_text(workload.context + workload.max_tokens))
            raise InputError(f"timing this batch needs the prefix cache, with a cache_memory of {size} bytes or more")
        start = min(each.first_token_seconds for each in stats)
        end = max(each.first_token_seconds + each.decode_seconds for each in stats)
        return sum(each.generated_tokens - 1 for each in stats) / (end - start)
