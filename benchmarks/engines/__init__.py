"""One adapter per engine. Each module has an `Engine(threads, **settings)` that follows `Adapter`."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Request:
    token_ids: list[int]
    max_tokens: int
    ignore_eos: bool = True
    # The same prompt comes again, so the engine should keep its keys and values.
    keep_prefix: bool = False


@dataclass(frozen=True)
class Reply:
    generated_tokens: int
    first_token_seconds: float
    decode_seconds: float  # from the first token to the last
    digest: str | None = None
    looped: bool = False
    tokens_per_pass: float | None = None


class Adapter(Protocol):
    pid: int  # the process that holds the model

    def generate(self, request: Request) -> Reply: ...

    def close(self) -> None: ...
