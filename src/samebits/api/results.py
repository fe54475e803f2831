"""What generating and scoring return. Results own their data: nothing in them changes later."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samebits.engine.rows import TokenLogprob
from samebits.engine.stats import Stats
from samebits.sampling.grammar import library_version
from samebits.sampling.settings import Settings
from samebits.text import Word, group_words


def digest_of(token_ids: Sequence[int], logprobs: Sequence[float | None]) -> str:
    """SHA-256 of the ids as uint32, then the log-probs that exist as float32, little-endian."""
    known = [logprob for logprob in logprobs if logprob is not None]
    return hashlib.sha256(np.array(token_ids, "<u4").tobytes() + np.array(known, "<f4").tobytes()).hexdigest()


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, int | str):
        return value
    if dataclasses.is_dataclass(value):
        return {item.name: _plain(getattr(value, item.name)) for item in dataclasses.fields(value)}
    if isinstance(value, TokenLogprob):
        return value._asdict()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and math.isinf(value):  # JSON has no infinity
        return math.copysign(np.finfo(np.float64).max, value)
    return value.tolist() if isinstance(value, np.ndarray) else value


def _fields(result: "Output | Score", *left_out: str) -> dict[str, Any]:
    own = {name: value for name, value in vars(result).items() if name not in ("origin", *left_out)}
    if isinstance(result, Output) and result.settings.grammar is not None:
        own["versions"] = result.origin.get("versions", {}) | {"llguidance": library_version()}
    return _plain({**result.origin, **own, "digest": result.digest})


@dataclass(frozen=True)
class Output:
    text: str
    token_ids: list[int]  # with the end token, which `text` leaves out
    logprobs: list[float]  # the model's own, before bias, penalties, temperature and filters
    prompt_token_ids: list[int]
    finish_reason: str  # "stop" or "length"
    seed: int
    sample_index: int
    settings: Settings
    top_logprobs: list[list[TokenLogprob]] | None
    hidden_states: np.ndarray | None = field(compare=False)  # [layers asked for, tokens, width]
    stats: Stats = field(compare=False)
    origin: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)  # from `Runtime.origin`

    @property
    def digest(self) -> str:
        return digest_of(self.token_ids, self.logprobs)

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON data."""
        return _fields(self)

    def to_record(self) -> dict[str, Any]:
        """Just what `replay` needs, as JSON data. None of it varies between runs."""
        return _fields(self, "stats", "top_logprobs", "hidden_states")


@dataclass(frozen=True)
class Score:
    """All lists but `context_token_ids` are aligned. A first token with nothing before it has a log-prob of None."""

    token_ids: list[int]
    pieces: list[str]
    offsets: list[tuple[int, int]]
    logprobs: list[float | None]
    top_logprobs: list[list[TokenLogprob] | None] | None
    context_token_ids: list[int]
    origin: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def total(self) -> float | None:
        """None if no token has a log-prob."""
        known = [logprob for logprob in self.logprobs if logprob is not None]
        return math.fsum(known) if known else None

    @property
    def perplexity(self) -> float | None:
        total = self.total
        if total is None:
            return None
        surprise = -total / (len(self.logprobs) - self.logprobs.count(None))
        return math.exp(surprise) if surprise < 709 else math.inf

    @property
    def digest(self) -> str:
        return digest_of(self.token_ids, self.logprobs)

    def words(self) -> list[Word]:
        return group_words(self.pieces, self.logprobs)

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON data."""
        return {**_fields(self), "total": self.total, "perplexity": _plain(self.perplexity)}
