"""Fingerprints, and replacing weights in place."""

import numpy as np
import pytest
from support import FORMATS, SAMPLED, assert_same_bits, finish, load_plain, load_tiny, some_ids, tiny, weights_of
from tiny_checkpoints import save_tiny_llama, write_json

from samebits import CheckpointError, InputError

IDS = some_ids(70)
NORM, HEAD, KEYS = "model.norm.weight", "lm_head.weight", "model.layers.0.self_attn.k_proj.weight"
NEW = weights_of(tiny(dtype="float32", seed=1))


def behaviour(model):
    return model.fingerprint, model.generate(IDS, max_tokens=5, **SAMPLED).digest, model.logits(IDS).tobytes()


@pytest.mark.parametrize("names", [list(NEW), [KEYS]], ids=["all", "one"])
@pytest.mark.parametrize("weights", FORMATS)
def test_an_update_equals_a_fresh_load(weights, names):
    update = {name: np.asfortranarray(NEW[name]) for name in names}
    with load_tiny(weights=weights) as model, load_tiny(weights=weights, edit=lambda old: old.update(update)) as fresh:
        before, cursor = behaviour(model), model.cursor().extend(IDS)  # also warms the prefix cache
        model.update_weights(update)
        assert behaviour(model) == behaviour(fresh)
        assert all(old != new for old, new in zip(before, behaviour(model), strict=True))
        assert_same_bits(cursor.logprobs(), fresh.cursor().extend(IDS).logprobs())


@pytest.mark.parametrize("tied", [False, True])
def test_a_torch_state_dict(tmp_path, tied):
    from transformers import AutoModelForCausalLM

    old, new = (save_tiny_llama(tmp_path / str(seed), seed=seed, tie_word_embeddings=tied) for seed in (0, 1))
    trained = AutoModelForCausalLM.from_pretrained(new)
    for update in (trained.state_dict(), trained.named_parameters()):
        with load_plain(old) as model, load_plain(new) as fresh:
            model.update_weights(update)
            assert behaviour(model) == behaviour(fresh)


def test_tied_names_must_agree():
    with load_tiny(config={"tie_word_embeddings": True}) as model, pytest.raises(InputError, match="tied"):
        model.update_weights(NEW)


@pytest.mark.parametrize(
    ("name", "value"),
    [("nonsense", NEW[NORM]), (HEAD, NEW[HEAD].T), (NORM, NEW[NORM] * np.nan), (NORM, np.ones(102, int)), (NORM, "1")],
)
def test_one_bad_array_refuses_the_whole_update(model, name, value):
    before = behaviour(model)
    with pytest.raises(InputError, match=name):
        model.update_weights({KEYS: NEW[KEYS], name: value})
    assert behaviour(model) == before


def test_a_stream_in_flight_finishes_on_the_old_weights(model):
    options = {"max_tokens": 300, "ignore_eos": True, **SAMPLED}
    expected, stream = model.generate(IDS, **options), model.generate(IDS, stream=True, **options)
    next(stream)
    model.update_weights(NEW)
    assert model.generate(IDS, **options).digest != expected.digest
    assert finish(stream) == expected


def fingerprint(folder, files=None, options=None, **config):
    save_tiny_llama(folder, **config)
    for name, content in (files or {}).items():
        (folder / name).write_text(content, encoding="utf-8")
    with load_plain(folder, **(options or {})) as model:
        return model.fingerprint


def test_the_fingerprint_changes_with_all_that_can_change_an_output(tmp_path):
    changes = [
        {},
        {"seed": 1},
        {"dtype": "float16"},
        {"rope_theta": 10001.0},
        {"rms_norm_eps": 1e-6},
        {"max_position_embeddings": 256},
        {"eos_token_id": [2, 5]},
        {"options": {"quantize": "int8"}},
        {"options": {"quantize": "int4"}},
        {"options": {"kv_dtype": "float32"}},
        {"files": {"chat_template.jinja": "{{ messages[0].content }}"}},
        {"files": {"generation_config.json": '{"top_k": 5}'}},
    ]
    assert len({fingerprint(tmp_path / str(i), **change) for i, change in enumerate(changes)}) == len(changes)


def test_the_fingerprint_changes_with_one_bit_of_one_weight():
    def flip(arrays):
        arrays[KEYS].view(np.uint32)[-1, -1] ^= 1

    assert load_tiny(weights="float32", edit=flip).fingerprint != load_tiny(weights="float32").fingerprint


def test_the_fingerprint_ignores_the_rest(tmp_path):
    changes = [
        {},
        {"shards": 3},
        {"transformers_version": "9.9", "use_cache": False},
        {"files": {"README.md": "hello", "generation_config.json": '{"top_p": 1.0, "do_sample": false}'}},
        {"files": {"generation_config.json": '{"top_k": 5}'}, "options": {"generation_config": False}},
        {"options": {"device": "reference", "threads": 3, "cache": False, "cache_memory": "10MB"}},
    ]
    assert len({fingerprint(tmp_path / str(i), **change) for i, change in enumerate(changes)}) == 1


def test_expect_fingerprint(tmp_path):
    expected = fingerprint(tmp_path)
    load_plain(tmp_path, expect_fingerprint=expected).close()
    write_json(tmp_path / "generation_config.json", {"temperature": 0.5})
    with pytest.raises(CheckpointError, match=expected):
        load_plain(tmp_path, expect_fingerprint=expected)
