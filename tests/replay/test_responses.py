"""What a real server sends."""

import json

import pytest
from servers import CHAT, COMPLETIONS, HELLO, load_dialect, serving

import samebits

SAMPLED = {"max_tokens": 100, "temperature": 1, "seed": 3}
SCHEMA = {"type": "object", "properties": {"yes": {"type": "boolean"}}, "required": ["yes"]}
TOOL = {
    "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
    "tool_choice": "required",
    "parallel_tool_calls": False,
}
FORMAT = {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}}}


@pytest.fixture(scope="module")
def served():
    with serving(load_dialect("hermes")) as server:
        yield server


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("url", "body"),
    [
        (CHAT, {"messages": HELLO, "n": 2, "logprobs": True, "top_logprobs": 2, "return_token_ids": True}),
        (CHAT, {"messages": HELLO, **FORMAT}),
        (CHAT, {"messages": HELLO, **TOOL}),
        (CHAT, {"messages": HELLO, "chat_template_kwargs": {"opening": "<think>"}}),
        (COMPLETIONS, {"prompt": ["Oncé", "Twice"], "echo": True, "logprobs": 1}),
        (COMPLETIONS, {"prompt": [5, 6], "echo": True, "logprobs": 0, "max_tokens": 0}),
    ],
)
def test_as_curl_saves_them(served, tmp_path, url, body, stream):
    status, response = served.ask(url, SAMPLED | body | {"stream": stream}, **{"content-type": "application/json"})
    assert status == 200
    text = response if stream else json.dumps(response, indent=2)
    (tmp_path / "saved").write_text(text, encoding="utf-8")
    assert samebits.replay(tmp_path / "saved", served.model) == samebits.Verdict(text.count('"digest"'), [])


def test_the_clients_objects(served):
    assert samebits.replay(served.chat(**SAMPLED), served.model)
    chunks = list(served.chat(stream=True, **SAMPLED))
    assert samebits.replay(chunks, served.model)
    with pytest.raises(samebits.InputError, match="ends before its last chunk"):
        samebits.replay(chunks[:-1], served.model)


def test_what_is_shown_must_be_what_the_record_holds(served):
    def part_that_differs(response, change):
        response = response.to_dict()
        change(response["choices"][-1])
        [mismatch] = samebits.replay(response, served.model).mismatches
        return mismatch.where, mismatch.part

    chat, text = served.chat(n=2, logprobs=True, **SAMPLED), served.complete("Once", **SAMPLED)
    call = served.chat(**TOOL, **SAMPLED)
    assert part_that_differs(chat, lambda c: c["message"].update(content="Yes")) == ("choice 1", "text")
    assert part_that_differs(chat, lambda c: c["logprobs"]["content"][3].update(logprob=0))[1] == "logprobs"
    assert part_that_differs(text, lambda c: c.update(text="Not " + c["text"]))[1] == "text"
    assert part_that_differs(call, lambda c: c["message"]["tool_calls"][0]["function"].update(name="g"))[1] == "text"
    rivals, echo = served.chat(logprobs=True, top_logprobs=2, **SAMPLED), served.complete("Once", echo=True, logprobs=2)
    for response, change in [
        (rivals, lambda logprobs: logprobs["content"][3]["top_logprobs"].reverse()),
        (rivals, lambda logprobs: logprobs["content"][3].update(token="Yes")),
        (echo, lambda logprobs: logprobs["token_logprobs"].__setitem__(2, 0)),
        (echo, lambda logprobs: logprobs["top_logprobs"][2].update(Yes=0)),
    ]:
        assert part_that_differs(response, lambda c, change=change: change(c["logprobs"]))[1] == "logprobs"
    cut_off = served.complete("Once", max_tokens=1, seed=0)
    assert part_that_differs(cut_off, lambda c: c.update(finish_reason="stop"))[1] == "finish_reason"
    with pytest.raises(samebits.InputError, match="choice 1: this is not a result"):
        part_that_differs(chat, lambda choice: choice.pop("samebits"))
