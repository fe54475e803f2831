"""OpenVINO GenAI's LLMPipeline on the CPU."""

import os
import sys
import time
from typing import Any

import numpy as np

from . import Reply, Request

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


class Engine:
    def __init__(
        self, threads: int, folder: str, properties: dict[str, Any], lookup: bool = False, drafter: str | None = None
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
        self.pipeline = openvino_genai.LLMPipeline(folder, "CPU", **properties)

    def generate(self, request: Request) -> Reply:
        config = openvino_genai.GenerationConfig(
            max_new_tokens=request.max_tokens, ignore_eos=request.ignore_eos, **self.drafting
        )
        prompt = openvino.Tensor(np.array([request.token_ids], dtype=np.int64))
        clock = Clock()
        start = time.perf_counter()
        self.pipeline.generate(prompt, config, clock)
        return Reply(len(clock.arrivals), clock.arrivals[0] - start, clock.arrivals[-1] - clock.arrivals[0])

    def close(self) -> None:
        del self.pipeline
