"""A reply ends where it would have, however far its draft runs on."""

import dataclasses

import numpy as np
import pytest
from drafters import Seer, assert_same_replies
from support import SAMPLED, assert_idle, load_plain, load_tiny, memory_for, some_ids, tiny

import samebits

PROMPT = some_ids(9)
LETTERS = {"temperature": 1.0, "seed": 1, "logit_bias": dict.fromkeys(range(97, 123), 50.0)}


def with_and_without(source, prompt, cut, settings=LETTERS, **loading):
    """The drafter knows how the reply would go on without the options that `cut` makes of it."""
    with load_plain(source, **loading) as plain:
        whole = plain.generate(prompt, max_tokens=20, ignore_eos=True, **settings)
        options = cut(whole) | settings
        expected = plain.generate(prompt, **options)
    with load_plain(source, draft=Seer([whole]), draft_tokens=6, **loading) as model:
        stream = model.generate(prompt, stream=True, **options)
        assert "".join(piece.text for piece in stream) == expected.text
        assert_same_replies([stream.output], [expected])
        assert stream.output.stats.generated_tokens == len(expected.token_ids)
        assert_idle(model)
    return stream.output


@pytest.mark.parametrize("max_tokens", range(1, 10))
def test_max_tokens(max_tokens):
    output = with_and_without(tiny(), PROMPT, lambda _: {"max_tokens": max_tokens})
    assert (len(output.token_ids), output.finish_reason) == (max_tokens, "length")
    assert output.stats.accepted_tokens == min(max(max_tokens - 2, 0), 6)


@pytest.mark.parametrize("at", range(1, 9))
def test_a_stop_string_inside_a_draft(at):
    output = with_and_without(tiny(), PROMPT, lambda whole: {"stop": [whole.text[at : at + 3]]})
    assert (len(output.text), len(output.token_ids), output.finish_reason) == (at, at + 3, "stop")
    assert output.stats.accepted_tokens


@pytest.mark.parametrize("at", range(1, 9))
def test_the_end_token_inside_a_draft(at):
    settings = {**LETTERS, "presence_penalty": 2.0, "repetition_penalty": 3.0}  # so that no token comes twice
    with load_tiny() as plain:
        end = plain.generate(PROMPT, max_tokens=20, **settings).token_ids[at]
    output = with_and_without(dataclasses.replace(tiny(), end_ids=frozenset({end})), PROMPT, lambda _: {}, settings)
    assert (len(output.token_ids), output.finish_reason) == (at + 1, "stop")


@pytest.mark.parametrize("left", [1, 2, 3, 5])
def test_the_end_of_the_context(left):
    output = with_and_without(tiny(max_position_embeddings=66), some_ids(66 - left), lambda _: {})
    assert (len(output.token_ids), output.finish_reason) == (left, "length")


@pytest.mark.parametrize("draft", ["auto", "self", "jacobi", "lookahead", tiny()])
def test_built_in_drafters_at_the_end_of_the_context(draft):
    config = {"max_position_embeddings": 66}
    with load_tiny(config=config) as plain, load_tiny(config=config, draft=draft, draft_tokens=6) as model:
        prompts = [some_ids(length) for length in range(55, 66)]
        assert_same_replies(model.generate(prompts, **SAMPLED), plain.generate(prompts, **SAMPLED))


def test_a_reply_that_just_fits_the_cache_is_not_refused_for_its_drafts():
    with load_tiny() as plain:
        memory = memory_for(plain, 2)
    output = with_and_without(tiny(), some_ids(45), lambda _: {"max_tokens": 20}, cache_memory=memory)
    assert len(output.token_ids) == 20 and output.stats.accepted_tokens


class Poisoner(Seer):
    def propose(self, drafts):
        for draft in drafts:
            draft.extend([200, 1])
        super().propose(drafts)


def poison(arrays):
    arrays["model.embed_tokens.weight"][200] = np.nan


@pytest.mark.parametrize("weights", ["bfloat16", "int8"])
def test_a_rejected_row_that_is_not_finite_fails_nothing(weights):
    with load_tiny(weights=weights, edit=poison) as plain:
        expected = plain.generate([1, 2], max_tokens=80, **LETTERS)
        with pytest.raises(samebits.NonFiniteError):
            plain.generate([1, 200], max_tokens=1)
    for drafter in (Poisoner([expected]), Poisoner([expected], mistakes=0.5)):
        with load_tiny(weights=weights, edit=poison, draft=drafter, draft_tokens=4) as model:
            assert_same_replies([model.generate([1, 2], max_tokens=80, **LETTERS) for _ in range(2)], [expected] * 2)


@pytest.mark.parametrize("draft", ["self", tiny(edit=poison), "jacobi"])
def test_a_reply_fails_at_the_same_token(draft):
    messages = []
    for options in ({}, {"draft": draft, "draft_tokens": 6}):
        with load_tiny(edit=poison, **options) as model, pytest.raises(samebits.NonFiniteError) as caught:
            model.generate([1, 2], temperature=1.0, seed=1, logit_bias={200: 3.0}, ignore_eos=True)
        messages.append(str(caught.value))
    assert messages[0] == messages[1] and "after token 2 " not in messages[0]
