"""samebits, through its public API."""

import os

import samebits
from samebits.api.source import synthetic_source

from . import Reply, Request


class Engine:
    def __init__(
        self, threads: int, model: str | dict, quantize: str | None, draft: str | None = None, temperature: float = 0
    ) -> None:
        self.pid = os.getpid()
        source = synthetic_source("a shape", model, cycling=True) if isinstance(model, dict) else model
        self.model = samebits.load(source, quantize=quantize, draft=draft, threads=threads)
        self.temperature = temperature

    def generate(self, request: Request) -> Reply:
        out = self.model.generate(
            request.token_ids,
            max_tokens=request.max_tokens,
            ignore_eos=request.ignore_eos,
            temperature=self.temperature,
            seed=1,
        )
        stats = out.stats
        return Reply(
            stats.generated_tokens,
            stats.first_token_seconds,
            stats.decode_seconds,
            out.digest,
            stats.looped,
            stats.tokens_per_pass,
        )

    def close(self) -> None:
        self.model.close()
