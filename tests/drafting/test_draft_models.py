"""Draft models, and the model's own low-bit copy."""

import time

import numpy as np
import pytest
from drafters import assert_same_replies, total
from support import FORMATS, SAMPLED, SMOLLM, load_plain, load_tiny, some_ids, tiny, weights_of
from tiny_checkpoints import save_tiny_llama

import samebits
from samebits.api import memory
from samebits.backends.cpu.backend import CpuBackend

PROMPTS = [some_ids(50, 1), some_ids(3, 2), some_ids(300, 3)]
LONG = {"max_tokens": 70, "ignore_eos": True}


def assert_all_accepted(outputs):
    assert [output.stats.acceptance for output in outputs] == [1.0] * len(outputs)
    assert total(outputs, "accepted_tokens") == total(outputs, "drafted_tokens") > 40 * len(outputs)


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("settings", [{}, {"temperature": 1.2, "seed": 0}, SAMPLED, {"hidden_states": [1], **SAMPLED}])
def test_a_twin_is_always_accepted(weights, compile, settings):
    assert_twin_accepted("llama", weights, compile, settings)


def test_every_familys_twin_is_always_accepted(family):
    assert_twin_accepted(family, "bfloat16", True, {"temperature": 1.0, "seed": 0})


def assert_twin_accepted(family, weights, compile, settings):
    with (
        load_tiny(family, weights) as twin,
        load_tiny(family, weights, draft=twin, draft_tokens=5, compile=compile) as model,
    ):
        assert_all_accepted([model.generate(PROMPTS[0], **LONG, **settings)])
        outputs = model.generate(PROMPTS, **LONG, **settings)
        assert_all_accepted(outputs)
        assert_same_replies(outputs, twin.generate(PROMPTS, **LONG, **settings))


@pytest.mark.parametrize("quantize", [None, "int4"])
def test_a_real_model_named_as_its_own_drafter_is_always_accepted(quantize):
    with samebits.load(SMOLLM, quantize=quantize, draft=SMOLLM, draft_tokens=6) as model:
        assert_all_accepted([model.chat("Why is the sky blue?", temperature=0.8, seed=1, hidden_states=[-1], **LONG)])


def test_a_real_models_copy_is_mostly_accepted():
    with samebits.load(SMOLLM, draft="self", draft_tokens=4) as model:
        for temperature in (0, 0.7):
            stats = model.chat("Why is the sky blue?", temperature=temperature, seed=1, **LONG).stats
            assert stats.acceptance > 0.7 and set(stats.proposers) == {"model", "self"}


def test_new_weights_renew_the_drafter():
    source = tiny()
    for draft, least in ((source, 1.0), ("self", 0.5)):
        with load_plain(source, draft=draft, draft_tokens=5) as model, load_plain(tiny(seed=1)) as expected:
            model.generate(PROMPTS[0], **LONG)
            model.update_weights(weights_of(tiny(seed=1)))
            output = model.generate(PROMPTS[0], **LONG)
            assert_same_replies([output], [expected.generate(PROMPTS[0], **LONG)])
            assert output.stats.acceptance >= least


def resized(rows, **config):
    """The tiny model with another number of padding rows."""
    original = weights_of(tiny())

    def edit(arrays):
        arrays.update({name: np.resize(original[name], array.shape) for name, array in arrays.items()})

    return tiny(edit=edit, vocab_size=rows, **config)


@pytest.mark.parametrize("drafter", [resized(260), resized(400), resized(300, max_position_embeddings=80)])
@pytest.mark.parametrize("settings", [{}, SAMPLED | {"logit_bias": {299: 3.0}}])
def test_other_padding_rows_or_a_shorter_context(drafter, settings):
    with load_tiny() as plain, load_tiny(draft=drafter, draft_tokens=4) as model:
        outputs = model.generate(PROMPTS, **LONG, **settings)
        assert_same_replies(outputs, plain.generate(PROMPTS, **LONG, **settings))
    assert total(outputs, "accepted_tokens") > 10


def test_another_vocabulary_is_refused_by_name(tmp_path):
    folder = save_tiny_llama(tmp_path / "other")
    with pytest.raises(samebits.CheckpointError, match=r"other cannot draft for the built-in .* vocabularies differ"):
        load_tiny(draft=folder)


def test_a_draft_model_may_be_used_and_closed_meanwhile():
    twin = load_tiny()
    with load_tiny(draft=twin, draft_tokens=5) as model:
        stream = model.generate(PROMPTS[0], stream=True, **LONG)
        expected = twin.generate(PROMPTS[0], **LONG)
        twin.close()
        list(stream)
        assert_same_replies([stream.output, model.generate(PROMPTS[0], **LONG)], [expected] * 2)


@pytest.fixture
def copied(monkeypatch):
    """The names of the matrices that have been copied."""
    names, copy_weight = [], CpuBackend.copy_weight
    monkeypatch.setattr(CpuBackend, "copy_weight", lambda *given: names.append(given[1]) or copy_weight(*given))
    return names


def test_the_default_copy_waits_for_a_reply_and_is_then_made_while_idle(copied):
    with samebits.load(tiny()) as model:
        model.score(PROMPTS[0])
        model.generate(PROMPTS[0], max_tokens=1)
        model.logits([0])
        assert not copied
        model.generate(PROMPTS[0], max_tokens=6, ignore_eos=True)
        deadline = time.monotonic() + 60
        while "copy of lm_head.weight" not in copied and time.monotonic() < deadline:
            time.sleep(0.01)
        assert "copy of lm_head.weight" in copied


def test_short_of_memory_the_default_does_without_a_copy_and_self_is_refused(copied, monkeypatch):
    monkeypatch.setattr(memory, "spare_memory", lambda *_: 100_000)
    with samebits.load(tiny()) as model:
        assert model.generate([1], max_tokens=60, ignore_eos=True).stats.generated_tokens == 60
        model.logits([0])
    assert not copied
    with pytest.raises(samebits.MemoryLimitError, match='draft="self" needs'):
        samebits.load(tiny(), draft="self")
