"""Queues, clients that leave, and signals."""

import contextlib
import gc
import json
import re
import signal
import socket
import subprocess
import sys
import threading
import weakref

import pytest
from servers import COMPLETIONS, Served, long_tiny, serving, until
from support import Passes, assert_idle, load_plain, some_ids
from tiny_checkpoints import save_tiny_llama

from samebits.cli import main

LONG = {"prompt": "a", "max_tokens": 1000, "ignore_eos": True}


class Held:
    """Holds the engine ahead of one pass, until released."""

    def __init__(self, model, at):
        self.reached, self.released = threading.Event(), threading.Event()
        self.passes = Passes(model, {at: lambda: (self.reached.set(), self.released.wait(30))})


@pytest.fixture
def narrow():
    with serving(load_plain(long_tiny(), threads=1, max_batch=1, chunk_size=8), max_queue=3) as served:
        yield served


def queued(served, count):
    until(lambda: served.metric("queued_replies") == count)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", [some_ids(800), [1]], ids=["in prefill", "decoding"])
def test_work_stops_when_the_client_leaves(narrow, prompt, stream):
    held = Held(narrow.model, at=5)
    connection = narrow.send(COMPLETIONS, LONG | {"prompt": prompt, "stream": stream})
    assert held.reached.wait(30)
    connection.close()
    queued(narrow, 0)
    held.released.set()
    assert_idle(narrow.model)
    assert len(held.passes.spans) == 6 + 1  # and the one that assert_idle asks for
    assert narrow.log[-1].startswith(f"{COMPLETIONS} 499")


def test_a_full_queue_is_a_429_and_whoever_leaves_it_is_dropped(narrow, plain):
    held, scheduler = Held(narrow.model, at=0), narrow.model.runtime.engine.scheduler
    connections = []
    for prompt in ("a", "b", "c"):
        connections.append(narrow.send(COMPLETIONS, {"prompt": prompt, "seed": 1}))
        queued(narrow, len(connections))
        assert held.reached.wait(30)
    status, body = narrow.ask(COMPLETIONS, LONG)
    assert (status, body["error"]["code"]) == (429, "queue_full") and narrow.ask("/health")[0] == 200
    connections.pop().close()
    queued(narrow, 2)
    assert [narrow.ask(COMPLETIONS, LONG | {"n": n})[0] for n in (2, 4)] == [429, 400]
    waiting = []
    held.passes.before[1] = lambda: waiting.extend(job.tokens[0] for job in scheduler.waiting)
    held.released.set()
    for prompt, connection in zip("ab", connections, strict=True):
        expected = plain.generate(prompt, seed=1, temperature=1, max_tokens=16)
        assert json.load(connection.getresponse())["choices"][0]["samebits"]["digest"] == expected.digest
        connection.close()
    assert waiting == [ord("b")]
    queued(narrow, 0)


def test_nothing_of_a_request_is_kept(narrow, monkeypatch):
    jobs, engine = [], narrow.model.runtime.engine
    submit = engine.submit
    monkeypatch.setattr(engine, "submit", lambda new: (jobs.extend(map(weakref.ref, new)), submit(new)))
    for options in [{}, {"stream": True}, {"echo": True, "logprobs": 1}, {"response_format": {"type": "json_object"}}]:
        assert narrow.ask(COMPLETIONS, {"prompt": "abc", "n": 2} | options)[0] == 200
    with contextlib.closing(narrow.send(COMPLETIONS, LONG | {"stream": True})) as abandoned:
        abandoned.getresponse().close()
    queued(narrow, 0)
    assert_idle(narrow.model)
    gc.collect()
    assert len(jobs) == 11 and not any(job() for job in jobs[:-1])  # the last is assert_idle's


def test_a_body_that_never_comes_gives_up_its_place(narrow, monkeypatch):
    monkeypatch.setattr("samebits.server.service.BODY_SECONDS", 0.05)
    assert narrow.ask(COMPLETIONS, b"{", **{"Content-Length": "9"})[0] == 408
    queued(narrow, 0)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_drains_and_the_log_holds_no_prompt(tmp_path):
    # Without a cache, the reply is still being written when the signal comes.
    command = ["serve", "-m", save_tiny_llama(tmp_path), "--port", "0", "--threads", "1", "--no-cache"]
    with subprocess.Popen([sys.executable, "-m", "samebits", *command], stderr=subprocess.PIPE, text=True) as process:
        try:
            ready = next(line for line in process.stderr if line.startswith("serving"))
            served = Served(None, int(re.search(r"http://127\.0\.0\.1:(\d+)/v1", ready)[1]), None)
            assert served.ask(f"{COMPLETIONS}?private", {"prompt": "private", "private": 1})[0] == 400
            assert served.ask("/private")[0] == 404
            body = {"prompt": "private", "max_tokens": 100, "n": 16, "ignore_eos": True, "stream": True}
            response = served.send(COMPLETIONS, body).getresponse()
            process.send_signal(signal.SIGTERM)
            events = response.read().decode().split("\n\n")
            assert len(events) == 16 * 101 + 2 and events[-2] == "data: [DONE]"
            assert process.wait(30) == 0
            log = process.stderr.read()
            assert f"{COMPLETIONS} 200" in log and "private" not in log and "Traceback" not in log
        finally:
            process.kill()


def test_requests_that_outlast_the_time_to_drain_are_told_so():
    with serving(load_plain(long_tiny(), threads=1), drain_seconds=0) as served:
        held = Held(served.model, at=2)
        connections = [served.send(COMPLETIONS, LONG | {"stream": stream}) for stream in (False, True)]
        until(lambda: held.reached.is_set() and served.metric("queued_replies") == 2)
        streamed = connections[1].getresponse()
        served.server.should_exit = True
        assert connections[0].getresponse().status == 503
        assert b"stopped before the reply was complete" in streamed.read()
        held.released.set()


def test_mistakes_are_reported_before_the_model_loads(capsys, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "-m", "no/model", "--port", str(taken.getsockname()[1])]) == 1
    assert "cannot listen on '127.0.0.1'" in capsys.readouterr().err
    monkeypatch.setenv("SAMEBITS_API_KEY", "")
    assert main(["serve", "-m", "no/model", "--port", "0"]) == 1
    assert "the API key is empty" in capsys.readouterr().err
