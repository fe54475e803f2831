"""No drafter changes a token, a log-prob bit, a finish reason or a piece of text."""

import functools

import pytest
from drafters import Babbler, Failing, Seer, assert_same_replies, total
from goldens import SMOLLM_CASES, load_case, measure, recorded
from hypothesis import given
from hypothesis import strategies as st
from properties import seeded
from support import FORMATS, SAMPLED, assert_idle, load_tiny, memory_for, some_ids, tiny

# The second crosses a page's edge as it decodes. Few distinct tokens give lookup something to find.
PROMPTS = [some_ids(20, 1, below=6), some_ids(58, 2), some_ids(1, 3), some_ids(130, 4, below=40)]
NARROW = {"logit_bias": dict.fromkeys(range(6), 4.0)}
SETTINGS = [
    {},
    {"temperature": 0.7},
    {"temperature": 1.2},
    NARROW,
    {"temperature": 0.7, "top_k": 5},
    {"temperature": 1.2, "top_p": 0.6},
    {"temperature": 1.2, "min_p": 0.2},
    {"repetition_penalty": 1.5, **NARROW},
    {"presence_penalty": 1.5, "temperature": 0.7, **NARROW},
    {"frequency_penalty": 0.8, **NARROW},
    {**SAMPLED, "top_logprobs": 3, "hidden_states": [0, 1, -1]},
]
COMMON = {"max_tokens": 24, "ignore_eos": True, "seed": 3}
DRAFTERS = {
    **{name: lambda *_, name=name: name for name in ("auto", "lookup", "self", "jacobi", "lookahead")},
    "a model": lambda family, _: tiny(family),
    "an unrelated model": lambda family, _: tiny(family, seed=5),
    "seer": lambda _, replies: Seer(replies, mistakes=0.3),
    "random": lambda *_: Babbler(),
    "failing": lambda *_: Failing(),
}
OFTEN_RIGHT = ("auto", "lookup", "self", "jacobi", "a model", "seer")


@functools.cache
def plain_replies(family, weights):
    with load_tiny(family, weights, prefix_cache=False) as model:
        return [[model.generate(prompt, **COMMON | settings) for prompt in PROMPTS] for settings in SETTINGS]


def load_drafting(family, weights, name, **options):
    """With a seer that knows nothing yet, if it is one."""
    drafter = DRAFTERS[name](family, [])
    return load_tiny(family, weights, draft=drafter, **options), drafter


def expect(drafter, replies):
    if isinstance(drafter, Seer):
        drafter.texts = Seer(replies).texts


@pytest.mark.parametrize("draft_tokens", [5, None])
@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize("name", DRAFTERS)
def test_alone_streamed_and_in_a_batch(name, weights, draft_tokens):
    family = "llama"
    model, drafter = load_drafting(family, weights, name, draft_tokens=draft_tokens)
    outputs = []
    with model:
        for index, (settings, expected) in enumerate(zip(SETTINGS, plain_replies(family, weights), strict=True)):
            expect(drafter, expected)
            stream = model.generate(PROMPTS[index % 2], stream=True, **COMMON | settings)
            assert "".join(piece.text for piece in stream) == expected[index % 2].text
            found = [stream.output, *model.generate(PROMPTS, **COMMON | settings)]
            assert_same_replies(found, [expected[index % 2], *expected])
            outputs += found
        assert_idle(model)
    if draft_tokens:  # otherwise the clock decides whether anything is drafted
        assert total(outputs, "drafted_tokens") > 100
        assert name not in OFTEN_RIGHT or total(outputs, "accepted_tokens") > 10


@seeded(30)
@given(
    name=st.sampled_from(list(DRAFTERS)),
    index=st.integers(0, len(SETTINGS) - 1),
    pages=st.integers(4, 14),
    options=st.fixed_dictionaries(
        {
            "draft_tokens": st.sampled_from([None, 1, 3, 9, 64]),
            "chunk_size": st.sampled_from([5, 64, 512]),
            "max_batch": st.integers(1, 5),
            "threads": st.integers(1, 3),
            "cache": st.sampled_from([True, True, True, False]),
            "prefix_cache": st.booleans(),
            "compile": st.booleans(),
        }
    ),
)
def test_with_few_pages_and_any_other_setting(state_kind, name, index, pages, options):
    with load_tiny(state_kind) as plain:
        memory = memory_for(plain, pages)
    model, drafter = load_drafting(state_kind, "bfloat16", name, cache_memory=memory, **options)
    expected = plain_replies(state_kind, "bfloat16")[index]
    expect(drafter, expected)
    with model:
        for _ in range(2):  # the second time from whatever the drafts left in the prefix cache
            assert_same_replies(model.generate(PROMPTS, **COMMON | SETTINGS[index]), expected)
        assert_idle(model)


@pytest.mark.parametrize("name", ["self", "a model", "seer"])
def test_on_the_reference(state_kind, name):
    model, drafter = load_drafting(state_kind, "bfloat16", name, device="reference", draft_tokens=3)
    with model, load_tiny(state_kind) as plain:
        expected = plain.generate([1, 2, 3], max_tokens=7, **SAMPLED)
        expect(drafter, [expected])
        found = model.generate([1, 2, 3], max_tokens=7, **SAMPLED)
    assert_same_replies([found], [expected])
    assert found.stats.accepted_tokens


@pytest.mark.parametrize("case", SMOLLM_CASES)
@pytest.mark.parametrize("draft", ["auto", "self", "jacobi", "lookahead"])
def test_a_real_model_gives_its_golden_bits(case, draft):
    with load_case(case, draft=draft, draft_tokens=None if draft == "auto" else 4) as model:
        assert measure(case, model) == recorded()[case]
