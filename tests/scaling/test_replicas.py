"""The server's side of replicas, with a stand-in for Ray Serve's handle. test_ray.py has the real one."""

import contextlib
import dataclasses
import pickle
import threading

import openai
import pytest
from answers import answer
from ray.exceptions import ActorDiedError
from servers import COMPLETIONS, NAME, joined, long_tiny, serving_with, until
from support import Passes, assert_idle, load_plain

from samebits import CheckpointError
from samebits.server.replicas import Replica, ReplicaService
from samebits.server.service import Card, Options

BODY = {"prompt": "a", "seed": 3, "max_tokens": 200, "ignore_eos": True}


class Handle:
    """Each number in `deaths` makes one call fail after that many messages."""

    def __init__(self, replica):
        self._replica, self.deaths = replica, []

    def options(self, **_):
        return self

    def remote(self, *arguments):
        return Call(self._replica(*arguments), self.deaths.pop() if self.deaths else None)


class Call:
    def __init__(self, messages, lifetime):
        self._messages, self._lifetime = messages, lifetime

    async def __aiter__(self):
        async with contextlib.aclosing(self._messages):
            async for items in self._messages:
                if self._lifetime == 0:
                    raise ActorDiedError
                self._lifetime = self._lifetime and self._lifetime - 1
                yield pickle.loads(pickle.dumps(items))

    def cancel(self):
        pass


@pytest.fixture
def served():
    model, options = load_plain(long_tiny(), threads=1), Options(NAME, None, 1 << 20, 8)
    card = Card.of(model, NAME)
    handle = Handle(Replica(lambda: model, card, options))
    with serving_with(model, ReplicaService(card, options, handle)) as served:
        served.handle = handle
        yield served


def test_answers_refusals_and_metrics_pass_through(served):
    expected = answer(served.model, COMPLETIONS, BODY, NAME)[1]["choices"]
    assert served.ask(COMPLETIONS, BODY)[1]["choices"] == expected
    chunks = served.complete("a", seed=3, max_tokens=200, stream=True, extra_body={"ignore_eos": True})
    assert joined(chunks, "text") == expected[0]["text"]
    until(lambda: served.metric('tokens_total{kind="generated"}') == 400)
    assert served.ask("/tokenize", {"prompt": "ab"})[1]["tokens"] == served.model.encode("ab")
    assert served.ask(COMPLETIONS, BODY | {"best_of": 2})[0] == 400


def test_a_request_is_asked_again_three_times(served):
    served.handle.deaths = [0] * 3
    assert served.ask(COMPLETIONS, BODY)[1]["choices"] == answer(served.model, COMPLETIONS, BODY, NAME)[1]["choices"]
    served.handle.deaths = [0] * 4
    assert served.ask(COMPLETIONS, BODY)[0] == 503


def test_a_stream_that_has_begun_ends_with_an_error(served):
    served.handle.deaths = [1]
    with pytest.raises(openai.APIError, match="replica was lost"):
        list(served.complete("a", max_tokens=900, stream=True, extra_body={"ignore_eos": True}))


def test_work_stops_when_the_client_leaves(served):
    reached, released = threading.Event(), threading.Event()
    passes = Passes(served.model, {3: lambda: (reached.set(), released.wait(30))})
    connection = served.send(COMPLETIONS, BODY)
    assert reached.wait(30)
    connection.close()
    until(lambda: all(job.cancelled for job in served.model.runtime.engine.scheduler._running))
    released.set()
    assert_idle(served.model)
    assert len(passes.spans) == 4 + 1 and served.log[-1].startswith(f"{COMPLETIONS} 499")


def test_a_replica_that_would_be_greedy_where_the_others_sample_is_refused(served):
    with load_plain(dataclasses.replace(long_tiny(), generation_config={"do_sample": False}), threads=1) as greedy:
        assert greedy.fingerprint == served.model.fingerprint
        with pytest.raises(CheckpointError, match="another default temperature"):
            Replica(lambda: greedy, Card.of(served.model, NAME), Options(NAME, None, 1 << 20, 8))
