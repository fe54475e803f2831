"""samebits, through its public API."""

import os

import samebits

from . import Reply, Request


class Engine:
    def __init__(
        self, threads: int, model: str, quantize: str | None, draft: str | None = None, temperature: float = 0
    ) -> None:
        self.pid = os.getpid()
        self.model = samebits.load(model, quantize=quantize, draft=draft, threads=threads)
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
