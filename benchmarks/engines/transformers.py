"""transformers on the CPU, with random weights in a config's shape."""

import os
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from . import Reply, Request


class Clock:
    """A streamer, which is given the prompt and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        """Required of a streamer; nothing is buffered."""


class Engine:
    def __init__(self, threads: int, config: dict, dtype: str) -> None:
        self.pid = os.getpid()
        torch.set_num_threads(threads)
        self.model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config), dtype=dtype).eval()

    def generate(self, request: Request) -> Reply:
        clock, count = Clock(), request.max_tokens
        prompt = torch.tensor([request.token_ids])
        self.model.generate(prompt, max_new_tokens=count, min_new_tokens=count, do_sample=False, streamer=clock)
        start, first, last = clock.times[0], clock.times[1], clock.times[-1]
        return Reply(len(clock.times) - 1, first - start, last - first)

    def close(self) -> None:
        del self.model
