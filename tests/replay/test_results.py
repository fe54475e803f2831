import copy
import dataclasses
import importlib.metadata
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import SAMPLED, Passes, finish, load_plain, load_tiny, tiny, weights_of

import samebits
from samebits.api.results import digest_of
from samebits.api.source import tiny_source
from samebits.batch import BatchWorker
from samebits.batch.output_file import write_results
from samebits.text import Tokenizer
from samebits.text.byte_source import byte_source
from samebits.text.json_scheme import JsonScheme

SAMPLES = Path(__file__).parent / "samples"
LONG = {**SAMPLED, "max_tokens": 30, "ignore_eos": True}


def stored(result):
    return json.loads(json.dumps(result.to_dict()))


def only_mismatch(result, model):
    verdict = samebits.replay(result, model)
    [mismatch] = verdict.mismatches
    assert not verdict
    return mismatch


def test_it_takes_one_pass(state_kind):
    with samebits.load(tiny(state_kind)) as drafting:
        output = drafting.generate("Once", **LONG)
    with load_tiny(state_kind) as model:
        passes = Passes(model)
        assert samebits.replay(output, model) == samebits.Verdict(1, [])
        assert passes.rows == [4 + 30 - 1]


def test_every_kind_of_result(model):
    stop = model.generate("Once", **LONG).text[9:11]
    results = [
        *model.chat("Hi", n=3, top_logprobs=2, hidden_states=[0, -1], **LONG),
        model.generate("Once", stop=stop, **LONG),
        model.generate("Once", logit_bias={258: 100, 3: -math.inf}),
        model.generate("Once", max_tokens=0),
        model.generate([0xC3], max_tokens=2, logit_bias={0xA9: 100}),  # completes the prompt's character
        model.generate([1] * 510),
        model.chat("Hi", json_schema={"type": "array", "items": {"type": "boolean"}}, **SAMPLED, max_tokens=40),
        finish(model.chat("Hi", stream=True, **LONG)),
        model.score("aé b", top_logprobs=2),
        model.score("a", top_logprobs=1),
        model.score([0xA9, 5], context=[0xC3]),
    ]
    assert {each.finish_reason for each in results[:-3]} == {"stop", "length"}
    for form in (results, list(map(stored, results)), [each.to_record() for each in results[:-3]]):
        assert samebits.replay(form, model) == samebits.Verdict(len(form), [])


def test_a_forged_reply_is_caught_at_its_first_token(model):
    """Its log-probs and digest are right for its tokens, so only the sampler can tell."""
    record = model.generate("Once", **LONG).to_record()
    record["token_ids"][11] ^= 1
    record["logprobs"] = model.score(record["token_ids"], record["prompt_token_ids"]).logprobs
    record["digest"] = digest_of(record["token_ids"], record["logprobs"])
    mismatch = only_mismatch(record, model)
    assert (mismatch.part, mismatch.token) == ("token_ids", 11) and "token 11 does not follow" in str(mismatch)


def test_each_change_is_named(model):
    reply = stored(model.generate("Once", top_logprobs=1, hidden_states=[-1], **LONG))
    score = stored(model.score("abc", "x"))
    one_bit = [*reply["logprobs"][:4], float(np.nextafter(np.float32(reply["logprobs"][4]), 0)), *reply["logprobs"][5:]]
    short = stored(model.generate("Once", **LONG | {"max_tokens": 8}))
    for record, change, part, token in [
        (reply, {"logprobs": one_bit}, "logprobs", 4),
        (reply, {"seed": 8}, "token_ids", 0),
        (reply, {"prompt_token_ids": [1, 2]}, "token_ids", 0),
        (reply, {"top_logprobs": reply["top_logprobs"][::-1]}, "top_logprobs", 0),
        (reply, {"hidden_states": [reply["hidden_states"][0][::-1]]}, "hidden_states", None),
        (reply, {"text": reply["text"] + "!"}, "text", None),
        (reply, {"finish_reason": "stop"}, "finish_reason", None),
        (reply, {"digest": score["digest"]}, "digest", None),
        (reply, {"settings": reply["settings"] | {"max_tokens": 8}}, "token_ids", 8),
        (short, {"settings": short["settings"] | {"max_tokens": 9}}, "token_ids", 8),
        (score, {"token_ids": [97, 99, 99]}, "logprobs", 1),
        (score, {"context_token_ids": [1]}, "logprobs", 0),
        (score, {"pieces": ["a", "x", "c"]}, "pieces", None),
        (score, {"total": -1.0}, "total", None),
    ]:
        mismatch = only_mismatch(record | change, model)
        assert (mismatch.part, mismatch.token) == (part, token), change.keys()


def test_another_llguidance_is_named_where_a_constrained_reply_differs(model):
    record = model.generate("Once", json_schema={"type": "boolean"}).to_record()
    assert record["versions"]["llguidance"] == importlib.metadata.version("llguidance")
    assert "llguidance" not in model.generate("Once", max_tokens=1).to_record()["versions"]
    record["versions"]["llguidance"] = "0.1"
    assert samebits.replay(record, model)
    assert "ran on llguidance '0.1'" in only_mismatch(record | {"token_ids": [1]}, model).message


def test_the_part_of_the_model_that_differs_is_named(model):
    output, source = model.generate("Once", max_tokens=3), tiny()
    other_template = Tokenizer(JsonScheme(dataclasses.replace(byte_source(), chat_templates={"default": "x"})))
    for other, options, part in [
        (tiny(seed=1), {}, "weights"),
        (source, {"quantize": "int8"}, "quantize (None in the result, 'int8' here)"),
        (source, {"kv_dtype": "float32"}, "kv_dtype ('float16' in the result, 'float32' here)"),
        (dataclasses.replace(source, tokenizer=other_template), {}, "tokenizer or chat template"),
        (dataclasses.replace(source, end_ids=frozenset({1})), {}, "end tokens"),
        (dataclasses.replace(source, generation_config={"top_k": 3}), {}, "sampling defaults (generation_config)"),
        (tiny(rope_theta=5.0), {}, "config or the version of its quantiser"),
    ]:
        with load_plain(other, **options) as loaded:
            assert only_mismatch(output, loaded).message == f"the model differs in its {part}"


def test_a_result_names_the_weights_that_made_it(model):
    stream = model.generate("Once", stream=True, **LONG)
    model.update_weights(weights_of(tiny(seed=1)))
    before, after = finish(stream), model.generate("Once", **LONG)
    assert samebits.replay(after, model) and "weights" in only_mismatch(before, model).message
    with load_tiny() as original:
        assert samebits.replay(before, original)


def test_no_value_in_any_field_crashes_it(model):
    reply = stored(model.generate("Once", max_tokens=2, top_logprobs=1))
    score = stored(model.score("ab", top_logprobs=1))
    for record in (reply, score):
        for path in [*([name] for name in record), *(["settings", name] for name in record.get("settings", ()))]:
            for value in (None, -1, 1e300, 10**30, "x\ud800", [], [[]], [None], [10**30], {}, {"x": []}):
                changed = copy.deepcopy(record)
                (changed["settings"] if len(path) > 1 else changed)[path[-1]] = value
                try:
                    verdict = samebits.replay(changed, model)
                except samebits.InputError:
                    assert path == ["format"]
                else:
                    assert not (verdict and path[0] in ("token_ids", "logprobs", "digest", "fingerprint", "text"))
    huge = reply | {"settings": reply["settings"] | {"hidden_states": [0] * 10_000}}
    assert "fewer numbers" in only_mismatch(huge, model).message


@pytest.mark.parametrize("name", ["results-unversioned.jsonl", "results-1.jsonl", "batch-1.jsonl"])
def test_stored_files_of_each_format_replay(name):
    with load_plain(tiny_source()) as model:
        assert samebits.replay(SAMPLES / name, model) == samebits.Verdict(2, [], error_rows=int("batch" in name))


def test_a_stored_batch_resumes(tmp_path):
    path = Path(shutil.copy(SAMPLES / "batch-1.jsonl", tmp_path))
    chat = '{"url": "/v1/chat/completions", "body": {"messages": [{"role": "user", "content": "Hi"}]}}'
    lines = enumerate(['{"prompt": "Once"}', '{"prompt": ""}', chat, '{"prompt": "More"}'], 1)
    with load_plain(tiny_source()) as model:
        rows = write_results(BatchWorker(model, max_tokens=3, temperature=1.0), lines, path)
        assert [was_there for _, was_there in rows] == [True, True, True, False]
