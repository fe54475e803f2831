"""samebits, through its public API."""

import os

import samebits
from samebits.api.source import synthetic_source

from . import Job, Reply, Request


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
            seed=1,
            **{"temperature": self.temperature, **request.sampling},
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

    def run(self, job: Job) -> int:
        if not job.max_tokens:
            return sum(len(score.token_ids) for score in self.model.score(job.prompts))
        options = {"n": job.n, "json_schema": job.json_schema, "ignore_eos": not job.json_schema, **job.sampling}
        outs = self.model.generate(job.prompts, max_tokens=job.max_tokens, seed=1, **options)
        return sum(len(out.token_ids) for group in outs for out in (group if job.n > 1 else [group]))

    def close(self) -> None:
        self.model.close()
