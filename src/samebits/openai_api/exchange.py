"""What chat and text completions share: from a request to jobs, and from their tokens to a response or chunks."""

import hashlib
import json
import secrets
import time
from collections.abc import Sequence

from samebits.api import generating
from samebits.api.runtime import Runtime
from samebits.engine.generation import GenerationJob
from samebits.engine.jobs import Job
from samebits.openai_api.defaults import default_temperature
from samebits.openai_api.naming import Naming
from samebits.openai_api.schema import Generation, Json

_SAME_NAMES = (
    *("max_tokens", "temperature", "top_p", "top_k", "min_p", "n", "seed", "stop", "logit_bias", "ignore_eos"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
)


class Choice:
    """Writes one reply. A whole response is one part with all of its tokens, and a stream has a part for each."""

    def __init__(self, runtime: Runtime, job: GenerationJob) -> None:
        self.runtime, self.job = runtime, job
        self.written = 0  # tokens

    def opening(self) -> Json | None:
        """The part that a stream begins with."""
        return None

    def part(self, text: str, positions: range, final: bool) -> Json:
        """`positions` count the reply's tokens."""
        raise NotImplementedError

    def token(self, position: int) -> int:
        return self.job.tokens[self.job.prompt_length + position]


class Exchange:
    """Whoever has one submits `jobs`, and then calls `response` when they are done or `chunks` as they progress."""

    id_prefix: str
    whole_object: str
    chunk_object: str
    request: Generation

    def __init__(self, runtime: Runtime, seed: int | None, naming: Naming, repeatable: bool) -> None:
        self.runtime, self._default_seed, self._naming, self._repeatable = runtime, seed, naming, repeatable
        self.choices: list[Choice] = []
        self.jobs: list[Job] = []  # in the order to submit them
        self.prompt_jobs: list[Job] = []  # those whose results come before any reply
        self._streaming: dict[int, Choice] | None = None
        self._head: Json = {
            "id": self.id_prefix + secrets.token_hex(16),
            "object": self.chunk_object if self.request.stream else self.whole_object,
            "created": 0 if repeatable else int(time.time()),
            "model": naming.name,
            "system_fingerprint": runtime.origin()["fingerprint"],
        }

    @property
    def has_streamed_all(self) -> bool:
        return self._streaming == {}

    def options(self, top_logprobs: int | None) -> Json:
        """The request's options as the Python API takes them."""
        given = {name: getattr(self.request, name) for name in _SAME_NAMES}
        if given["temperature"] is None:
            given["temperature"] = default_temperature(self.runtime)
        if given["top_p"] == 0:
            given |= {"top_p": 1.0, "top_k": 1}
        if given["top_k"] == -1:
            given["top_k"] = 0
        given["seed"] = self._default_seed if given["seed"] is None else given["seed"] % (1 << 64)
        return given | {"top_logprobs": top_logprobs}

    def response(self) -> Json:
        """Raises the error of any job that has failed."""
        _raise_any(self.jobs)
        choices = [
            self._part(index, choice.job.reply.text, len(choice.job.logprobs), final=True)
            for index, choice in enumerate(self.choices)
        ]
        response = self._head | {"choices": choices, "usage": self.usage()}
        if self._repeatable:
            response["id"] = self.id_prefix + hashlib.sha256(json.dumps(choices).encode()).hexdigest()[:32]
        return response

    def chunks(self) -> list[Json]:
        """What there is to stream since the last call. A choice's chunks are the same however they are timed."""
        parts = []
        if self._streaming is None:
            if not all(job.done.is_set() for job in self.prompt_jobs):
                return []
            _raise_any(self.prompt_jobs)
            self._streaming = dict(enumerate(self.choices))
            openings = {index: choice.opening() for index, choice in self._streaming.items()}
            parts = [{"index": index, **part, "finish_reason": None} for index, part in openings.items() if part]
        for index, choice in list(self._streaming.items()):
            job = choice.job
            while job.pieces is not None and not job.pieces.empty():
                if (piece := job.pieces.get()) is None:
                    _raise_any([job])
                    del self._streaming[index]
                parts.append(self._part(index, piece.text, 1, False) if piece else self._part(index, "", 0, True))
            if job.resume():
                self.runtime.engine.wake()
        if not self.request.stream_options.include_usage:
            return [self._head | {"choices": [part]} for part in parts]
        last = [] if self._streaming else [self._head | {"choices": [], "usage": self.usage()}]
        return [self._head | {"choices": [part], "usage": None} for part in parts] + last

    def usage(self) -> dict[str, int]:
        """It leaves out cached tokens, which vary from run to run and would tell of other callers' prompts."""
        read = sum(choice.job.prompt_length for choice in self.choices[:: self.request.n])
        written = sum(len(choice.job.logprobs) for choice in self.choices)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def _part(self, index: int, text: str, tokens: int, final: bool) -> Json:
        choice = self.choices[index]
        job, positions = choice.job, range(choice.written, choice.written + tokens)
        choice.written += tokens
        part: Json = {"index": index, "finish_reason": job.finish_reason if final else None}
        part |= choice.part(text, positions, final)
        if self.request.return_token_ids:
            part["token_ids"] = [choice.token(position) for position in positions]
            if final:
                part["prompt_token_ids"] = job.tokens[: job.prompt_length]
        if final:
            part["samebits"] = self._naming.shown(generating.output_of(self.runtime, job).to_record())
        return part


def _raise_any(jobs: Sequence[Job]) -> None:
    for job in jobs:
        if job.error:
            raise job.error
