"""What /metrics reports."""

from collections.abc import Callable
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from samebits.openai_api.exchange import Exchange

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250)


class Work(NamedTuple):
    """Of one reply."""

    first_token_seconds: float
    tokens: dict[str, int]
    passes: int


def work_of(exchange: Exchange) -> list[Work]:
    """A cancelled job may be in the middle of a pass, so this reads only its plain counts."""
    return [
        Work(
            job.first_token_at - job.submitted_at,
            {"prompt": job.prompt_length, "cached": job.cached_tokens or 0, "generated": len(job.logprobs)},
            job.passes,
        )
        for job in (choice.job for choice in exchange.choices if choice.job.passes)
    ]


class Metrics:
    def __init__(self, queued: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("samebits_queued_replies", "Replies that are running or waiting", registry=registry).set_function(queued)
        self._requests = Counter("samebits_requests", "Requests that ended", ["route", "status"], registry=registry)
        self._tokens = Counter("samebits_tokens", "Tokens, by kind", ["kind"], registry=registry)
        self._passes = Counter("samebits_reply_passes", "Passes that gave a reply tokens", registry=registry)
        self._seconds = Histogram(
            "samebits_request_seconds", "Time to the end of a response", ["route"], buckets=_SECONDS, registry=registry
        )
        self._first_token = Histogram(
            "samebits_first_token_seconds", "Time to a reply's first token", buckets=_SECONDS, registry=registry
        )

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_work(self, replies: list[Work]) -> None:
        for reply in replies:
            self._first_token.observe(reply.first_token_seconds)
            for kind, count in reply.tokens.items():
                self._tokens.labels(kind).inc(count)
            self._passes.inc(reply.passes)
