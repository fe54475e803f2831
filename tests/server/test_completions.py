"""The official client gets what the Python API gives."""

import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from answers import answer
from servers import CHAT, COMPLETIONS, HELLO, NAME, joined, long_tiny, until
from support import Passes, bits, load_plain, memory_for, some_ids

from samebits.openai_api import prepare
from samebits.openai_api.naming import Naming

SAMPLED = {"temperature": 0.9, "top_p": 0.95, "presence_penalty": 0.2, "frequency_penalty": 0.1, "max_tokens": 20}
EXTRA = {"top_k": 50, "min_p": 0.01, "repetition_penalty": 1.1}


def test_a_seeded_request_is_the_same_alone_and_among_32_others(served, plain):
    def ask(seed):
        messages = [{"role": "user", "content": "Hello" + "!" * 3 * seed}]
        options = {"seed": seed, "logit_bias": {"7": 2}, **SAMPLED}
        [choice] = served.chat(
            messages, logprobs=True, extra_body=EXTRA | {"return_token_ids": True}, **options
        ).choices
        found = choice.token_ids, bits([entry.logprob for entry in choice.logprobs.content]), choice.message.content
        return found, plain.chat(messages, **EXTRA, **options)

    alone = ask(0)
    with ThreadPoolExecutor(33) as pool:
        together = list(pool.map(ask, range(33)))
    assert together[0][0] == alone[0]
    for found, expected in together:
        assert found == (expected.token_ids, bits(expected.logprobs), expected.text)


def test_a_chat_response_has_every_field_that_the_client_requires(served, plain):
    response = served.chat(n=2, seed=3, max_completion_tokens=5, logprobs=True, top_logprobs=3)
    type(response).model_validate(response.to_dict())
    expected = plain.chat(HELLO, n=2, seed=3, max_tokens=5, top_logprobs=3, temperature=1)
    assert (response.model, response.system_fingerprint) == (NAME, plain.fingerprint)
    assert response.usage.prompt_tokens == len(expected[0].prompt_token_ids)
    assert response.usage.completion_tokens == sum(len(output.token_ids) for output in expected)
    for choice, output in zip(response.choices, expected, strict=True):
        assert choice.samebits == output.to_record() | {"model": NAME} and choice.finish_reason == output.finish_reason
        tops = [[(each.bytes, each.logprob) for each in entry.top_logprobs] for entry in choice.logprobs.content]
        spelling = plain.runtime.tokenizer.spelling
        assert tops == [[(list(spelling[token]), value) for token, value in row] for row in output.top_logprobs]


def test_a_chat_stream_joins_to_the_whole_response(served):
    options = {"n": 3, "seed": 1, "max_tokens": 150, "logprobs": True, "top_logprobs": 2, "stop": ["zz", "Q"]}
    whole = served.chat(**options)
    chunks = list(served.chat(stream=True, stream_options={"include_usage": True}, **options))
    assert {choice.finish_reason for choice in whole.choices} >= {"stop"}
    assert chunks[-1].usage == whole.usage and chunks[-1].choices == [] and len({chunk.id for chunk in chunks}) == 1
    for choice in whole.choices:
        parts = [each for chunk in chunks for each in chunk.choices if each.index == choice.index]
        assert parts[0].delta.role == "assistant" and joined(chunks, "content", choice.index) == choice.message.content
        assert [entry for part in parts[1:] for entry in part.logprobs.content] == choice.logprobs.content
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [choice.finish_reason]
        assert parts[-1].samebits == choice.samebits
    for chunk in chunks:
        type(chunk).model_validate(chunk.to_dict())


def test_a_stream_that_is_not_read_pauses_and_then_goes_on(plain):
    body = {"prompt": "a", "stream": True, "max_tokens": 300, "ignore_eos": True}
    exchange = prepare(plain, COMPLETIONS, body, Naming(NAME))
    [job], chunks = exchange.jobs, []
    plain.runtime.engine.submit([job])
    until(lambda: job.paused and not plain.runtime.engine.scheduler.has_work)
    assert len(job.logprobs) < 100
    until(lambda: chunks.extend(exchange.chunks()) or exchange.has_streamed_all)
    assert len(chunks) == 300 + 1


def test_a_long_stream(served, plain):
    chunks = served.complete("a", stream=True, seed=0, max_tokens=600, extra_body={"ignore_eos": True})
    assert (
        joined(list(chunks), "text") == plain.generate("a", seed=0, max_tokens=600, temperature=1, ignore_eos=True).text
    )


def test_lists_of_prompts_with_n(served, plain):
    prompts = [some_ids(5, 1), some_ids(70, 2)]
    response = served.complete(prompts, n=2, seed=9)
    expected = [
        output for pair in plain.generate(prompts, n=2, seed=9, temperature=1, max_tokens=16) for output in pair
    ]
    assert [(choice.index, choice.text) for choice in response.choices] == list(enumerate(o.text for o in expected))
    assert response.usage.prompt_tokens == 75


@pytest.mark.parametrize("max_tokens", [0, 1, 5])
@pytest.mark.parametrize("as_ids", [False, True])
def test_echo_with_logprobs(served, plain, max_tokens, as_ids):
    text, ids = "aé🦩b", list("aé🦩b".encode())
    options = {"echo": True, "logprobs": 2, "max_tokens": max_tokens, "seed": 0, "logit_bias": {"120": 100}}
    [choice] = served.complete(ids if as_ids else text, **options).choices
    found = choice.logprobs
    assert choice.text == text + "x" * max_tokens and choice.finish_reason == "length"
    assert found.token_logprobs == plain.score(ids + [120] * max_tokens).logprobs and found.top_logprobs[0] is None
    assert found.tokens[:3] == ["a", "bytes:\\xc3", "bytes:\\xa9"] and len(found.tokens) == 8 + max_tokens
    assert found.text_offset == [0, 1, 1, 2, 2, 2, 2, 3, *range(4, 4 + max_tokens)]
    for token, logprob, top in list(zip(found.tokens, found.token_logprobs, found.top_logprobs, strict=True))[1:]:
        assert top[token] == logprob and len(top) in (2, 3)
    chunks = list(served.complete(ids if as_ids else text, stream=True, **options))
    assert joined(chunks, "text") == choice.text
    for field, values in found:
        assert [value for chunk in chunks for value in getattr(chunk.choices[0].logprobs, field)] == values


@pytest.mark.parametrize("length", [500, 20])
def test_echoed_prompts_are_read_once_even_if_the_cache_cannot_hold_them_all(plain, length):
    prompts = [some_ids(length, seed) for seed in range(16)]
    with load_plain(long_tiny(), threads=1, cache_memory=memory_for(plain, 64)) as model:
        passes = Passes(model)
        assert answer(model, COMPLETIONS, {"prompt": prompts, "echo": True, "logprobs": 1, "max_tokens": 1})[0] == 200
    assert sum(passes.rows) == 16 * length


def test_echo_of_one_token_and_of_an_end_token(served, plain):
    end = str(min(plain.end_token_ids))
    [choice] = served.complete("a", echo=True, logprobs=0, max_tokens=1, logit_bias={end: 100}).choices
    assert (choice.text, choice.finish_reason, choice.logprobs.tokens) == ("a", "stop", ["a", "<|im_end|>"])


def test_content_parts_and_the_developer_role(served, plain):
    parts = [{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo <|im_end|>"}]
    given = [{"role": "developer", "content": "Be brief"}, {"role": "user", "content": parts}]
    same = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hello <|im_end|>"}]
    ids = served.chat(given, max_tokens=0).choices[0].samebits["prompt_token_ids"]
    assert ids == plain.chat(same, max_tokens=0).prompt_token_ids and ids.count(258) == 2
    assert served.ask("/tokenize", {"messages": given})[1]["tokens"] == ids


def test_seeds(served):
    def seed_of(**options):
        return served.complete("a", max_tokens=1, **options).choices[0].samebits["seed"]

    assert (seed_of(seed=0), seed_of(seed=-1)) == (0, 2**64 - 1) and seed_of() != seed_of()


@pytest.mark.parametrize(
    ("config", "temperature"),
    [({}, 1), ({"top_k": 3}, 1), ({"temperature": 0.6}, 0.6), ({"do_sample": False}, 0), ({"temperature": 0}, 0)],
)
def test_a_missing_temperature_is_the_checkpoints_else_1(config, temperature):
    with load_plain(dataclasses.replace(long_tiny(), generation_config=config), threads=1) as model:
        _, response = answer(model, COMPLETIONS, {"prompt": "a", "max_tokens": 1})
    assert response["choices"][0]["samebits"]["settings"]["temperature"] == temperature


def test_top_p_0_and_top_k_minus_1(served):
    greedy, sampled = (served.complete("a", temperature=t, seed=0).choices[0].text for t in (0, 1))
    assert served.complete("a", top_p=0).choices[0].text == greedy != sampled
    assert served.complete("a", seed=0, extra_body={"top_k": -1}).choices[0].text == sampled


def test_answer_gives_the_servers_body_and_can_repeat_its_bytes(served, plain):
    body = {"messages": HELLO, "max_tokens": 4}
    first, second = (answer(plain, CHAT, body, NAME, seed=5, repeatable=True) for _ in range(2))
    assert json.dumps(first) == json.dumps(second) and first[0] == 200
    assert first[1]["choices"] == served.ask(CHAT, body | {"seed": 5})[1]["choices"]
    assert first[1]["id"] != answer(plain, CHAT, body | {"seed": 0}, seed=5, repeatable=True)[1]["id"]
    assert [answer(plain, *call)[0] for call in [(CHAT, body | {"stream": True}), ("/v1/embeddings", body)]] == [
        400,
        404,
    ]


def test_models_and_tokens(served):
    assert [model.id for model in served.client.models.list()] == [served.client.models.retrieve(NAME).id] == [NAME]
    with pytest.raises(openai.NotFoundError):
        served.client.models.retrieve("another")
    ids = served.ask("/tokenize", {"prompt": "é<|im_end|>"})[1]["tokens"]
    assert ids == [0xC3, 0xA9, 258] and served.ask("/detokenize", {"tokens": ids}) == (200, {"prompt": "é<|im_end|>"})
    assert served.ask("/health") == (200, {"status": "ok"})


def test_metrics_count_tokens_and_requests(served):
    names = ['tokens_total{kind="generated"}', 'tokens_total{kind="prompt"}', "first_token_seconds_count"]
    names.append('requests_total{route="/v1/completions",status="200"}')
    before = list(map(served.metric, names))
    served.complete("abc", max_tokens=7, extra_body={"ignore_eos": True})
    assert [served.metric(name) - earlier for name, earlier in zip(names, before, strict=True)] == [7, 3, 1, 1]
