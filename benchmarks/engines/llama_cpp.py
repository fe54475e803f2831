"""llama-server on loopback. Times are the server's own, so HTTP costs it nothing."""

import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Sequence
from typing import Any

from . import Job, Reply, Request

HOST = "127.0.0.1"
_NAMES = {"repetition_penalty": "repeat_penalty"}
_SAMPLERS = {"repetition_penalty": "penalties", "temperature": "temperature", "top_p": "top_p"}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class Engine:
    def __init__(self, threads: int, server: str, file: str, options: Sequence[str]) -> None:
        self.port = free_port()
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        command = [server, "--model", file, "--host", HOST, "--port", str(self.port), "--threads", str(threads)]
        # Without --cache-ram 0 the server copies old prompts' caches aside, which only adds time and memory here.
        command += ["--parallel", "1", "--ctx-size", "8192", "--cache-ram", "0", "--no-webui", *options]
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            self.server = subprocess.Popen(command, stdout=log, stderr=log)
            self.pid = self.server.pid
            while not self.is_ready():
                if self.server.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"llama-server stopped:\n{log.read()[-2000:]}")
                time.sleep(0.02)

    def call(self, route: str, body: dict[str, Any] | None = None) -> Any:
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(f"http://{HOST}:{self.port}/{route}", data)
        request.add_header("Content-Type", "application/json")
        with self.opener.open(request) as response:
            return json.load(response)

    def is_ready(self) -> bool:
        try:
            return self.call("health")["status"] == "ok"
        except OSError:
            return False

    def complete(self, prompts: list[list[int]], count: int, sampling: dict[str, float], **more: Any) -> list[dict]:
        """Only the samplers that are asked for run: its default ones cost time even when it is greedy."""
        body: dict[str, Any] = {"temperature": 0, "top_k": 1, "samplers": ["top_k"]}
        if sampling:
            body = {_NAMES.get(name, name): value for name, value in sampling.items()}
            body["samplers"] = [sampler for name, sampler in _SAMPLERS.items() if name in sampling]
        answer = self.call("completion", body | {"prompt": prompts, "n_predict": count, "cache_prompt": True} | more)
        return [each["timings"] for each in (answer if isinstance(answer, list) else [answer])]

    def generate(self, request: Request) -> Reply:
        (timings,) = self.complete(
            [request.token_ids], request.max_tokens, request.sampling, ignore_eos=request.ignore_eos
        )
        return Reply(timings["predicted_n"], timings["prompt_ms"] / 1000, timings["predicted_ms"] / 1000)

    def run(self, job: Job) -> int | None:
        if not job.max_tokens:
            return None  # llama-server gives no log-probs of a prompt
        ending = {"json_schema": job.json_schema} if job.json_schema else {"ignore_eos": True}
        replies = self.complete(job.prompts, job.max_tokens, job.sampling, n_cmpl=job.n, **ending)
        return sum(timings["predicted_n"] for timings in replies)

    def close(self) -> None:
        self.server.terminate()
        self.server.wait()
