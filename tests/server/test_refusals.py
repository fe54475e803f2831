"""Bad requests get one clear error in OpenAI's shape, and disturb no others."""

import contextlib
import http.client
import json

import numpy as np
import openai
import pytest
from servers import CHAT, COMPLETIONS, HELLO, long_tiny, serving
from support import load_plain, run_python

TOOL = {"type": "function", "function": {"name": "f"}}


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}}


def chain(links):
    arrays = {str(link): {"type": "array", "items": {"$ref": f"#/$defs/{link + 1}"}} for link in range(links)}
    return {"$ref": "#/$defs/0", "$defs": arrays | {str(links): {}}}


@pytest.mark.parametrize(
    ("path", "body", "said"),
    [
        (COMPLETIONS, {"prompt": ""}, "the prompt is empty"),
        (COMPLETIONS, {"prompt": []}, "the prompt is empty"),
        (COMPLETIONS, {"prompt": [1] * 1024}, "1,024 tokens, but the context is 1,024"),
        (COMPLETIONS, {"prompt": [[1], [1] * 1025]}, "prompt 1 has 1,025 tokens, but the context is 1,024"),
        (COMPLETIONS, {"prompt": [1, 270]}, "from 0 to 269, not 270"),
        (COMPLETIONS, {"prompt": [1, "a"]}, "prompt[1]"),
        (COMPLETIONS, {"prompt": "\ud800"}, "nicode"),
        (COMPLETIONS, {"prompt": ["a"] * 9, "n": 128}, "1,152 choices, over the limit of 1,024"),
        (COMPLETIONS, {"prompt": "a" * 999, "n": 128, "echo": True, "logprobs": 20}, "over the limit of 1,048,576"),
        (COMPLETIONS, {"prompt": "a", "best_of": 3}, "best_of"),
        (COMPLETIONS, {"prompt": "a", "suffix": "b"}, "fill-in-the-middle"),
        (COMPLETIONS, {"prompt": "a", "logit_bias": {"999": 1}}, "logit_bias"),
        (COMPLETIONS, {"prompt": "a", "temperature": float("nan")}, "temperature"),
        (COMPLETIONS, {"prompt": "a", "max_tokens": True}, "max_tokens"),
        (CHAT, {"n": 129}, "less than or equal to 128"),
        (CHAT, {"reasoning_effort": "high"}, "reasoning_effort is not supported"),
        (CHAT, {"typical_p": 0.5}, "typical_p is not supported"),
        (CHAT, {"modalities": ["audio"]}, "modalities"),
        (CHAT, {"top_logprobs": 2}, "needs logprobs"),
        (CHAT, {"max_tokens": 1, "max_completion_tokens": 2}, "disagree"),
        (CHAT, {"tools": [TOOL]}, "does not write tool calls"),
        (CHAT, {"tool_choice": "required"}, "not in tools"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0].type"),
        (CHAT, {"messages": [{"role": "user"}]}, "no content"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "json_schema"),
        (CHAT, with_schema({"type": "array", "uniqueItems": True}), "uniqueItems"),
        (CHAT, with_schema({"type": "integer", "minimum": 2, "maximum": 1}), "minimum"),
        (CHAT, with_schema(chain(9000)), "could nest 27,000 deep, over the limit of 1,000"),
        (CHAT, with_schema({}) | {"ignore_eos": True}, "ignore_eos"),
        ("/tokenize", {}, "prompt or messages"),
        ("/detokenize", {"tokens": [-1]}, "from 0 to 269"),
        (CHAT, b"{", "not valid JSON"),
        (CHAT, b"\xff\xfe\xfd", "not valid JSON"),
        pytest.param(CHAT, b"[" * 100_000, "not valid JSON", id="deep"),
        (CHAT, b"[]", "JSON object"),
    ],
)
def test_a_bad_request_is_a_400_that_names_the_cause(served, path, body, said):
    if path == CHAT and isinstance(body, dict):
        body = {"messages": HELLO, "stream": True} | body
    status, response = served.ask(path, body)
    assert status == 400 and said in response["error"]["message"]
    assert response["error"].keys() == {"message", "type", "param", "code"}


@pytest.mark.parametrize("depth", [300, *range(940, 1000, 4)])
def test_nesting_near_pythons_own_limit(served, depth):
    deep = '{"a":' * depth + "1" + "}" * depth
    called = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": deep}}]}
    for body in [{"chat_template_kwargs": "DEEP"}, with_schema("DEEP")]:
        assert served.ask(CHAT, json.dumps({"messages": HELLO} | body).replace('"DEEP"', deep))[0] == 400
    assert served.ask(CHAT, {"messages": [called], "max_tokens": 0})[0] in (200, 400)  # text, if it cannot be parsed


def test_what_cannot_change_the_answer_is_accepted(served):
    bare = {"messages": HELLO, "seed": 1, "max_tokens": 3}
    full = bare | {"user": "u", "store": False, "audio": None, "stop": None, "tools": [], "tool_choice": "none"}
    with_mark = b"\xef\xbb\xbf" + json.dumps(full, indent=1).replace("\n", "\r\n").encode()
    assert served.ask(CHAT, with_mark)[1]["choices"] == served.ask(CHAT, bare)[1]["choices"]


def test_the_longest_chain_of_references_that_is_allowed_works(served):
    assert served.chat(max_tokens=1, **with_schema(chain(333))).choices[0].message.content == "["


def test_a_prompt_one_under_the_context_gets_one_token(served):
    response = served.complete([1] * 1023, extra_body={"ignore_eos": True})
    assert (response.usage.completion_tokens, response.choices[0].finish_reason) == (1, "length")


def test_another_model_or_route_is_not_found(served):
    with pytest.raises(openai.NotFoundError) as caught:
        served.client.completions.create(model="gpt-4o", prompt="a")
    assert caught.value.code == "model_not_found"
    assert [(status, *body) for status, body in map(served.ask, ["/v1/files", CHAT])] == [
        (404, "error"),
        (405, "error"),
    ]


def test_a_large_body_is_refused_before_it_is_sent_or_as_it_passes_the_limit(served):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", served.port, timeout=30)) as connection:
        connection.request("POST", CHAT, headers={"Content-Length": str(1 << 40)})
        assert connection.getresponse().status == 413
    status, response = served.ask(CHAT, iter([b" " * (1 << 16)] * 17))
    assert status == 413 and "1,048,576 bytes" in response["error"]["message"]


def test_the_api_key():
    with serving(load_plain(long_tiny(), threads=1), api_key="secret") as served:
        with pytest.raises(openai.AuthenticationError):
            served.complete("a")
        paths = ["/v1/models", "/metrics", "/tokenizer_info", "/openapi.json", "/health"]
        assert [served.ask(path)[0] for path in paths] == [401, 401, 401, 401, 200]
        keys = ["Bearer secre", "Bearer sécret", "Basic secret", "bearer secret"]
        assert [served.ask("/v1/models", Authorization=key)[0] for key in keys] == [401, 401, 401, 200]
        assert served.client.with_options(api_key="secret").models.list().data


def test_without_a_key_only_local_pages_may_ask(served):
    origins = ["https://example.com", "null", "http://localhost.example.com", "http://localhost:3000"]
    assert [served.ask("/tokenize", {"prompt": "a"}, Origin=origin)[0] for origin in origins] == [403, 403, 403, 200]


def test_logits_that_are_not_finite_fail_only_their_request():
    def poison(arrays):
        arrays["model.embed_tokens.weight"][5] = np.nan

    with serving(load_plain(long_tiny(edit=poison, tie_word_embeddings=False), threads=1)) as served:
        with pytest.raises(openai.InternalServerError, match="not finite"):
            served.complete([1, 5])
        with pytest.raises(openai.APIError, match="not finite"):
            list(served.complete([1], stream=True, logit_bias={"5": 100}))
        assert served.complete([1], max_tokens=1).choices


def test_a_missing_extra_is_named():
    printed = run_python(
        """
import sys, samebits, support
sys.modules.update(pydantic=None, llguidance=None)
from answers import answer
from samebits.openai_api import CHAT
model = support.load_tiny()
for call in (lambda: answer(model, CHAT, {}), lambda: model.generate("a", json_schema={})):
    try:
        call()
    except samebits.SamebitsError as error:
        print(error)
"""
    )
    assert "samebits[server]" in printed and "samebits[grammar]" in printed
