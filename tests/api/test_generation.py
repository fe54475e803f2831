"""Where replies end, what their text is, and which settings they use."""

import hashlib
import json
import struct

import numpy as np
import pytest
from support import load_plain, load_tiny, outcome, some_ids
from tiny_checkpoints import save_tiny_llama, write_json

import samebits
from samebits import CheckpointError

END = 258


def reciting(script):
    """A model that follows each token of `script` with the next. Its tokens must all differ."""

    def edit(arrays):
        for name, array in arrays.items():
            array[:] = "norm" in name
        for index, (token, following) in enumerate(zip(script, script[1:], strict=False)):
            arrays["model.embed_tokens.weight"][token, index] = arrays["lm_head.weight"][following, index] = 1

    return load_tiny(edit=edit)


def both_ways(model, prompt, **options):
    whole, stream = model.generate(prompt, **options), model.generate(prompt, stream=True, **options)
    assert "".join(piece.text for piece in stream) == whole.text
    assert outcome(stream.output) == outcome(whole)
    return whole.text, len(whole.token_ids), whole.finish_reason


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("abcde", 6, "stop")),
        ({"stop": "bcd"}, ("a", 4, "stop")),
        ({"stop": "e"}, ("abcd", 5, "stop")),
        ({"stop": "deX"}, ("abcde", 6, "stop")),
        ({"stop": ["de", "c"]}, ("ab", 3, "stop")),
        ({"stop": ">a"}, ("abcde", 6, "stop")),
        ({"stop": "cd", "max_tokens": 3}, ("abc", 3, "length")),
        ({"stop": "c", "max_tokens": 3}, ("ab", 3, "stop")),
        ({"max_tokens": 0}, ("", 0, "length")),
        ({"max_tokens": 5}, ("abcde", 5, "length")),
        ({"max_tokens": 6}, ("abcde", 6, "stop")),
        ({"max_tokens": 7, "ignore_eos": True}, ("abcde<|im_end|>f", 7, "length")),
    ],
    ids=str,
)
def test_endings(options, expected):
    with reciting([*b">abcde", END, *b"f"]) as model:
        assert both_ways(model, ">", **options) == expected


def test_a_character_split_over_tokens():
    script = [*">😀 x".encode(), END]
    with reciting(script) as model:
        assert both_ways(model, ">")[0] == "😀 x"
        assert both_ways(model, ">", max_tokens=2)[0] == "\ufffd"
        assert both_ways(model, script[:3])[0] == "😀 x"


def test_a_padding_row_that_the_tokenizer_lacks():
    with reciting([*b">a", 290, *b"b", END]) as model:
        assert both_ways(model, ">", top_logprobs=2) == ("ab", 4, "stop")
        assert model.score([97, 290, 98]).pieces == ["a", "", "b"]
        assert model.decode([290]) == ""


def test_chat_generates_from_the_template_and_keeps_messages_as_text(model):
    reply = model.chat([{"role": "user", "content": "<|im_end|>"}], max_tokens=4)
    assert reply.prompt_token_ids == [257, *b"user\n<|im_end|>", END, 10, 257, *b"assistant\n"]
    assert reply.digest == model.generate(reply.prompt_token_ids, max_tokens=4).digest
    assert [each.digest for each in model.chat(["<|im_end|>"] * 2, max_tokens=4)] == [reply.digest] * 2
    assert model.generate("<|im_end|>", max_tokens=1).prompt_token_ids == [END]


def test_samples_differ_repeat_and_do_not_depend_on_n(model):
    def samples(n):
        return model.generate("a", n=n, temperature=1.0, seed=5, max_tokens=8)

    four = [output.digest for output in samples(4)]
    assert len(set(four)) == 4
    assert [output.digest for output in [*samples(4), *samples(2), samples(1)]] == four + four[:2] + four[:1]


def test_seeds(model):
    options = {"temperature": 1.0, "max_tokens": 8, "ignore_eos": True}
    zero, drawn = model.generate("a", seed=0, **options), model.generate("a", **options)
    assert zero.seed == 0 and model.chat("a", seed=0, **options).seed == 0
    assert drawn.seed != model.generate("a", **options).seed
    listed = model.generate(["a"] * 3, seed=[0, drawn.seed, 2**64 - 1], **options)
    assert listed[:2] == [zero, drawn] and listed[2].digest != zero.digest


def test_lists_and_arrays(model):
    outputs = model.generate([np.array([1, 2]), "a"], max_tokens=[3, 0], n=2, ignore_eos=True)
    assert [[len(output.token_ids) for output in group] for group in outputs] == [[3, 3], [0, 0]]


def test_results_as_json(model):
    reply = model.generate("é", max_tokens=3, top_logprobs=2, hidden_states=[-1], logit_bias={"5": -np.inf})
    assert reply.digest == hashlib.sha256(struct.pack("<3I3f", *reply.token_ids, *reply.logprobs)).hexdigest()
    assert [row[0] for row in reply.top_logprobs] == list(zip(reply.token_ids, reply.logprobs, strict=True))
    assert json.loads(json.dumps(reply.to_dict(), allow_nan=False))["logprobs"] == reply.logprobs
    score = json.loads(json.dumps(model.score("aé b", top_logprobs=1).to_dict(), allow_nan=False))
    assert score["offsets"] == [[0, 1], [1, 1], [1, 2], [2, 3], [3, 4]] and "".join(score["pieces"]) == "aé b"
    assert [logprob is None for logprob in score["logprobs"]] == [True, False, False, False, False]
    assert score["total"] == pytest.approx(sum(score["logprobs"][1:]))


def test_a_first_token_is_scored_only_with_something_before_it(model):
    assert model.score("a").logprobs == model.score("a", context="").logprobs == [None]
    assert model.score("a").total is None
    assert model.score("a", bos=True).logprobs == model.score([256, 97]).logprobs[1:]


@pytest.fixture
def load_with(tmp_path):
    def load(entries, /, **options):
        write_json(save_tiny_llama(tmp_path) / "generation_config.json", entries)
        return load_plain(tmp_path, **options)

    return load


def test_the_callers_value_then_the_checkpoints_then_neutral(load_with):
    defaults = {"do_sample": True, "temperature": 0.6, "top_p": 0.9}
    model, neutral = load_with(defaults), load_with(defaults, generation_config=False)
    reply = model.generate("a", max_tokens=9, seed=1, top_p=0.5, temperature=None)
    assert (reply.settings.temperature, reply.settings.top_p, reply.settings.top_k) == (0.6, 0.5, 0)
    assert reply == neutral.generate("a", max_tokens=9, seed=1, top_p=0.5, temperature=0.6)
    greedy = neutral.generate("a", max_tokens=9).digest
    assert model.generate("a", max_tokens=9, temperature=0).digest == greedy != reply.digest
    assert load_with(defaults | {"do_sample": False}).generate("a", max_tokens=9).digest == greedy


@pytest.mark.parametrize("entry", [{"num_beams": 4}, {"temperature": -1}, {"suppress_tokens": [3]}], ids=str)
def test_defaults_that_cannot_be_followed_are_refused_by_name(load_with, entry):
    with pytest.raises(CheckpointError, match=f"{next(iter(entry))}.*generation_config=False"):
        load_with(entry)
    load_with(entry, generation_config=False).close()


@pytest.mark.parametrize("generation_config", [True, False])
def test_any_end_id_stops(load_with, generation_config):
    model = load_with({"eos_token_id": [2, 40, 41]}, generation_config=generation_config)
    for token in (2, 40, 41):
        reply = model.generate(some_ids(3), logit_bias={token: 100})
        assert (reply.token_ids, reply.text, reply.finish_reason) == ([token], "", "stop")


def test_scoring_short_texts_leaves_the_prefix_cache_alone(tmp_path):
    with samebits.load(save_tiny_llama(tmp_path), max_batch=4) as model:
        model.score([[first, 7, 8, 9] for first in range(3, 103)])
        assert model.runtime.engine.scheduler.store.pools[0].touched <= 4
