"""How a reply was made. Unlike the rest of a result, these vary from run to run."""

from collections import Counter
from dataclasses import dataclass, field

MODEL = "model"  # the proposer of a token that no drafter foresaw


@dataclass(frozen=True)
class Stats:
    prompt_tokens: int
    cached_tokens: int  # of the prompt, found in the prefix cache
    generated_tokens: int
    first_token_seconds: float  # from the call, so time in the queue counts
    decode_seconds: float  # from the first token to the last
    decode_tokens_per_second: float
    tokens_per_pass: float  # after the first token
    drafted_tokens: int  # that were given a row
    accepted_tokens: int
    accepted_histogram: list[int]  # how many passes with drafts accepted 0, 1, 2, ... of them
    mean_accepted: float  # in a pass with drafts
    acceptance: float | None  # the share of drafted positions, up to each pass's first miss, that were right
    draft_seconds: float  # of the passes that this reply was in, so replies in a batch count the same time
    verify_seconds: float
    looped: bool  # the reply ends by repeating itself, which flatters any drafter
    proposers: list[str]  # of each token


@dataclass
class Tally:
    drafted: int = 0
    misses: int = 0
    passes_by_accepted: Counter[int] = field(default_factory=Counter)
    draft_seconds: float = 0.0
    verify_seconds: float = 0.0
    proposers: list[str] = field(default_factory=list)
