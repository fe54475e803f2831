"""Requests that share prefixes, arrive at any time and compete for pages each equal their solo run."""

import functools

from hypothesis import given
from hypothesis import strategies as st
from properties import seeded
from support import SAMPLED, Passes, assert_idle, finish, load_tiny, memory_for, outcome, some_ids

REQUESTS = st.fixed_dictionaries(
    {
        "stem": st.integers(0, 1),
        "shared": st.sampled_from([0, 1, 17, 63, 64, 65, 100, 128]),
        "own": st.integers(1, 40),
        "max_tokens": st.sampled_from([1, 2, 9, 30, 80]),  # the last outruns its reader, and is paused
        "sampled": st.booleans(),
        "gap": st.integers(1, 6),  # passes since the previous arrival
    }
)
SETTINGS = st.fixed_dictionaries(
    {
        "chunk_size": st.sampled_from([5, 16, 64, 100, 512]),
        "max_batch": st.integers(1, 6),
        "threads": st.integers(1, 4),
        "prefix_cache": st.sampled_from([True, True, False]),
        "compile": st.booleans(),
    }
)


@functools.cache
def plain_model(state_kind):
    return load_tiny(state_kind, prefix_cache=False, threads=1)


def start(model, request):
    prompt = some_ids(request["shared"], request["stem"]) + some_ids(request["own"], 2 + request["own"])
    options = SAMPLED if request["sampled"] else {}
    return model.generate(prompt, max_tokens=request["max_tokens"], ignore_eos=True, stream=True, **options)


@seeded(50)
@given(requests=st.lists(REQUESTS, min_size=2, max_size=7), settings=SETTINGS, pages=st.integers(5, 12))
def test_random_schedules(state_kind, requests, settings, pages):
    plain = plain_model(state_kind)
    with load_tiny(state_kind, cache_memory=memory_for(plain, pages), **settings) as model:
        passes, streams, due = Passes(model), {}, 0
        for index, request in enumerate(requests):
            due += request["gap"]
            passes.before[due] = lambda index=index: streams.update({index: start(model, requests[index])})
        while passes.before:  # keeps passes coming until all have arrived
            model.generate([1], max_tokens=8, ignore_eos=True)
        model.logits([0])  # waits out the pass of the last arrival
        for index, request in enumerate(requests):
            assert outcome(finish(streams[index])) == outcome(finish(start(plain, request)))
        assert_idle(model)
