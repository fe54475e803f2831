"""Real processes over gloo give one process's bits. Each job is this file, run as a script."""

import http.client
import ipaddress
import json
import re
import sys
import time

import psutil
import pytest
from answers import answer
from scaling.ranks import observe, slow, started
from tiny_checkpoints import TINY, save_tiny_llama

import samebits
from samebits.api.ranks import join

KINDS = ("tensor_parallel", "pipeline_parallel")
BODY = {"prompt": "a", "seed": 1, "max_tokens": 8, "logprobs": 2}
DRAFTS = {"draft": "self", "draft_tokens": 3}
ODD_HEADS = {"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True}
ONE_HEAD = {"num_attention_heads": 1, "num_key_value_heads": 1}
ON_GPU = {"short": True, "device": "cuda"}
# Tiny models have 6 query heads and 2 key heads, which 3 ranks must share.
CASES = {
    "few": [
        ("bamba", "bfloat16", None, DRAFTS),
        ("qwen3_moe", "int4", None, {"short": True}),
        ("llama", "q4_k", ODD_HEADS, {"short": True}),
        ("qwen2", "int8", ONE_HEAD, {"short": True, "compile": False}),
        ("mixtral", "int8", None, {"short": True, "device": "reference"}),
    ],
    "families": [(family, "bfloat16", None, {}) for family in TINY]
    + [("mistral", "int8", None, {"draft": "jacobi"}), ("qwen3_moe", "int4", None, DRAFTS)],
    "gpu": [("qwen3_moe", "int8", None, ON_GPU), ("llama", "bfloat16", None, ON_GPU | {"draft": "self"})],
}


def run_job(ranks, *arguments):
    with started(ranks, __file__, ranks, *arguments) as processes:
        printed = [process.communicate(timeout=240) for process in processes]
        assert [process.returncode for process in processes] == [0] * ranks, printed
    return json.loads(printed[0][0])


def assert_as_one_process(found, cases):
    assert len(found) == len(cases)
    for by_kind, (family, weights, config, options) in zip(found, cases, strict=True):
        expected, _ = observe(family, weights, config, options.get("short", False))
        for kind, (seen, accepted) in zip(KINDS, by_kind, strict=True):
            assert seen == json.loads(json.dumps(expected)), (family, kind)
            assert accepted > 0 or "draft_tokens" not in options


@pytest.mark.parametrize(
    ("ranks", "cases"), [(3, "few"), pytest.param(2, "few", marks=slow), pytest.param(3, "families", marks=slow)]
)
def test_ranks_give_the_bits_and_the_record_of_one_process(ranks, cases):
    assert_as_one_process(run_job(ranks, cases), CASES[cases])


@slow
def test_the_gpu_backend_takes_part(request):
    pytest.importorskip("triton")
    if request.config.getoption("gpu"):
        pytest.skip("needs Triton's interpreter: leave out --gpu")
    assert_as_one_process(run_job(2, "gpu"), CASES["gpu"])


def test_a_server_on_two_ranks_answers_as_one_and_ends_when_a_rank_dies(tmp_path):
    with samebits.load(save_tiny_llama(tmp_path), threads=1) as model:
        expected = answer(model, "/v1/completions", BODY)[1]
    arguments = "serve", "-m", tmp_path, "--port", 0, "--tensor-parallel", 2
    with started(2, "-m", "samebits", *arguments) as (first, second):
        port = next(int(found[1]) for line in first.stderr if (found := re.search(r"127.0.0.1:(\d+)/v1", line)))

        def ask():
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("POST", "/v1/completions", json.dumps(BODY))
            return connection.getresponse()

        assert json.load(ask())["choices"] == expected["choices"]
        sockets = [each for rank in (first, second) for each in psutil.Process(rank.pid).net_connections()]
        listening = [ipaddress.ip_address(each.laddr.ip) for each in sockets if each.status == "LISTEN"]
        assert len(listening) > 2 and all(address.is_loopback for address in listening)
        second.kill()
        second.wait()
        time.sleep(1)  # gloo has noticed by then; the next test has the other case
        assert ask().status == 500
        last_line = first.communicate(timeout=60)[1].splitlines()[-1]
        assert first.returncode == 1 and re.match("error: .* rank 0 lost .* which has died", last_line)


STUCK = """
import os, time
from samebits.parallel import group
group._WATCH_SECONDS = 0.1
own = group.Group()
if own.rank:
    time.sleep(1)
    own.receive(0)
    os._exit(0)
own.send(1, "a slow rank is no dead one")
print("sent", flush=True)
with own._talking(1):
    time.sleep(60)
"""


def test_a_transfer_that_never_returns_ends_the_job_once_the_other_rank_is_dead():
    with started(2, "-c", STUCK) as (first, _):
        printed, errors = first.communicate(timeout=50)
        assert (first.returncode, printed.splitlines()[-1]) == (1, "sent")
        assert errors.splitlines()[-1] == "error: rank 0 lost rank 1, which has died or cannot be reached"


if __name__ == "__main__":
    size, cases = int(sys.argv[1]), CASES[sys.argv[2]]
    if sys.argv[2] == "gpu":
        from stand_ins import QUICK, Interpreting

        from samebits.backends.gpu import device, self_check

        stand_in = Interpreting(QUICK)
        device.current_device, self_check.prove = lambda: stand_in, lambda *_: None
    join(size, None)
    print(json.dumps([[observe(*case, **options, **{kind: size}) for kind in KINDS] for *case, options in cases]))
