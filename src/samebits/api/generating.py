"""From prompts and options to generation jobs, and from those to results and streams."""

import dataclasses
import os
import queue
import secrets
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from samebits.api import checks, options
from samebits.api.batches import collect
from samebits.api.results import Output
from samebits.api.runtime import Runtime
from samebits.engine.engine import POLL_SECONDS
from samebits.engine.generation import MOST_UNREAD, GenerationJob, Piece
from samebits.errors import InputError, SamebitsError
from samebits.sampling.sampler import Sampler
from samebits.text import ReplyText

LARGEST_SEED = (1 << 64) - 1


class Stream:
    """Iterates over a reply's pieces; `output` is then the whole result. Closing or dropping it stops the work."""

    def __init__(self, owner: object, runtime: Runtime, job: GenerationJob, seed: int) -> None:
        self._owner = owner  # a model closes when the last reference to it goes
        self._runtime, self._job, self._seed = runtime, job, seed
        self._process = os.getpid()
        self.output: Output | None = None
        self._cancel = weakref.finalize(self, runtime.engine.cancel, [job])
        if job.finish_reason:
            job.end()
        else:
            runtime.engine.submit([job])

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Piece:
        try:
            piece = self._wait() if self._cancel.alive else None
        except BaseException:
            self.close()
            raise
        if piece is not None:
            return piece
        if self._cancel.detach():
            if self._job.error:
                raise self._job.error
            self.output = _output(self._runtime, self._job, self._seed, 0)
        raise StopIteration

    def close(self) -> None:
        self._cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait(self) -> Piece | None:
        job = self._job
        assert job.pieces is not None
        self._runtime.engine.require_waitable()
        while True:
            if job.paused and job.pieces.qsize() < MOST_UNREAD // 4:
                job.paused = False
                self._runtime.engine.wake()
            try:
                return job.pieces.get(timeout=POLL_SECONDS)
            except queue.Empty:
                if os.getpid() != self._process:
                    raise SamebitsError("this stream was opened before a fork, and belongs to the parent") from None


def generate(
    owner: object, runtime: Runtime, prompts: Sequence[list[int]], many: bool, is_chat: bool, given: dict[str, Any]
) -> Any:
    stream = checks.flag("stream", given.pop("stream", False))
    seeds = checks.one_each("seed", given.pop("seed", None), len(prompts))
    limits = checks.one_each("max_tokens", given.pop("max_tokens", None), len(prompts))
    shared = options.resolve(runtime.defaults, given, runtime.program)
    if stream and (many or shared.n > 1):
        raise InputError("stream=True takes one prompt and n=1; open several streams to run them together")
    # A drawn seed has 53 bits, to survive JSON readers that hold numbers as float64.
    seeds = [secrets.randbits(53) if seed is None else checks.integer("seed", seed, 0, LARGEST_SEED) for seed in seeds]
    jobs = []
    for index, (prompt, seed, limit) in enumerate(zip(prompts, seeds, limits, strict=True)):
        runtime.require_fit(f"prompt {index}" if many else "the prompt", prompt, room=1)
        limit = None if limit is None else checks.integer("max_tokens", limit, 0, 1 << 62)
        settings = dataclasses.replace(shared, max_tokens=limit)
        for sample in range(shared.n):
            sampler = Sampler(runtime.backend, settings, seed, sample, prompt)
            reply = ReplyText(runtime.tokenizer, prompt, settings.stop, continues_prompt=not is_chat)
            jobs.append(
                GenerationJob(prompt, settings, sampler, reply, runtime.end_ids, runtime.program.context, stream)
            )
    if stream:
        return Stream(owner, runtime, jobs[0], seeds[0])
    runtime.engine.run([job for job in jobs if not job.finish_reason])
    by_prompt = [jobs[first : first + shared.n] for first in range(0, len(jobs), shared.n)]

    def result(index: int) -> Output | list[Output]:
        outputs = [_output(runtime, job, seeds[index], sample) for sample, job in enumerate(by_prompt[index])]
        return outputs if shared.n > 1 else outputs[0]

    return collect([next((job.error for job in group if job.error), None) for group in by_prompt], result, many)


def _output(runtime: Runtime, job: GenerationJob, seed: int, sample: int) -> Output:
    token_ids = job.tokens[job.prompt_length :]
    hidden = None
    if job.wants_hidden:
        shape = (len(token_ids), len(job.settings.hidden_states), runtime.program.hidden_width)
        hidden = np.array(job.hidden_states, np.float32).reshape(shape).swapaxes(0, 1).copy()
    return Output(
        text=job.reply.text,
        token_ids=token_ids,
        logprobs=job.logprobs,
        prompt_token_ids=job.tokens[: job.prompt_length],
        finish_reason=job.finish_reason,
        seed=seed,
        sample_index=sample,
        settings=job.settings,
        top_logprobs=job.top_logprobs if job.settings.top_logprobs else None,
        hidden_states=hidden,
        stats=job.stats(),
    )
