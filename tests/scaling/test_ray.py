"""The commands on a local Ray, which this file starts when run as a script."""

import contextlib
import ipaddress
import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pytest
from answers import answer
from scaling.ranks import environment, slow
from tiny_checkpoints import save_tiny_llama

import samebits
from samebits.batch import BatchWorker, RayWorker
from samebits.cli import main
from samebits.cli.options import with_ray_address
from samebits.cluster import local_ray, place

OPTIONS = ["--threads", "1", "--max-batch", "4", "--max-tokens", "8", "--temperature", "1"]
ROWS = [json.dumps({"prompt": f"é {i}", "id": i}).encode() for i in range(90)]
ODD_ROWS = [b"", b'{"prompt": "\xff"}', b'{"text": "ab", "metadata": "\\ud800"}', b"no JSON"]


class Ray(NamedTuple):
    process: psutil.Process
    address: str
    variables: dict
    folder: str

    def named(self, title):
        found = []
        for child in self.process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [child] if title in " ".join(child.cmdline()) else []
        return found

    def assert_on_loopback(self):
        listening = []
        for process in (self.process, *self.process.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                listening += [each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"]
        assert listening and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)

    @contextlib.contextmanager
    def command(self, *arguments):
        command = [sys.executable, "-m", "samebits", *map(str, arguments), "--ray", self.address]
        with subprocess.Popen(command, env=environment(**self.variables), stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()


@pytest.fixture(scope="module")
def ray():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], env=environment(), **pipes) as holder:
        yield Ray(psutil.Process(holder.pid), *json.loads(holder.stdout.readline()))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return str(save_tiny_llama(tmp_path_factory.mktemp("ray")))


def count_rows(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


@pytest.mark.parametrize("workers", [2, pytest.param(1, marks=slow)])
def test_a_resumed_job_writes_the_bytes_of_a_local_run_though_a_worker_is_killed(ray, checkpoint, tmp_path, workers):
    rows, local, found = (tmp_path / name for name in ("in.jsonl", "local.jsonl", "ray.jsonl"))
    rows.write_bytes(b"\n".join(ROWS[:6]))
    assert main(["batch", str(rows), "-m", checkpoint, "-o", str(found), *OPTIONS]) == 0
    rows.write_bytes(b"\n".join(ROWS + ODD_ROWS))
    with ray.command("batch", rows, "-m", checkpoint, "-o", found, *OPTIONS, "--workers", workers) as job:
        while count_rows(found) == 6 and job.poll() is None:
            time.sleep(0.002)
        min(ray.named("MapWorker"), key=psutil.Process.create_time).kill()
        assert count_rows(found) < len(ROWS)
        ray.assert_on_loopback()
        assert "Rows written: 87, kept from before: 6" in job.communicate(timeout=240)[1]
    assert main(["batch", str(rows), "-m", checkpoint, "-o", str(local), *OPTIONS]) == job.returncode == 1
    assert found.read_bytes() == local.read_bytes()


@slow
def test_a_worker_that_comes_back_with_other_weights_ends_the_job(ray, tmp_path):
    rows, found, model = tmp_path / "in.jsonl", tmp_path / "out.jsonl", save_tiny_llama(tmp_path / "model")
    rows.write_bytes(b"\n".join(ROWS * 20))
    with ray.command("batch", rows, "-m", model, "-o", found, *OPTIONS, "--workers", 1) as job:
        while not count_rows(found) and job.poll() is None:
            time.sleep(0.002)
        save_tiny_llama(model, seed=1)
        ray.named("MapWorker")[0].kill()
        assert re.match(
            "error: .* has fingerprint .* not the expected", job.communicate(timeout=240)[1].splitlines()[-1]
        )
    assert len({json.loads(row)["results"][0]["fingerprint"] for row in found.read_bytes().splitlines()}) == 1


@slow
def test_a_replica_is_killed_under_load_and_every_answer_is_the_same(ray, checkpoint):
    from servers import COMPLETIONS, NAME, Served, joined

    bodies = [{"prompt": f"a {i}", "seed": i, "max_tokens": 40, "logprobs": 1} for i in range(8)]
    with samebits.load(checkpoint, threads=1) as model:
        expected = [answer(model, COMPLETIONS, body, NAME)[1]["choices"] for body in bodies]
        tokens = model.encode("ab")
    options = "--port", 0, "--replicas", 2, "--threads", 1, "--served-name", NAME
    with ray.command("serve", "-m", checkpoint, *options) as server, ThreadPoolExecutor(8) as pool:
        port = next(int(found[1]) for line in server.stderr if (found := re.search(r"127.0.0.1:(\d+)/v1", line)))
        served, replicas = Served(None, port, None), ray.named("ServeReplica")
        assert len(replicas) == 2
        ray.assert_on_loopback()
        assert joined(served.complete("a 0", seed=0, max_tokens=40, stream=True), "text") == expected[0][0]["text"]
        assert served.ask("/tokenize", {"prompt": "ab"})[1]["tokens"] == tokens
        assert served.ask(COMPLETIONS, {"prompt": "a", "best_of": 2})[0] == 400
        replicas[0].suspend()  # so that it has requests when it dies
        asked = [pool.submit(served.ask, COMPLETIONS, body) for body in bodies * 3]
        assert wait(asked, timeout=1).not_done
        replicas[0].kill()
        assert [each.result(240)[1].get("choices") for each in asked] == expected * 3
        assert served.metric('tokens_total{kind="generated"}') >= 3 * sum(
            len(c[0]["logprobs"]["tokens"]) for c in expected
        )
        server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0


def test_a_local_ray_is_on_loopback_with_a_token_and_no_dashboard(ray):
    ray.assert_on_loopback()
    assert Path(ray.folder).parent.stat().st_mode & 0o077 == 0
    assert ray.named("gcs_server") and not ray.named("dashboard.py")
    code = f"from ray._raylet import GcsClient; GcsClient('{ray.address}').internal_kv_keys(b'', None, 10)"
    variables = environment(**ray.variables | {"RAY_AUTH_TOKEN": "another"})
    refused = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True, timeout=120)
    assert "AuthenticationError" in refused.stderr


def test_the_worker_class_adds_results_and_refuses_another_fingerprint(checkpoint):
    batch = {"line": np.array([7, 3]), "row": np.array([row.decode() for row in ROWS[:2]], object), "own": [1, 2]}
    with samebits.load(checkpoint, threads=1) as model:
        worker, fingerprint = BatchWorker(model, seed=5, max_tokens=4, temperature=1), model.fingerprint
        expected = [worker(7, ROWS[0].decode()), worker(3, ROWS[1].decode())]
    on_ray = RayWorker(checkpoint, fingerprint, {"threads": 1}, seed=5, max_tokens=4, temperature=1)
    found = on_ray(batch)
    assert found["own"] == [1, 2] and list(found["result"]) == list(map(json.dumps, expected))
    with pytest.raises(samebits.InputError, match="needs the columns line"):
        on_ray({"row": batch["row"]})
    with pytest.raises(samebits.CheckpointError, match=f"not the expected {fingerprint}"):
        RayWorker(checkpoint, fingerprint, {"quantize": "int8"})(batch)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("batch --ray in.jsonl", "batch --ray=local in.jsonl"),
        ("serve --ray", "serve --ray=local"),
        ("serve --ray --host=::1", "serve --ray=local --host=::1"),
        *((same, same) for same in ("serve --ray 10.0.0.1:6379", "serve --ray auto", "chat -- --ray")),
    ],
)
def test_the_address_may_be_left_out(given, meant):
    assert with_ray_address(given.split()) == meant.split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("serve --replicas 2", "needs --ray"),
        ("batch in.jsonl -o out.jsonl --workers 2", "needs --ray"),
        ("serve --port 0 --ray ray://127.0.0.1:1", "not a Ray Client's"),
    ],
)
def test_mistakes_are_named(arguments, message, capsys):
    assert main(arguments.split()) == 1 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("nodes", "count", "options", "expected"),
    [
        ([{"CPU": 8}, {"CPU": 8}, {}], None, {}, (2, 8, 0)),
        ([{"CPU": 8}, {"CPU": 8}], 3, {}, (3, 4, 0)),
        ([{"CPU": 8}, {"CPU": 5}], None, {"threads": 2}, (6, 2, 0)),
        ([{"CPU": 4}, {"CPU": 16, "GPU": 4}], None, {}, (4, 4, 1)),
        ([{"CPU": 16, "GPU": 4}], None, {"device": "cpu"}, (1, 16, 0)),
    ],
)
def test_copies_fill_the_cluster(nodes, count, options, expected):
    copies = place(nodes, count, "model", options)
    assert (copies.count, copies.options["threads"], copies.resources["num_gpus"]) == expected


def test_too_small_a_cluster_is_reported():
    with pytest.warns(UserWarning, match="room for 1 of 2 workers"):
        place([{"CPU": 3}], 2, "model", {"threads": 2})


if __name__ == "__main__":
    with local_ray(2):
        from ray import get_runtime_context
        from ray._private.worker import _global_node

        variables = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
        variables.pop("RAY_BACKEND_LOG_LEVEL")
        print(json.dumps([get_runtime_context().gcs_address, variables, _global_node.temp_dir]), flush=True)
        sys.stdin.read()
