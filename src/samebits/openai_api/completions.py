"""/v1/completions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from samebits.api import checks, generating, prompts, scoring
from samebits.api.results import Score
from samebits.api.runtime import Runtime
from samebits.engine.generation import GenerationJob
from samebits.engine.rows import TokenLogprob
from samebits.openai_api.errors import ApiError
from samebits.openai_api.exchange import Choice, Exchange
from samebits.openai_api.logprobs import likeliest, token_text
from samebits.openai_api.naming import Naming
from samebits.openai_api.schema import MOST_CHOICES, CompletionRequest, Json
from samebits.text import ScoredText
from samebits.text.spelling import Detokenizer

MOST_ECHOED_LOGPROBS = 1 << 20  # in one response, which is built in memory
_SCORED_AHEAD = 1024  # tokens: a reply finds its scored prompt in the prefix cache only if it follows soon
Entry = tuple[int, float | None, Sequence[TokenLogprob] | None, int]  # a token, its log-prob, the likeliest, its offset


@dataclass(frozen=True)
class _Prompt:
    text: str
    score: Score | None


class CompletionExchange(Exchange):
    id_prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"
    request: CompletionRequest

    def __init__(self, runtime: Runtime, body: Any, seed: int | None, naming: Naming, repeatable: bool) -> None:
        self.request = request = CompletionRequest.read(body, naming)
        super().__init__(runtime, seed, naming, repeatable)
        items, many = checks.one_or_many(request.prompt)
        if (count := len(items) * request.n) > MOST_CHOICES:
            raise ApiError(400, f"the request asks for {count:,} choices, over the limit of {MOST_CHOICES:,}", "prompt")
        if request.echo and request.suffix:
            raise ApiError(400, "echo cannot go with suffix", "echo")
        given = self.options(request.logprobs) | {"json_schema": request.response_format.output_schema()}
        encoded = prompts.for_texts(runtime, items, many, request.suffix, given)
        scores = request.echo and request.logprobs is not None
        if scores and (count := sum(map(len, encoded)) * request.n * (request.logprobs or 1)) > MOST_ECHOED_LOGPROBS:
            raise ApiError(
                400, f"echo would give {count:,} log-probs, over the limit of {MOST_ECHOED_LOGPROBS:,}", "echo"
            )
        by_prompt = generating.make_jobs(runtime, encoded, many, False, request.stream, given)
        replies: list[GenerationJob] = []
        for item, ids, jobs in zip(items, encoded, by_prompt, strict=True):
            prompt = self._scored(item, ids) if scores else _Prompt(self._text(item), None)
            self.choices += [_TextChoice(runtime, job, request, prompt) for job in jobs]
            replies += jobs
            if sum(job.prompt_length for job in replies[:: request.n]) >= _SCORED_AHEAD:
                self.jobs, replies = self.jobs + replies, []
        self.jobs += replies

    def _text(self, prompt: str | list[int]) -> str:
        return prompt if isinstance(prompt, str) else self.runtime.tokenizer.decode(prompt)

    def _scored(self, prompt: str | list[int], ids: list[int]) -> _Prompt:
        tokenizer = self.runtime.tokenizer
        if not isinstance(prompt, str):
            pieces, offsets = tokenizer.pieces(ids)
        else:
            own = tokenizer.split_scored(prompt) if prompt else ScoredText(ids, [], [], [])
            added = len(own.context_ids)  # a BOS, which has no characters in the prompt
            pieces, offsets = [""] * added + own.pieces, [(0, 0)] * added + own.offsets
        job, score = scoring.start(self.runtime, ScoredText([], ids, pieces, offsets), self.request.logprobs or 0)
        job.skips_prefix_cache &= self.request.max_tokens == 0  # or else a reply is about to need it
        if job.tokens:
            self.prompt_jobs.append(job)
            self.jobs.append(job)
        return _Prompt("".join(pieces), score)


class _TextChoice(Choice):
    def __init__(self, runtime: Runtime, job: GenerationJob, request: CompletionRequest, prompt: _Prompt) -> None:
        super().__init__(runtime, job)
        self._request, self._prompt = request, prompt
        self._detokenizer = Detokenizer(runtime.tokenizer.spelling, job.tokens)
        self._offset = len(prompt.text)  # as OpenAI counts: from the start of the prompt, echoed or not

    def opening(self) -> Json | None:
        return self._fields(self._prompt.text, self._prompt_entries()) if self._request.echo else None

    def part(self, text: str, positions: range, final: bool) -> Json:
        entries = [] if self._request.logprobs is None else [self._entry(position) for position in positions]
        if self._request.echo and not self._request.stream:
            text, entries = self._prompt.text + text, self._prompt_entries() + entries
        return self._fields(text, entries)

    def _entry(self, position: int) -> Entry:
        job, token, offset = self.job, self.token(position), self._offset
        self._offset += len(self._detokenizer.push(token))
        return token, job.logprobs[position], job.top_logprobs[position] if self._request.logprobs else (), offset

    def _prompt_entries(self) -> list[Entry]:
        if not (score := self._prompt.score):
            return []
        tops = score.top_logprobs or [None] * len(score.token_ids)
        return list(zip(score.token_ids, score.logprobs, tops, (start for start, _ in score.offsets), strict=True))

    def _fields(self, text: str, entries: list[Entry]) -> Json:
        if self._request.logprobs is None:
            return {"text": text, "logprobs": None}
        spelling = self.runtime.tokenizer.spelling
        logprobs = {
            "tokens": [token_text(spelling[token]) for token, *_ in entries],
            "token_logprobs": [logprob for _, logprob, *_ in entries],
            "top_logprobs": [likeliest(spelling, token, logprob, top) for token, logprob, top, _ in entries],
            "text_offset": [offset for *_, offset in entries],
        }
        return {"text": text, "logprobs": logprobs}
