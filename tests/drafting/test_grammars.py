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


def chain_of_rules(links, link='r{}: "a" r{}'):
    return "\n".join(["start: r0", *(link.format(i, i + 1) for i in range(links)), f'r{links}: "b"'])


LINKS = {str(link): {"items": {"$ref": f"#/$defs/{link + 1}"}} for link in range(3000)}
DEEP_SCHEMA = json.dumps({"$ref": "#/$defs/0", "$defs": LINKS | {"3000": {}}})
TOO_DEEP = {
    "rules": chain_of_rules(5000),
    "terminals": chain_of_rules(5000).replace("r", "R").replace("staRt", "start"),
    "brackets": chain_of_rules(300, "r{}: " + '("a" ' * 25 + "r{}" + ")?" * 25),
    "comments": chain_of_rules(5000, 'r{}: /"/ "#" r{} // "'),
    "conditions": 'start: p::0\np::_ : "a" %if ' + "not(" * 190_000 + "true" + ")" * 190_000,
    "schema": f"start: %json {DEEP_SCHEMA}",
    "json": f'{{"grammars": [{{"json_schema": {DEEP_SCHEMA}}}]}}',
}


@pytest.mark.parametrize("kind", TOO_DEEP)
def test_a_grammar_that_would_overflow_the_stack_is_refused(plain, kind):
    with pytest.raises(samebits.InputError, match="could nest|written in Lark"):
        plain.generate("a", grammar=TOO_DEEP[kind])


def test_the_deepest_grammar_that_is_allowed_works_and_so_does_a_wide_one(plain):
    assert plain.generate("a", grammar=chain_of_rules(1499), max_tokens=2).text == "aa"
    words = [f'W{i}: "a(:{i}"i' for i in range(1900)]
    wide = "\n".join(["start: " + " | ".join(f"W{i}" for i in range(1900)), *words])
    assert re.fullmatch(r"[aA]\(:\d+", plain.generate("a", grammar=wide).text)


def test_a_long_literal_is_not_tokenised_whole_for_each_token(monkeypatch):
    literal = "é🦩 and more " * 3000
    with load_tiny(config=CONFIG, threads=1, draft="self", draft_tokens=5) as model:
        tokenizer, lengths = model.runtime.tokenizer, []
        encode = tokenizer.encode_plain
        monkeypatch.setattr(
            tokenizer, "encode_plain", lambda text, ends: lengths.append(len(text)) or encode(text, ends)
        )
        output = model.generate("a", json_schema={"const": literal}, max_tokens=60)
    assert bytes(output.token_ids) == f'"{literal}'.encode()[:60]
    assert max(lengths) <= 4096 and len(lengths) <= 60 + 3
