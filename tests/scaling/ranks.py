"""Starts a job of ranks on loopback, as torchrun would but without its own process, and what the tests run on it."""

import contextlib
import hashlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import SAMPLED, load_tiny, some_ids

TESTS = Path(__file__).parents[1]
slow = pytest.mark.skipif(not os.environ.get("SAMEBITS_SLOW_TESTS"), reason="slow: set SAMEBITS_SLOW_TESTS=1")
PROMPTS = [some_ids(70), some_ids(70)[:66] + [299, 150, 149], [3]]


def environment(**more):
    folders = [TESTS, TESTS / "gpu", *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders)), **more}


@contextlib.contextmanager
def started(count, *arguments):
    """The test holds the store, since PyTorch's own would listen on every address."""
    from torch.distributed import TCPStore

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *map(str, arguments)]
    ranks = [
        subprocess.Popen(command, env=environment(RANK=str(rank), WORLD_SIZE=str(count), **common), **pipes)
        for rank in range(count)
    ]
    try:
        yield ranks
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
        del store


def digest(array):
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()


def observe(family, weights="bfloat16", config=None, short=False, **options):
    """All that a user can see of a model, as JSON data, and how many drafted tokens it accepted."""
    prompts, count = ([[5, 299, 7]], 2) if short else (PROMPTS, 5)
    with load_tiny(family, weights, config, threads=1, chunk_size=48, **options) as model:
        outputs = model.generate(prompts, max_tokens=count, ignore_eos=True, hidden_states=[0, 1, -1], **SAMPLED)
        seen = [output.to_dict() | {"stats": None} for output in outputs]
        if not short:
            seen += [digest(model.logits(PROMPTS[1])), digest(model.hidden_states(PROMPTS[1][60:]))]
            name, shape = next(
                item for item in model.runtime.program.shapes.items() if "norm" in item[0] or "ln_" in item[0]
            )
            model.update_weights({name: np.full(shape, 0.5, np.float32)})
            seen += [model.fingerprint, model.generate([4, 5], max_tokens=2).digest]
    return seen, sum(output.stats.accepted_tokens for output in outputs)
