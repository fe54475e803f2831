"""The job that writes one reply."""

import queue
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from samebits.backends.interface import PassResult
from samebits.drafting.draft import Draft, Node
from samebits.drafting.loops import ends_in_a_loop
from samebits.drafting.speculation import Proposal
from samebits.engine.jobs import Job
from samebits.engine.rows import TokenLogprob, logprobs, require_finite, top_logprobs
from samebits.engine.stats import MODEL, Stats, Tally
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
    proposers: list[str] = field(compare=False)  # who drafted each token, which varies from run to run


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
        origin: Callable[[], dict] = dict,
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
        self._origin_now, self.origin = origin, dict[str, object]()
        self.passes, self.tally = 0, Tally()
        self.last_draft: Draft | None = None
        self.submitted_at = self.first_token_at = self.last_token_at = time.perf_counter()
        if self.finish_reason:
            self.end()

    def resume(self) -> bool:
        """For a stream's reader. Says whether the engine must be woken, because the reader has caught up."""
        caught_up = self.paused and self.pieces is not None and self.pieces.qsize() < MOST_UNREAD // 4
        if caught_up:
            self.paused = False
        return caught_up

    def take(self, result: PassResult, rows: range) -> bool:
        self._append(result, rows[0], {})
        return self._end_pass()

    def verify(self, result: PassResult, rows: range, proposal: Proposal) -> int:
        """Picks tokens exactly as `take` would, for as long as each pick has a row. Gives the last such row, or -1."""
        node, tally, accepted = proposal.draft.root, self.tally, 0
        row_of = dict(zip((node, *proposal.nodes), rows, strict=True))
        for each, row in row_of.items():
            each.prediction = int(result.best[row])
        while not self.finish_reason:
            offered = {token: child for token, child in node.children.items() if child in row_of}
            token = self._append(result, row_of[node], offered)
            if token not in offered:
                tally.misses += bool(offered)
                break
            node, accepted = offered[token], accepted + 1
        if proposal.nodes:
            tally.drafted += len(proposal.nodes)
            tally.passes_by_accepted[accepted] += 1
        self._end_pass()
        return row_of[node] - rows[0] - 1

    def end(self, error: BaseException | None = None) -> None:
        self.last_draft = None
        self.origin = self._origin_now()  # by the time that the result is read, the weights may have changed
        self.error = error  # before a stream's reader sees the end
        if self.pieces is not None:
            self.pieces.put(None)
        super().end(error)

    def stats(self) -> Stats:
        reply, tally = self.tokens[self.prompt_length :], self.tally
        decoded, seconds = max(len(reply) - 1, 0), self.last_token_at - self.first_token_at
        counts = tally.passes_by_accepted
        accepted = sum(count * passes for count, passes in counts.items())
        return Stats(
            prompt_tokens=self.prompt_length,
            cached_tokens=self.cached_tokens or 0,
            generated_tokens=len(reply),
            first_token_seconds=self.first_token_at - self.submitted_at,
            decode_seconds=seconds,
            decode_tokens_per_second=decoded / seconds if seconds else 0.0,
            tokens_per_pass=decoded / (self.passes - 1) if decoded else 1.0,
            drafted_tokens=tally.drafted,
            accepted_tokens=accepted,
            accepted_histogram=[counts[count] for count in range(max(counts, default=-1) + 1)],
            mean_accepted=accepted / counts.total() if counts else 0.0,
            acceptance=accepted / (accepted + tally.misses) if counts else None,
            draft_seconds=tally.draft_seconds,
            verify_seconds=tally.verify_seconds,
            looped=ends_in_a_loop(reply),
            proposers=tally.proposers,
        )

    def _end_pass(self) -> bool:
        self.last_token_at = time.perf_counter()
        if not self.passes:
            self.first_token_at = self.last_token_at
        self.passes += 1
        return bool(self.finish_reason)

    def _append(self, result: PassResult, row: int, offered: dict[int, Node]) -> int:
        require_finite(result, row, self.next_wanted)
        token = self.sampler.pick(result.logits[row], int(result.best[row]))
        self.tally.proposers.append(offered[token].proposer if token in offered else MODEL)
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
            self.pieces.put(Piece(text, [token], self.logprobs[-1:], self.tally.proposers[-1:]))
        return token
