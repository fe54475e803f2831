"""A mistake gets one line that names it, and leaves the model usable."""

import math

import pytest
from support import assert_idle, load_plain, load_tiny, memory_for, some_ids, tiny
from tiny_checkpoints import save_tiny_llama

import samebits
from samebits import InputError, MemoryLimitError, system

BAD_OPTIONS = {
    "max_tokens": [-1, 1.5, True, "3", [1, 2]],
    "temperature": [-0.1, math.nan, math.inf, "hot", True, 10**400],
    "top_k": [-1, 0.5],
    "top_p": [0, 1.1, math.nan],
    "min_p": [-0.1, 2],
    "repetition_penalty": [0, -1],
    "presence_penalty": [math.inf],
    "frequency_penalty": ["a\nb"],
    "logit_bias": [
        [1],
        {300: 1},
        {-1: 1},
        {"x": 1},
        {1: math.nan},
        {1: math.inf},
        dict.fromkeys(range(300), -math.inf),
    ],
    "stop": ["", [""], [1], 5, ["x"] * 1000],
    "ignore_eos": ["yes", 1],
    "top_logprobs": [-1, 301, True],
    "hidden_states": [True, -1, [3], [-4]],
    "n": [0, 10**9],
    "seed": [-1, 1 << 64, 0.5, "1", [1, 2]],
    "stream": ["yes"],
}
BAD_LOAD_OPTIONS = {
    "quantize": ["int3", 8, True],
    "kv_dtype": ["bfloat16", None],
    "device": ["tpu", "cpu:vax", 0],
    "threads": [0, -1, 1.5, 10**6],
    "chunk_size": [0, "big"],
    "max_batch": [0, True],
    "cache_memory": [-1, "lots", 1.5, 100, "900TB"],
    **dict.fromkeys(["compile", "cache", "prefix_cache", "generation_config"], ["no", None]),
}


def each(table):
    return [pytest.param(name, value, id=f"{name}-{i}") for name in table for i, value in enumerate(table[name])]


def assert_refused(pattern, call, *arguments, **options):
    with pytest.raises(samebits.SamebitsError, match=pattern) as raised:
        call(*arguments, **options)
    assert "\n" not in str(raised.value) and len(str(raised.value)) < 300


@pytest.mark.parametrize(("name", "value"), each(BAD_OPTIONS))
def test_generation_options(model, name, value):
    assert_refused(rf"\b{name}\b", model.generate, "a", **{name: value})


@pytest.mark.parametrize(("name", "value"), each(BAD_LOAD_OPTIONS))
def test_load_options(name, value):
    assert_refused(rf"\b{name}\b", load_plain, tiny(), **{name: value})


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("max_new_tokens", "max_tokens"),
        ("do_sample", "temperature"),
        ("num_return_sequences", "n"),
        ("stop_sequences", "stop"),
        ("logprobs", "top_logprobs"),
        ("temprature", "temperature"),
    ],
)
def test_other_spellings_name_ours(model, theirs, ours):
    assert_refused(rf"{theirs}: use {ours}\b", model.generate, "a", **{theirs: 1})
    assert_refused(rf"{theirs}: use {ours}\b", model.chat, "a", **{theirs: 1})


@pytest.mark.parametrize(("theirs", "ours"), [("load_in_4bit", "quantize"), ("n_threads", "threads")])
def test_other_spellings_at_load(theirs, ours):
    assert_refused(f"{theirs}: use {ours}", load_plain, tiny(), **{theirs: 1})


@pytest.mark.parametrize("method", ["generate", "score", "logits", "hidden_states"])
@pytest.mark.parametrize(
    ("ids", "pattern"),
    [
        ([], "empty"),
        ([1, 300], "token id 1 .* 299, not 300"),
        ([-1], "not -1"),
        ([1.0], "not 1.0"),
        ([True], "not True"),
        (None, "token ids"),
        (b"ab", "token ids"),
        ([1] * 513, "513 tokens.* 512"),
    ],
)
def test_bad_ids(model, method, ids, pattern):
    assert_refused(pattern, getattr(model, method), ids)
    assert_idle(model)


def test_bad_text_and_calls(model):
    assert_refused("empty", model.generate, "")
    assert_refused("empty", model.score, "")
    assert_refused("1,000,000 characters", model.generate, "a" * 10**6)
    assert_refused("prompt 1 is empty", model.generate, ["a", ""])
    assert_refused("stream", model.generate, ["a", "b"], stream=True)
    assert_refused("stream", model.generate, "a", n=2, stream=True)
    assert_refused("bos", model.score, "a", bos="yes")
    assert_refused("context", model.score, "a", context=[1])
    assert_refused("context has 1 values for 2", model.score, ["a", "b"], context=["c"])
    assert_refused("empty", model.cursor().logprobs)
    assert_refused("0 to 1, not 2", model.cursor().extend([1]).rollback, 2)
    assert_refused("513", model.cursor().extend([1] * 512).extend, [1])


def test_the_edge_of_the_context(model):
    for length in (510, 511):
        reply = model.generate(some_ids(length), max_tokens=10, ignore_eos=True)
        assert (len(reply.token_ids), reply.finish_reason) == (512 - length, "length")
    with pytest.raises(InputError, match="512 tokens.* 512"):
        model.generate(some_ids(512))
    assert len(model.score(some_ids(512)).logprobs) == len(model.logits(some_ids(512))) == 512


def test_a_small_cache_refuses_a_request_and_never_shortens_it(model):
    with load_tiny(cache_memory=memory_for(model, 3)) as small:
        with pytest.raises(MemoryLimitError, match="input 0: .*129 tokens.*cache_memory") as raised:
            small.generate([some_ids(120), some_ids(5)], max_tokens=20, ignore_eos=True)
        assert raised.value.results[0] is None
        assert raised.value.results[1].digest == model.generate(some_ids(5), max_tokens=20, ignore_eos=True).digest
        assert_idle(small)


@pytest.mark.parametrize(
    ("gigabytes", "advice"), [(10, '"int8" would fit, at 7'), (5, '"int4" would fit, at 4'), (2, "even int4 needs 4")]
)
def test_a_model_too_large_is_refused_before_loading(monkeypatch, gigabytes, advice):
    sizes = {"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 11008, "vocab_size": 32000}
    source = tiny(**sizes, num_attention_heads=32, num_key_value_heads=32, head_dim=128)
    monkeypatch.setattr(system, "available_memory", lambda: gigabytes * 10**9)
    monkeypatch.setattr(type(source.tensors["lm_head.weight"]), "read", lambda *_: pytest.fail("a weight was read"))
    assert_refused(rf"needs 13\.\d GB, but {gigabytes}\.0 GB is available.*{advice}", load_plain, source)


def test_the_rows_of_a_pass_count_against_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("samebits.system.available_memory", lambda: 250 << 20)
    folder = save_tiny_llama(tmp_path, intermediate_size=4000)
    samebits.load(folder).close()
    with pytest.raises(samebits.MemoryLimitError):
        samebits.load(folder, chunk_size=16384)
