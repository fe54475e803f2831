"""Tool calls, reasoning and structured output through the official client."""

import dataclasses
import json
import shutil
from importlib import resources
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest
from answers import answer
from mistral_common.protocol.fim.request import FIMRequest
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from servers import CHAT, DIALECTS, HELLO, NAME, joined, load_dialect, long_tiny, serving
from support import load_plain

from samebits import InputError
from samebits.sampling.sampler import Sampler
from samebits.text import Tokenizer

SCHEMAS = {
    "weather": {"type": "object", "properties": {"city": {"enum": ["Oslo", "Zürich"]}}, "required": ["city"]},
    "roll": {"type": "object", "properties": {"sides": {"type": "integer", "minimum": 2, "maximum": 20}}},
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in SCHEMAS.items()]
OSLO = '{"name": "weather", "arguments": {"city": "Oslo"}}'
WRITTEN = {
    "hermes": f"<tool_call>\n{OSLO}\n</tool_call>",
    "thinker": f"<think>\nHm.\n</think>\n\n<tool_call>\n{OSLO}\n</tool_call>",
    "llama": OSLO.replace("arguments", "parameters"),
    "mistral-list": f"[TOOL_CALLS][{OSLO}]",
    "mistral-named": '[TOOL_CALLS]weather[ARGS]{"city": "Oslo"}',
}


class Trip(pydantic.BaseModel):
    city: Literal["Oslo", "Zürich"]
    by_train: bool


@pytest.fixture(scope="module", params=DIALECTS)
def dialect(request):
    with serving(load_dialect(request.param, draft="self", draft_tokens=4)) as served:
        served.dialect = request.param
        yield served


@pytest.fixture
def script(monkeypatch):
    """Makes random weights write a text, which a grammar must allow if there is one."""

    def write(model, text):
        tokens = iter([*model.encode(text), 258])

        def pick(self, logits, best):
            token = next(tokens)
            if self.constraint and not self.constraint.allowed()[token]:
                raise InputError(f"the grammar forbids {model.decode([token])!r}")
            return token

        monkeypatch.setattr(Sampler, "pick", pick)

    return write


@pytest.mark.parametrize("options", [{}, {"parallel_tool_calls": False}, {"tool_choice": "required"}], ids=str)
def test_a_call_is_read_streamed_or_not_and_goes_back_to_the_template(dialect, script, options):
    script(dialect.model, WRITTEN[dialect.dialect])
    [choice] = dialect.chat(tools=TOOLS, **options).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert (call.function.name, call.function.arguments) == ("weather", '{"city": "Oslo"}')

    script(dialect.model, WRITTEN[dialect.dialect])
    with dialect.client.chat.completions.stream(model=NAME, messages=HELLO, tools=TOOLS, **options) as stream:
        [streamed] = stream.get_final_completion().choices
    [again] = streamed.message.tool_calls
    assert (again.id, again.function.arguments) == (call.id, call.function.arguments) and not streamed.message.content

    for message in (choice.message, streamed.message):
        history = [*HELLO, message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
        prompt = dialect.chat(history, tools=TOOLS, max_tokens=0).choices[0].samebits["prompt_token_ids"]
        assert '{"city": "Oslo"}' in dialect.model.decode(prompt)


@pytest.mark.parametrize("options", [{}, {"parallel_tool_calls": False}], ids=str)
def test_a_model_that_is_offered_tools_may_answer_in_words(dialect, script, options):
    script(dialect.model, "It is [cold] <b>.\n")
    [choice] = dialect.chat(tools=TOOLS, **options).choices
    assert (choice.message.content, choice.message.tool_calls) == ("It is [cold] <b>.\n", None)


@pytest.mark.parametrize("tool_choice", ["required", {"type": "function", "function": {"name": "roll"}}], ids=str)
def test_a_forced_call_follows_its_schema_and_drafts_change_nothing(dialect, tool_choice):
    body = {"tools": TOOLS, "tool_choice": tool_choice, "n": 4, "seed": 1, "parallel_tool_calls": False}
    body["logit_bias"] = {"259": -100} if dialect.dialect == "thinker" else {}  # random weights would think for ever
    response = dialect.chat(**body)
    for choice in response.choices:
        [call] = choice.message.tool_calls
        jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[call.function.name])
        assert tool_choice == "required" or call.function.name == "roll"
    with load_dialect(dialect.dialect) as plain:
        assert answer(plain, CHAT, {"messages": HELLO, **body}, NAME)[1]["choices"] == response.to_dict()["choices"]


def test_several_calls_unless_the_request_or_the_convention_has_one(dialect, script):
    name, once = dialect.dialect, WRITTEN[dialect.dialect]
    twice = {"mistral-list": f"[TOOL_CALLS][{OSLO}, {OSLO}]", "mistral-named": once * 2, "llama": f"{once}; {once}"}
    text = twice.get(name, f"{once}\n{WRITTEN['hermes']}")
    script(dialect.model, text)
    calls = (
        dialect.chat(tools=TOOLS, tool_choice="auto" if name == "llama" else "required").choices[0].message.tool_calls
    )
    assert len({call.id for call in calls}) == 2
    script(dialect.model, text)
    with pytest.raises(openai.BadRequestError, match="the grammar forbids"):
        dialect.chat(tools=TOOLS, parallel_tool_calls=False)


def test_tool_choice_none_offers_no_tools(dialect):
    options = {"seed": 1, "max_tokens": 3}
    assert dialect.chat(tools=TOOLS, tool_choice="none", **options).choices == dialect.chat(**options).choices


def test_tools_beside_a_response_format_allow_either(dialect, script):
    options = {"tools": TOOLS, "response_format": {"type": "json_object"}}
    script(dialect.model, WRITTEN[dialect.dialect])
    assert dialect.chat(**options).choices[0].finish_reason == "tool_calls"
    for text in ('{"a": 1}', '{"name": "weather", "b": 2}'):
        script(dialect.model, text)
        assert dialect.chat(**options).choices[0].message.content == text


def test_the_clients_parse_helper_equals_the_python_api(served, plain):
    [choice] = served.client.chat.completions.parse(model=NAME, messages=HELLO, response_format=Trip, seed=2).choices
    schema = Trip.model_json_schema() | {"additionalProperties": False}
    assert choice.samebits["digest"] == plain.chat(HELLO, json_schema=schema, seed=2, temperature=1).digest
    assert isinstance(choice.message.parsed, Trip)


@pytest.mark.parametrize("options", [{}, {"response_format": {"type": "json_object"}}], ids=str)
@pytest.mark.parametrize(
    ("opening", "written"), [("", "<think>\nHm <b>\n</think>\n\n"), ("<think>\n", "Hm <b></think>")]
)
def test_reasoning_is_split_out_and_a_schema_waits_for_it(script, opening, written, options):
    options = options | {"extra_body": {"chat_template_kwargs": {"opening": opening}}}
    with serving(load_dialect("thinker")) as served:
        script(served.model, written + "{}")
        message = served.chat(**options).choices[0].message
        script(served.model, written + "{}")
        chunks = list(served.chat(stream=True, **options))
    assert message.reasoning_content == joined(chunks, "reasoning_content") == "Hm <b>"
    assert message.content == joined(chunks, "content") == "{}"


def test_suffix_fills_in_the_middle(script):
    with serving(load_dialect("hermes", draft="self")) as served, load_dialect("hermes") as plain:
        [choice] = served.complete("a<|fim_middle|>", suffix="<|im_end|>", seed=1).choices
        prefix, suffix, middle = plain.encode("<|fim_prefix|><|fim_suffix|><|fim_middle|>")
        assert choice.samebits["prompt_token_ids"] == [prefix, *b"a<|fim_middle|>", suffix, *b"<|im_end|>", middle]
        expected = plain.generate("a<|fim_middle|>", suffix="<|im_end|>", seed=1, temperature=1, max_tokens=16)
        assert choice.samebits == expected.to_record() | {"model": NAME}
        with pytest.raises(openai.BadRequestError, match="must be text"):
            served.complete([1], suffix="b")
        script(plain, "x = 1<|endoftext|>more")
        assert served.complete("a", suffix="b").choices[0].text == "x = 1"


def test_mistrals_own_tokenizer_against_mistral_common(tmp_path):
    file = tmp_path / "tokenizer.model.v3"
    shutil.copy(resources.files("mistral_common") / "data" / "mistral_instruct_tokenizer_240323.model.v3", file)
    theirs, tokenizer = MistralTokenizer.from_file(file), Tokenizer.from_folder(tmp_path)
    source = dataclasses.replace(long_tiny(vocab_size=32768), tokenizer=tokenizer, end_ids=frozenset({2}))
    with serving(load_plain(source, threads=1)) as served:
        for prefix, suffix in [("def f(x):\n    ", "\n    return y"), (" a", "b"), ("", "b")]:
            ids = served.complete(prefix, suffix=suffix, max_tokens=0).choices[0].samebits["prompt_token_ids"]
            assert ids == theirs.encode_fim(FIMRequest(prompt=prefix, suffix=suffix)).tokens

        message = served.chat(tools=TOOLS, tool_choice="required", parallel_tool_calls=False, seed=0).choices[0].message
        [call] = message.to_dict()["tool_calls"]
        result = {"role": "tool", "tool_call_id": call["id"], "content": "Rain"}
        ids = served.chat([*HELLO, message, result], tools=TOOLS, max_tokens=0).choices[0].samebits["prompt_token_ids"]
        request = ChatCompletionRequest.from_openai(
            [*HELLO, {"role": "assistant", "tool_calls": [call]}, result], TOOLS
        )
        assert ids == theirs.encode_chat_completion(request).tokens

        [choice] = served.complete("Hi you", echo=True, logprobs=0, max_tokens=0).choices
        assert (choice.text, choice.logprobs.tokens[0], choice.logprobs.text_offset) == ("Hi you", "<s>", [0, 0, 2])
