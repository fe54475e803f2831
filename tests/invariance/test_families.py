"""Every family keeps the whole promise."""

import functools

import numpy as np
import pytest
from drafters import Seer
from support import SAMPLED, Passes, assert_idle, assert_same_bits, bits, load_tiny, memory_for, outcome, some_ids, tiny
from tiny_checkpoints import TINY

import samebits
from samebits.backends.choice import cpu_devices

PROMPTS = [some_ids(5, 1), some_ids(1, 2), some_ids(40, 3, below=9), some_ids(140, 4)]
OPTIONS = {"max_tokens": 26, "ignore_eos": True, "top_logprobs": 2, "hidden_states": [1, -1], **SAMPLED}
SETTINGS = [
    {},
    {"compile": False, "threads": 3},
    {"max_batch": 1, "threads": 4},
    *({"chunk_size": size} for size in (3, 5, 9, 64)),
    *({"device": device} for device in cpu_devices()[1:]),
    {"draft": "auto"},
    *({"draft": name, "draft_tokens": 6} for name in ("lookup", "self", "jacobi", "lookahead", "seer", "a model")),
]


@functools.cache
def plain(family, weights):
    with load_tiny(family, weights, prefix_cache=False, threads=1) as model:
        return [model.generate(prompt, **OPTIONS) for prompt in PROMPTS], model.logits(PROMPTS[-1])


@pytest.mark.parametrize(
    ("weights", "setting"),
    [
        *(("bfloat16", each) for each in SETTINGS),
        *((mode, each) for mode in ("int8", "int4") for each in SETTINGS[::3]),
        ("bf16", SETTINGS[0]),
    ],
    ids=str,
)
def test_setting_changes_nothing(family, weights, setting):
    replies, logits = plain(family, weights)
    drafters = {"seer": Seer(replies, mistakes=0.3), "a model": tiny(family)}
    setting = {name: drafters.get(value, value) for name, value in setting.items()}
    with load_tiny(family, weights, **setting) as model:
        for _ in ("cold", "warm"):
            assert list(map(outcome, model.generate(PROMPTS, **OPTIONS))) == list(map(outcome, replies))
        assert_same_bits(model.logits(PROMPTS[-1]), logits)
        assert_idle(model)


@pytest.mark.parametrize("weights", ["bfloat16", "int4"])
@pytest.mark.parametrize("setting", [{"cache": False}, {"device": "reference", "chunk_size": 30}], ids=str)
def test_slow_setting_changes_nothing(family, weights, setting):
    options = OPTIONS | {"max_tokens": 3}
    with load_tiny(family, weights) as usual, load_tiny(family, weights, **setting) as model:
        assert outcome(model.generate(some_ids(73), **options)) == outcome(usual.generate(some_ids(73), **options))


def test_sentences_score_the_same_alone_and_packed_and_no_later_token_matters(family):
    sentences = [f"the sky is {word}" for word in ("blue", "pink", "bacon")]
    with load_tiny(family) as model, load_tiny(family, cache=False) as cold:
        alone = [bits(cold.score(sentence, bos=True).logprobs) for sentence in sentences]
        for scorer in (model, model, cold):
            assert [bits(score.logprobs) for score in scorer.score(sentences, bos=True)] == alone
    assert alone[0][:11] == alone[1][:11] == alone[2][:11] and alone[0][11:] != alone[1][11:]


def test_a_window_of_4_sees_token_4_from_position_7_and_not_token_3():
    ids = some_ids(8)
    with load_tiny("mistral", config={"sliding_window": 4, "num_hidden_layers": 1}) as model:
        last = [bits(model.logits([*ids[:at], 299, *ids[at + 1 :]])[7]) for at in (3, 4)]
        assert last[0] == bits(model.logits(ids)[7]) != last[1]


@pytest.mark.parametrize("device", [*cpu_devices(), "reference"])
def test_a_nan_behind_the_window_reaches_nothing(device):
    def poison(arrays):
        arrays["model.embed_tokens.weight"][299] = np.nan

    config = {"sliding_window": 4, "num_hidden_layers": 1}
    with load_tiny("mistral", config=config, edit=poison, device=device) as model:
        for at in (3, 61):
            clean = some_ids(at + 4)
            scores = [model.score([1, 2, 3], context=ids) for ids in (clean + [9], [*clean[:at], 299, *clean[-3:], 9])]
            assert scores[0].digest == scores[1].digest


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe", "mamba", "mamba2", "gpt2", "gemma3_text"])
@pytest.mark.parametrize("factor", [0.0, 1e-38, 300.0, 1e30, np.nan])
def test_extreme_values_give_the_same_bits_or_the_same_failure(name, factor):
    """Routers tie or overflow, steps vanish or saturate, and states fade."""

    def edit(arrays):
        for key in arrays:
            if key.endswith((".gate.weight", "in_proj.weight", "c_fc.weight", "gate_proj.weight")) and ".0." in key:
                arrays[key] *= np.float32(factor)

    def result(device):
        with load_tiny(name, edit=edit, device=device) as model:
            try:
                return model.logits(some_ids(5)).tobytes()
            except samebits.NonFiniteError as error:
                return str(error)

    expected = result("reference")
    assert [result(device) for device in cpu_devices()] == [expected] * len(cpu_devices())
    assert isinstance(expected, bytes) == (factor <= 300) or factor == 1e30


def test_experts_that_are_not_chosen_are_not_read():
    def spoil_all_but_two(arrays):
        for name in arrays:
            if name.endswith(".gate.weight"):
                arrays[name][:] = 0  # ties go to the lowest ids
            elif any(f".experts.{index}." in name for index in (2, 3, 4)):
                arrays[name][:] = np.nan

    with load_tiny("mixtral", edit=spoil_all_but_two) as model:
        assert np.isfinite(model.logits(some_ids(30))).all()


@pytest.mark.parametrize("name", ["mamba", "mamba2", "bamba"])
@pytest.mark.parametrize("first", [5, 7, 1])
def test_a_recurrence_split_anywhere_and_branched(name, first):
    ids = some_ids(9)
    with load_tiny(name, cache=False) as whole, load_tiny(name) as model:
        passes, trunk = Passes(model), model.cursor().extend(ids[:first])
        trunk.logprobs()
        for rest in (ids[first:], [7, 8]):
            assert_same_bits(trunk.fork().extend(rest).logprobs(), whole.cursor().extend(ids[:first] + rest).logprobs())
        assert passes.rows == [first, 9 - first, 2]


class Stumbler(Seer):
    def __init__(self, outputs, at):
        super().__init__(outputs)
        self._at = at

    def propose(self, drafts):
        for draft in drafts:
            right = self.texts[0][len(draft.tokens) :][: draft.limit]
            draft.extend(token ^ (index == self._at) for index, token in enumerate(right))


@pytest.mark.parametrize("name", ["mamba", "mamba2", "bamba", "ministral"])
@pytest.mark.parametrize("at", range(7))
def test_a_rejection_at_each_draft_position(name, at):
    expected = plain(name, "bfloat16")[0][2]
    with load_tiny(name, draft=Stumbler([expected], at), draft_tokens=6) as model:
        output = model.generate(PROMPTS[2], **OPTIONS)
    assert outcome(output) == outcome(expected) and len(output.stats.accepted_histogram) == at + 1


@pytest.mark.parametrize(("target", "drafter"), [("llama", "mamba2"), ("mamba", "mistral")])
def test_another_family_as_the_drafter(target, drafter):
    with load_tiny(target, draft=tiny(drafter), draft_tokens=3) as model:
        outputs = model.generate(PROMPTS, **OPTIONS)
    assert list(map(outcome, outputs)) == list(map(outcome, plain(target, "bfloat16")[0]))
    assert all(output.stats.drafted_tokens for output in outputs)


@pytest.mark.parametrize("name", ["mistral", "mamba2"])
@pytest.mark.parametrize("draft", [None, "self"])
def test_a_long_text_needs_no_more_memory(name, draft):
    config, options = {"max_position_embeddings": 4096}, {"ignore_eos": True, **SAMPLED}

    def touched(tokens):
        with load_tiny(name, config=config, draft=draft, draft_tokens=3) as model:
            model.generate([1, 2], max_tokens=tokens, **options)
            return [pool.touched for pool in model.runtime.engine.scheduler.store.pools[1:]]

    assert touched(300) == touched(1500)
    with load_tiny(name, config=config) as model:
        expected, memory = model.generate(some_ids(2000), max_tokens=70, **options), memory_for(model, 4)
    with load_tiny(name, config=config, draft=draft, draft_tokens=3, cache_memory=memory) as small:
        assert outcome(small.generate(some_ids(2000), max_tokens=70, **options)) == outcome(expected)


@pytest.mark.parametrize("pages", [4, 7, 9])
@pytest.mark.parametrize("draft", [None, "jacobi"])
def test_long_prompts_compete_for_a_few_sliding_pages(pages, draft):
    config, prompts = {"max_position_embeddings": 1024}, [some_ids(600 + 9 * seed, seed) for seed in range(5)]
    options = {"max_tokens": 80, "ignore_eos": True, **SAMPLED}
    with load_tiny("mistral", config=config) as roomy:
        expected, memory = roomy.generate(prompts, **options), memory_for(roomy, pages)
    settings = {"cache_memory": memory, "prefix_cache": False, "draft": draft, "draft_tokens": 3}
    with load_tiny("mistral", config=config, **settings) as model:
        assert list(map(outcome, model.generate(prompts, **options))) == list(map(outcome, expected))


def test_families_differ():
    assert len({plain(name, "bfloat16")[1].tobytes() for name in TINY}) == len(TINY)
