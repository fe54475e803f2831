"""One adapter per engine. Each module has an `Engine(threads, **settings)` that follows `Adapter`."""

from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Request:
    token_ids: list[int]
    max_tokens: int
    ignore_eos: bool = True
    # The same prompt comes again, so the engine should keep its keys and values.
    keep_prefix: bool = False
    sampling: dict[str, float] = field(default_factory=dict)  # by samebits' names; greedy if empty


@dataclass(frozen=True)
class Job:
    """Prompts that are handed over together, and timed until the last reply. Without `max_tokens` they are scored."""

    prompts: list[list[int]]
    max_tokens: int = 0
    sampling: dict[str, float] = field(default_factory=dict)
    n: int = 1
    json_schema: dict | None = None  # replies then end where the document does


@dataclass(frozen=True)
class Outcome:
    tokens: int  # generated or scored
    seconds: float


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

    def run(self, job: Job) -> int | None:
        """How many tokens it generated or scored, or None if the engine does not offer this."""

    def close(self) -> None: ...
