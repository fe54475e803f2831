"""CTranslate2's Generator."""

import json
import os
import sys
import time
from pathlib import Path

from . import Job, Reply, Request


def _sampling(options: dict[str, float]) -> dict[str, float]:
    """It has no presence or frequency penalty."""
    names = {
        "temperature": "sampling_temperature",
        "top_p": "sampling_topp",
        "repetition_penalty": "repetition_penalty",
    }
    return {"sampling_topk": 0 if options else 1} | {names[name]: options[name] for name in names if name in options}


class Engine:
    def __init__(self, threads: int, folder: str, environment: dict[str, str]) -> None:
        os.environ.update(environment)  # read on import
        # Its converters import these when they can, which would count against its peak memory.
        sys.modules.update(torch=None, transformers=None)
        import ctranslate2

        self.pid = os.getpid()
        self.generator = ctranslate2.Generator(folder, compute_type="int8", intra_threads=threads)
        self.vocabulary = json.loads((Path(folder) / "vocabulary.json").read_text(encoding="utf-8"))

    def generate(self, request: Request) -> Reply:
        tokens = [self.vocabulary[token_id] for token_id in request.token_ids]
        # A static prompt is CTranslate2's prefix cache.
        static_prompt, prompt = (tokens[:-1], tokens[-1:]) if request.keep_prefix else (None, tokens)
        arrivals: list[float] = []
        start = time.perf_counter()
        self.generator.generate_batch(
            [prompt],
            static_prompt=static_prompt,
            max_length=request.max_tokens,
            min_length=request.max_tokens if request.ignore_eos else 0,
            include_prompt_in_result=False,
            **_sampling(request.sampling),
            callback=lambda _: arrivals.append(time.perf_counter()),
        )
        return Reply(len(arrivals), arrivals[0] - start, arrivals[-1] - arrivals[0])

    def run(self, job: Job) -> int | None:
        if job.json_schema:
            return None
        prompts = [[self.vocabulary[token_id] for token_id in prompt] for prompt in job.prompts]
        if not job.max_tokens:
            self.generator.score_batch(prompts, max_batch_size=512, batch_type="tokens", max_input_length=0)
            return sum(map(len, prompts))
        lengths = {"max_length": job.max_tokens, "min_length": job.max_tokens, "include_prompt_in_result": False}
        results = self.generator.generate_batch(prompts, num_hypotheses=job.n, **lengths, **_sampling(job.sampling))
        return sum(len(ids) for result in results for ids in result.sequences_ids)

    def close(self) -> None:
        self.generator.unload_model()
