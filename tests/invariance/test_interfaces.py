"""Generating, streaming, scoring, cursors and hidden states all see the same numbers."""

import numpy as np
import pytest
from support import FORMATS, SAMPLED, Passes, assert_same_bits, bits, load_tiny, outcome, some_ids
from tiny_checkpoints import TINY

PROMPT = some_ids(58)
OPTIONS = {"max_tokens": 14, "ignore_eos": True, "top_logprobs": 3, **SAMPLED}


@pytest.fixture(params=[*(("llama", weights) for weights in FORMATS), *((name, "bfloat16") for name in TINY)], ids=str)
def model(request):
    with load_tiny(*request.param) as loaded:
        yield loaded


def test_score_reproduces_generate(model):
    reply = model.generate(PROMPT, **OPTIONS)
    score = model.score(reply.token_ids, context=PROMPT, top_logprobs=3)
    assert (score.digest, score.top_logprobs) == (reply.digest, reply.top_logprobs)
    assert bits(model.score(PROMPT + reply.token_ids).logprobs[len(PROMPT) :]) == bits(reply.logprobs)


def test_scores_in_a_batch(model):
    texts = [some_ids(length, length) for length in (1, 2, 70, 9)]
    assert model.score(texts) == [model.score(text) for text in texts]


def test_greedy_takes_the_largest_logit(model):
    reply = model.generate(PROMPT, max_tokens=14, ignore_eos=True)
    assert model.logits(PROMPT + reply.token_ids)[len(PROMPT) - 1 : -1].argmax(axis=1).tolist() == reply.token_ids


def test_stream(model):
    stream = model.generate(PROMPT, stream=True, **OPTIONS)
    pieces, whole = list(stream), model.generate(PROMPT, **OPTIONS)
    assert outcome(stream.output) == outcome(whole)
    assert "".join(piece.text for piece in pieces) == whole.text
    assert [token for piece in pieces for token in piece.token_ids] == whole.token_ids
    assert bits([logprob for piece in pieces for logprob in piece.logprobs]) == bits(whole.logprobs)


def test_hidden_states_change_nothing_and_are_copies(model):
    reply = model.generate(PROMPT, hidden_states=[0, 1, -1], **OPTIONS)
    assert reply.digest == model.generate(PROMPT, **OPTIONS).digest
    states = model.hidden_states(PROMPT + reply.token_ids)
    model.hidden_states(some_ids(80, 1))
    assert_same_bits(reply.hidden_states, states[[0, 1, -1], len(PROMPT) - 1 : -1])


def test_cursor_follows_generate(model):
    reply, cursor = model.generate(PROMPT, **OPTIONS), model.cursor().extend(PROMPT)
    for token, logprob in zip(reply.token_ids, reply.logprobs, strict=True):
        assert bits(cursor.logprobs()[token]) == bits(logprob)
        cursor.extend([token])


def test_cursor_rollback_and_fork(family):
    with load_tiny(family) as model, load_tiny(family, cache=False) as cold:
        trunk = model.cursor().extend(some_ids(66))
        before = trunk.logprobs()
        branch = trunk.fork().rollback(5).extend([1, 2])
        assert branch.token_ids == [*some_ids(61), 1, 2] and len(trunk) == 66
        for cursor in (branch, trunk.extend([9]), branch.fork().extend([3] * 9), trunk.fork().rollback(60)):
            assert_same_bits(cursor.logprobs(), cold.cursor().extend(cursor.token_ids).logprobs())
        assert_same_bits(trunk.rollback(1).logprobs(), before)
        assert np.exp(before.astype(np.float64)).sum() == pytest.approx(1, abs=1e-6)


def test_a_cursor_step_computes_one_row(family):
    with load_tiny(family, prefix_cache=False) as model:
        passes, cursor = Passes(model), model.cursor().extend(PROMPT)
        for token in range(10):
            cursor.logprobs()
            cursor.extend([token])
        assert passes.rows == [len(PROMPT)] + [1] * 9


def test_a_reply_resumed_from_its_middle_continues_the_same_way(model):
    options = {"temperature": 1.0, "top_p": 0.9, "repetition_penalty": 1.2, "seed": 3, "ignore_eos": True}
    whole = model.generate(PROMPT, max_tokens=20, **options)
    rest = model.generate(PROMPT + whole.token_ids[:8], max_tokens=12, **options)
    assert (rest.token_ids, bits(rest.logprobs)) == (whole.token_ids[8:], bits(whole.logprobs[8:]))
