"""Threads, streams that are slow or abandoned, interrupts and closing."""

import _thread
import gc
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import SAMPLED, Passes, assert_idle, finish, load_tiny, memory_for, some_ids

from samebits import SamebitsError

LONG = {"max_tokens": 400, "ignore_eos": True, **SAMPLED}
PATIENCE = 60  # seconds; reached only by a hang


def test_threads_each_equal_their_solo_run(model):
    def work(index):
        ids = some_ids(70) + some_ids(index, index)
        return model.generate(ids, max_tokens=20, **SAMPLED), model.score(ids), model.logits(ids).tobytes()

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(work, range(18)))
    assert together == [work(index) for index in range(18)]


def test_interleaved_streams(model):
    streams = [model.generate(prompt, stream=True, **LONG) for prompt in "ab"]
    for _ in zip(*streams, strict=True):
        pass
    assert [stream.output for stream in streams] == model.generate(["a", "b"], **LONG)


def test_an_unread_stream_waits_and_keeps_nobody_from_the_pool(model):
    with load_tiny(cache_memory=memory_for(model, 8), max_batch=1) as small:
        passes, slow = Passes(small), small.generate("a", stream=True, **LONG)
        assert small.generate("b", **LONG) == model.generate("b", **LONG)
        assert len(passes.spans) < 400 + 100
        assert finish(slow) == model.generate("a", **LONG)


@pytest.mark.parametrize("how", ["close", "drop"])
@pytest.mark.parametrize("moment", [1, 15], ids=["in prefill", "mid-stream"])
def test_leaving_a_stream_stops_its_work(how, moment):
    with load_tiny(chunk_size=4, max_batch=1) as model:
        streams, opened, left = [], threading.Event(), threading.Event()

        def leave():
            opened.wait(PATIENCE)
            streams.clear() if how == "drop" else [stream.close() for stream in streams]
            left.set()

        passes = Passes(model, {moment: leave})
        streams += [model.generate(some_ids(40, seed), stream=True, **LONG) for seed in (0, 1)]  # the second queues
        opened.set()
        assert left.wait(PATIENCE)
        assert_idle(model)
        assert len(passes.spans) == moment + 2  # the pass under way, and that of the check


@pytest.fixture
def interruptible():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start with it ignored
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_stops_the_work_and_leaves_the_model_usable(model, interruptible):
    expected, caught = model.generate("a", **LONG), threading.Event()
    passes = Passes(model, {3: lambda: (_thread.interrupt_main(), caught.wait(PATIENCE))})
    with pytest.raises(KeyboardInterrupt):
        model.generate(["a", "b"], **LONG)
    caught.set()
    assert_idle(model)
    assert len(passes.spans) == 5
    assert model.generate("a", **LONG) == expected


def test_a_failed_pass_reaches_the_caller_and_the_model_recovers(model):
    expected = model.generate("a", max_tokens=9, seed=0)
    Passes(model, {3: lambda: 1 / 0})
    with pytest.raises(ZeroDivisionError):
        model.generate("a", max_tokens=9)
    assert model.generate("a", max_tokens=9, seed=0) == expected


def test_close_ends_streams_and_later_calls(model):
    stream, cursor = model.generate("a", stream=True, **LONG), model.cursor().extend([1])
    next(stream)
    model.close()
    model.close()
    for call in (lambda: list(stream), lambda: model.generate("a"), cursor.logprobs, lambda: model.update_weights({})):
        with pytest.raises(SamebitsError, match="closed"):
            call()


@pytest.mark.parametrize("how", ["close", "drop"])
def test_threads_and_memory_are_given_back(how):
    before, model = set(threading.enumerate()), load_tiny(threads=3)
    model.generate("a", max_tokens=2)
    started, backend = set(threading.enumerate()) - before, weakref.ref(model.runtime.backend)
    model = model.close() if how == "close" else None
    for thread in started:
        thread.join(PATIENCE if how == "drop" else 0)
    gc.collect()
    assert started and not any(thread.is_alive() for thread in started)
    assert backend() is None


def test_a_stream_keeps_its_model_alive(model):
    stream = load_tiny().generate("a", stream=True, **LONG)
    gc.collect()
    assert finish(stream) == model.generate("a", **LONG)
