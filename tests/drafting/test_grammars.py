"""A schema or grammar is obeyed, and no drafter changes a constrained reply."""

import dataclasses
import json
import re

import jsonschema
import pytest
from drafters import Babbler, Seer, assert_same_replies, total
from support import SMOLLM, finish, load_plain, load_tiny, tiny

import samebits
from samebits.api.generating import make_sampler
from samebits.native.float_mode import standard_floats

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "marks": {"type": "array", "items": {"enum": ["<|im_end|>", "é🦩"]}, "minItems": 1, "maxItems": 3},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    },
    "required": ["name", "marks", "age"],
    "additionalProperties": False,
}
CONFIG = {"max_position_embeddings": 256}
SETTINGS = [{}, {"temperature": 1.0, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.2}]


def replies(model):
    return [out for each in SETTINGS for out in model.generate(["a", "bc", "def"], json_schema=SCHEMA, seed=1, **each)]


@pytest.fixture(scope="module")
def plain():
    with load_tiny(config=CONFIG, threads=1) as model:
        yield model


def test_random_weights_follow_the_schema_and_report_their_own_logprobs(plain):
    for output in replies(plain):
        jsonschema.validate(json.loads(output.text), SCHEMA)
        assert output.finish_reason == "stop"
        assert output.logprobs == plain.score(output.token_ids, context=output.prompt_token_ids).logprobs


@pytest.mark.parametrize("draft_tokens", [None, 5])
@pytest.mark.parametrize("name", ["auto", "lookup", "self", "jacobi", "lookahead", "seer", "random"])
def test_no_drafter_changes_a_constrained_reply(plain, name, draft_tokens):
    expected = replies(plain)
    draft = {"seer": Seer(expected, mistakes=0.3), "random": Babbler()}.get(name, name)
    with load_tiny(config=CONFIG, threads=1, draft=draft, draft_tokens=draft_tokens) as model:
        found = replies(model)
    assert_same_replies(found, expected)
    if draft_tokens:
        assert total(found, "accepted_tokens") > total(found, "generated_tokens") / 4


def test_the_settings_alone_reproduce_the_picks(plain):
    output = replies(plain)[-1]
    settings = json.loads(json.dumps(output.to_record()))["settings"]
    assert finish(plain.generate(output.prompt_token_ids, seed=output.seed, stream=True, **settings)) == output
    sampler = make_sampler(plain.runtime, output.settings, output.seed, 0, output.prompt_token_ids)
    rows = plain.logits(output.prompt_token_ids + output.token_ids)[len(output.prompt_token_ids) - 1 : -1]
    with standard_floats():
        for logits, token in zip(rows, output.token_ids, strict=True):
            assert sampler.pick(logits, int(logits.argmax())) == token
            sampler.push(token)


def test_any_end_token_ends_a_grammar_and_none_comes_early():
    with load_plain(dataclasses.replace(tiny(), end_ids=frozenset({-1, 256, 258, 999}))) as model:
        for end in (256, 258):
            assert model.generate("a", json_schema={"const": 1}, logit_bias={end: 100}).token_ids == [ord("1"), end]


def test_a_lark_grammar(plain):
    for output in plain.generate("a", grammar='start: "#" /[0-9a-f]{6}/', temperature=1, seed=0, n=4):
        assert re.fullmatch("#[0-9a-f]{6}", output.text)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"json_schema": "{}"}, "must be a dict"),
        ({"json_schema": {"const": {1}}}, "not JSON data"),
        ({"json_schema": {"type": "colour"}}, "colour"),
        ({"json_schema": {}, "grammar": "start: /a/"}, "not both"),
        ({"grammar": "start: missing"}, "missing"),
        ({"grammar": " " * (1 << 21)}, "over the limit"),
    ],
)
def test_a_bad_schema_or_grammar_is_one_line(plain, options, said):
    with pytest.raises(samebits.InputError, match=said) as caught:
        plain.generate("a", **options)
    assert "\n" not in str(caught.value)


def test_a_real_vocabulary_writes_forced_text_with_its_usual_tokens():
    schema = {"const": {"favourite_colour": "green <|im_end|>"}}
    with load_plain(SMOLLM, draft="lookup", draft_tokens=8) as model:
        output = model.chat("Hello", json_schema=schema)
        assert json.loads(output.text) == schema["const"]
        assert output.token_ids[:8] == model.encode(output.text)[:8] and "grammar" in output.stats.proposers
