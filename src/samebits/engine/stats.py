"""How a reply was made. Unlike the rest of a result, these vary from run to run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    prompt_tokens: int
    cached_tokens: int  # of the prompt, found in the prefix cache
    generated_tokens: int
    first_token_seconds: float  # from the call, so time in the queue counts
    decode_seconds: float  # from the first token to the last
    decode_tokens_per_second: float
    tokens_per_pass: float  # after the first token
