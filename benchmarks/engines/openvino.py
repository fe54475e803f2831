"""OpenVINO GenAI's LLMPipeline on the CPU."""

import json
import os
import sys
import time
from typing import Any

import numpy as np

from . import Job, Reply, Request

sys.modules.update(openvino_telemetry=None)  # otherwise it sends usage statistics
import openvino  # noqa: E402
import openvino_genai  # noqa: E402


class Clock(openvino_genai.StreamerBase):
    """Notes when tokens arrive. With drafts, several come at once."""

    def __init__(self) -> None:
        super().__init__()
        self.arrivals: list[float] = []

    def write(self, tokens: int | list[int]) -> openvino_genai.StreamingStatus:
        self.arrivals += [time.perf_counter()] * (1 if isinstance(tokens, int) else len(tokens))
        return openvino_genai.StreamingStatus.RUNNING

    def end(self) -> None:
        """Required by StreamerBase; nothing is buffered."""


def _tensor(token_ids: list[int]) -> openvino.Tensor:
    return openvino.Tensor(np.array([token_ids], dtype=np.int64))


class Engine:
    def __init__(
        self,
        threads: int,
        folder: str,
        properties: dict[str, Any],
        lookup: bool = False,
        drafter: str | None = None,
        batching: bool = False,
    ) -> None:
        self.pid = os.getpid()
        properties = {"INFERENCE_NUM_THREADS": threads, **properties}
        self.drafting: dict[str, int] = {}
        if lookup:
            properties["prompt_lookup"] = True
            self.drafting = {"num_assistant_tokens": 4, "max_ngram_size": 3}
        if drafter:
            properties["draft_model"] = openvino_genai.draft_model(drafter, "CPU", **properties)
            self.drafting = {"num_assistant_tokens": 3}
        if batching:
            scheduler = openvino_genai.SchedulerConfig()
            scheduler.enable_prefix_caching, scheduler.cache_size, scheduler.max_num_batched_tokens = True, 1, 512
            self.pipeline = openvino_genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", properties)
        else:
            self.pipeline = openvino_genai.LLMPipeline(folder, "CPU", **properties)

    def config(self, max_tokens: int, sampling: dict[str, float], **more: Any) -> openvino_genai.GenerationConfig:
        options = {"do_sample": bool(sampling), "top_k": 1 << 30, **sampling, **self.drafting, **more}
        return openvino_genai.GenerationConfig(max_new_tokens=max_tokens, **options)

    def run(self, job: Job) -> int | None:
        if self.drafting and (job.n > 1 or job.json_schema or not job.max_tokens):
            return None
        config = self.config(job.max_tokens, job.sampling, num_return_sequences=job.n, echo=not job.max_tokens)
        config.ignore_eos = not job.json_schema
        if job.json_schema:
            config.structured_output_config = openvino_genai.StructuredOutputConfig(
                json_schema=json.dumps(job.json_schema)
            )
        results = self.pipeline.generate([_tensor(prompt) for prompt in job.prompts], [config] * len(job.prompts))
        return sum(len(ids) for result in results for ids in result.m_generation_ids)

    def generate(self, request: Request) -> Reply:
        config = self.config(request.max_tokens, request.sampling, ignore_eos=request.ignore_eos)
        prompt = _tensor(request.token_ids)
        clock = Clock()
        start = time.perf_counter()
        self.pipeline.generate(prompt, config, clock)
        return Reply(len(clock.arrivals), clock.arrivals[0] - start, clock.arrivals[-1] - clock.arrivals[0])

    def close(self) -> None:
        del self.pipeline
