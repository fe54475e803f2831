"""The job that writes one reply."""

import queue
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from samebits.backends.interface import PassResult
from samebits.engine.jobs import Job
from samebits.engine.rows import TokenLogprob, logprobs, require_finite, top_logprobs
from samebits.sampling.sampler import Sampler
from samebits.sampling.settings import Settings
from samebits.text import ReplyText

MOST_UNREAD = 64  # a stream this far ahead of its reader waits


@dataclass(frozen=True)
class Piece:
    """A step of a stream. The texts of all pieces join to the reply's text, and their ids to its ids."""

    text: str
    token_ids: list[int]
    logprobs: list[float]


class GenerationJob(Job):
    def __init__(
        self,
        prompt: Sequence[int],
        settings: Settings,
        sampler: Sampler,
        reply: ReplyText,
        end_ids: Collection[int],
        context: int,
        stream: bool,
    ) -> None:
        super().__init__(prompt, len(prompt) - 1)
        self.prompt_length, self.settings, self.sampler, self.reply = len(prompt), settings, sampler, reply
        self.end_ids = () if settings.ignore_eos else end_ids
        self.longest = context if settings.max_tokens is None else min(context, len(prompt) + settings.max_tokens)
        self.wants_hidden = bool(settings.hidden_states)
        self.logprobs: list[float] = []
        self.top_logprobs: list[list[TokenLogprob]] = []
        self.hidden_states: list[np.ndarray] = []
        self.finish_reason = "" if self.longest > len(prompt) else "length"
        self.pieces: queue.SimpleQueue[Piece | None] | None = queue.SimpleQueue() if stream else None
        self.passes = 0
        self.submitted_at = self.first_token_at = self.last_token_at = time.perf_counter()

    def take(self, result: PassResult, rows: range) -> bool:
        self._append(result, rows[0])
        self.last_token_at = time.perf_counter()
        if not self.passes:
            self.first_token_at = self.last_token_at
        self.passes += 1
        return bool(self.finish_reason)

    def end(self, error: BaseException | None = None) -> None:
        super().end(error)
        if self.pieces is not None:
            self.pieces.put(None)

    def _append(self, result: PassResult, row: int) -> int:
        require_finite(result, row, self.next_wanted)
        token = self.sampler.pick(result.logits[row], int(result.best[row]))
        self.sampler.push(token)
        self.tokens.append(token)
        self.next_wanted += 1
        self.logprobs.append(float(logprobs(result, row, token)))
        if self.settings.top_logprobs:
            self.top_logprobs.append(top_logprobs(result, row, self.settings.top_logprobs))
        if self.wants_hidden and result.hidden is not None:
            self.hidden_states.append(result.hidden[list(self.settings.hidden_states), row])
        ended = token in self.end_ids
        text = "" if ended else self.reply.push(token)
        if ended or self.reply.stopped or len(self.tokens) == self.longest:
            text += self.reply.finish()
            self.finish_reason = "stop" if ended or self.reply.stopped else "length"
        if self.pieces is not None:
            self.paused = self.paused or self.pieces.qsize() >= MOST_UNREAD
            self.pieces.put(Piece(text, [token], self.logprobs[-1:]))
        return token
