"""From prompts and options to generation jobs, and from those to results and streams."""

import os
import queue
import secrets
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from samebits.api import checks, options
from samebits.api.batches import collect
from samebits.api.results import Output
from samebits.api.runtime import Runtime
from samebits.backends.interface import Backend
from samebits.engine.engine import POLL_SECONDS
from samebits.engine.generation import GenerationJob, Piece
from samebits.errors import InputError, SamebitsError
from samebits.sampling.grammar import Grammars
from samebits.sampling.sampler import Sampler
from samebits.sampling.settings import Settings
from samebits.text import ReplyText, Tokenizer
from samebits.text.lark import Lark
from samebits.text.reasoning import thought_rule

LARGEST_SEED = (1 << 64) - 1
_grammars: "weakref.WeakKeyDictionary[Backend, Grammars]" = weakref.WeakKeyDictionary()


class Stream:
    """Iterates over a reply's pieces; `output` is then the whole result. Closing or dropping it stops the work."""

    def __init__(self, owner: object, runtime: Runtime, job: GenerationJob) -> None:
        self._owner = owner  # a model closes when the last reference to it goes
        self._runtime, self._job = runtime, job
        self._process = os.getpid()
        self.output: Output | None = None
        self._cancel = weakref.finalize(self, runtime.engine.cancel, [job])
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
            self.output = output_of(self._runtime, self._job)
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
            if job.resume():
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
    by_prompt = make_jobs(runtime, prompts, many, is_chat, stream, given)
    if stream:
        if many or len(by_prompt[0]) > 1:
            raise InputError("stream=True takes one prompt and n=1; open several streams to run them together")
        return Stream(owner, runtime, by_prompt[0][0])
    runtime.engine.run([job for group in by_prompt for job in group])

    def result(index: int) -> Output | list[Output]:
        outputs = [output_of(runtime, job) for job in by_prompt[index]]
        return outputs if len(outputs) > 1 else outputs[0]

    return collect([next((job.error for job in group if job.error), None) for group in by_prompt], result, many)


def make_jobs(
    runtime: Runtime, prompts: Sequence[list[int]], many: bool, is_chat: bool, stream: bool, given: dict[str, Any]
) -> list[list[GenerationJob]]:
    """For each prompt, a job for each sample. Nothing is submitted yet."""
    seeds = checks.one_each("seed", given.pop("seed", None), len(prompts))
    limits = checks.one_each("max_tokens", given.pop("max_tokens", None), len(prompts))
    schema = given.pop("json_schema", None)
    if schema is not None and given.get("grammar") is not None:
        raise InputError("give json_schema or grammar, not both")
    shared = options.resolve(runtime.defaults, given, runtime.program)
    # A drawn seed has 53 bits, to survive JSON readers that hold numbers as float64.
    seeds = [secrets.randbits(53) if seed is None else checks.integer("seed", seed, 0, LARGEST_SEED) for seed in seeds]
    by_prompt = []
    for index, (prompt, seed, limit) in enumerate(zip(prompts, seeds, limits, strict=True)):
        runtime.require_fit(f"prompt {index}" if many else "the prompt", prompt, room=1)
        own = {"max_tokens": limit}
        if schema is not None:
            own["grammar"] = _schema_grammar(runtime.tokenizer, schema, prompt if is_chat else None)
        settings = options.resolve(shared, own, runtime.program)
        jobs = []
        for sample in range(settings.n):
            sampler = make_sampler(runtime, settings, seed, sample, prompt)
            reply = ReplyText(runtime.tokenizer, prompt, settings.stop, continues_prompt=not is_chat)
            end_ids, context = runtime.end_ids, runtime.program.context
            jobs.append(GenerationJob(prompt, settings, sampler, reply, end_ids, context, stream, runtime.origin))
        by_prompt.append(jobs)
    return by_prompt


def make_sampler(runtime: Runtime, settings: Settings, seed: int, sample: int, prompt: Sequence[int]) -> Sampler:
    """One `pick` and one `push` for each token make the reply's picks, with or without a grammar."""
    backend, constraint = runtime.backend, None
    if settings.grammar is not None:
        if backend not in _grammars:
            _grammars[backend] = Grammars(runtime.tokenizer, runtime.program.vocabulary, runtime.end_ids)
        constraint = _grammars[backend].start(settings.grammar)
    return Sampler(backend, settings, seed, sample, prompt, constraint)


def _schema_grammar(tokenizer: Tokenizer, schema: Any, chat_prompt: Sequence[int] | None) -> str:
    if hasattr(schema, "model_json_schema"):
        schema = schema.model_json_schema()
    if not isinstance(schema, Mapping):
        raise InputError(f"json_schema must be a dict or a pydantic model, not {type(schema).__name__}")
    lark = Lark(tokenizer)
    return lark.grammar((thought_rule(lark, tokenizer, chat_prompt) if chat_prompt else "") + lark.json(schema))


def output_of(runtime: Runtime, job: GenerationJob) -> Output:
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
        seed=job.sampler.seed,
        sample_index=job.sampler.sample,
        settings=job.settings,
        top_logprobs=job.top_logprobs if job.settings.top_logprobs else None,
        hidden_states=hidden,
        stats=job.stats(),
        origin=job.origin,
    )
