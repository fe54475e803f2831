"""What the cache holds, and who else is running, change nothing."""

import pytest
from support import (
    FORMATS,
    SAMPLED,
    Passes,
    assert_idle,
    assert_same_bits,
    bits,
    finish,
    load_tiny,
    memory_for,
    outcome,
    some_ids,
)

from samebits.backends.choice import cpu_devices
from samebits.backends.interface import KV_DTYPES

OPTIONS = {"max_tokens": 12, "ignore_eos": True, "top_logprobs": 2, **SAMPLED}


@pytest.fixture(scope="module")
def plain(state_kind):
    with load_tiny(state_kind, prefix_cache=False, threads=1) as model:
        yield model


def assert_plain(plain, output, **options):
    assert outcome(output) == outcome(plain.generate(output.prompt_token_ids, **OPTIONS | options))


@pytest.mark.parametrize("size", [2, 5, 9, 17])
@pytest.mark.parametrize("weights", FORMATS)
def test_batches(state_kind, weights, size):
    prompts = [some_ids((5, 1, 40)[index % 3] + index // 3, seed=index) for index in range(size)]
    with load_tiny(state_kind, weights, prefix_cache=False) as model:
        passes = Passes(model)
        outputs = model.generate(prompts, **OPTIONS)
        assert max(map(len, passes.spans)) == size
        for output in outputs:
            assert_plain(model, output)


def test_late_joiner(state_kind, plain):
    with load_tiny(state_kind) as model:
        late = []
        passes = Passes(model, {4: lambda: late.append(model.generate(some_ids(40, 1), stream=True, **OPTIONS))})
        assert_plain(plain, model.generate(some_ids(5), **OPTIONS))
        assert_plain(plain, finish(late[0]))
        assert 41 in passes.rows


@pytest.mark.parametrize("length", [5, 63, 64, 65, 130])
def test_warm_prefixes(state_kind, plain, length):
    prompt = some_ids(length)
    with load_tiny(state_kind) as model:
        first = model.generate(prompt, **OPTIONS)
        assert first.stats.cached_tokens == 0
        for later in (prompt, [*prompt, 3], prompt + first.token_ids, [*prompt[:-2], 299, 298], prompt):
            output = model.generate(later, **OPTIONS)
            if later[:length] == prompt or state_kind == "llama":  # the others do not keep every prefix
                assert output.stats.cached_tokens >= length - 2
            assert_plain(plain, output)
        for _ in range(2):
            logprobs = model.score(prompt).logprobs
            assert len(logprobs) == length and bits(logprobs[1:]) == bits(plain.score(prompt).logprobs[1:])


def test_a_prefix_that_came_twice_is_kept(state_kind, plain):
    with load_tiny(state_kind) as model:
        outputs = [model.generate(some_ids(150) + some_ids(100, seed), **OPTIONS) for seed in (1, 2, 3)]
        assert outputs[-1].stats.cached_tokens == 150
        for output in outputs:
            assert_plain(plain, output)


def test_a_page_is_reused_only_after_the_same_earlier_tokens(state_kind, plain):
    a, b, shared = some_ids(64, 1), some_ids(64, 2), some_ids(140, 3)
    with load_tiny(state_kind) as model:
        model.generate([a + shared, [*b, *shared[:64], 299]], **OPTIONS)
        output = model.generate(b + shared, **OPTIONS)
        assert output.stats.cached_tokens == 128 or state_kind != "llama"
        assert_plain(plain, output)


def test_eviction(state_kind, plain):
    prompt = some_ids(150)
    with load_tiny(state_kind, cache_memory=memory_for(plain, 5)) as model:
        model.generate(prompt, **OPTIONS)
        for other, cached in (
            (some_ids(2, 1), {149}),
            (some_ids(150, 2), range(1, 149)),
            (some_ids(240, 3), range(65)),
        ):
            assert_plain(plain, model.generate(other, **OPTIONS))
            output = model.generate(prompt, **OPTIONS)
            assert output.stats.cached_tokens in cached or state_kind != "llama"
            assert_plain(plain, output)


@pytest.mark.parametrize("prefix_cache", [True, False])
def test_pre_emption(state_kind, plain, prefix_cache):
    prompts, options = [some_ids(50 + index, index) for index in range(4)], {"max_tokens": 90}
    with load_tiny(state_kind, cache_memory=memory_for(plain, 5), prefix_cache=prefix_cache) as model:
        passes = Passes(model)
        outputs = model.generate(prompts, **OPTIONS | options)
        if state_kind != "mamba":  # whose state never grows
            assert sum(passes.rows) > sum(len(prompt) + 89 for prompt in prompts), "nothing was computed twice"
        for output in outputs:
            assert_plain(plain, output, **options)
        assert_idle(model)


@pytest.mark.parametrize("kv_dtype", KV_DTYPES)
@pytest.mark.parametrize("device", cpu_devices())
def test_pool_filled_with_nan(state_kind, device, kv_dtype):
    prompts = [some_ids(length, length) for length in (1, 5, 60, 70)]
    with (
        load_tiny(state_kind, kv_dtype=kv_dtype) as clean,
        load_tiny(state_kind, kv_dtype=kv_dtype, device=device, cache_memory=memory_for(clean, 12)) as model,
    ):
        for pool in model.runtime.backend._pools:
            pool[:] = 0xFF  # NaN in every float type
        for output in model.generate(prompts, **OPTIONS):
            assert_plain(clean, output)
        assert_same_bits(model.logits(prompts[-1]), clean.logits(prompts[-1]))
