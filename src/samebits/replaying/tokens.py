"""Computes a result again by reading its tokens as a prompt. No token waits for the one before it."""

import dataclasses
import json
import math
import reprlib
import sys
from collections.abc import Mapping
from typing import Any

from samebits.api import checks, generating, options, scoring
from samebits.api.results import Output
from samebits.api.runtime import Runtime
from samebits.backends.interface import PassResult
from samebits.engine.generation import GenerationJob
from samebits.engine.jobs import ReadJob
from samebits.errors import InputError
from samebits.replaying.claims import Claim
from samebits.replaying.responses import spells
from samebits.replaying.verdict import Mismatch
from samebits.sampling.settings import Settings
from samebits.text import ReplyText

Record = Mapping[str, Any]
_BY_TOKEN = {"token_ids": "id", "logprobs": "log-prob", "top_logprobs": "likeliest tokens"}
_WHOLE = ("finish_reason", "text", "hidden_states", "total", "perplexity", "words", "digest")


def first_mismatch(runtime: Runtime, claim: Claim) -> Mismatch | None:
    record = claim.record
    tokens = runtime.ids("token_ids", record["token_ids"])
    if "context_token_ids" in record:
        return _replay_score(runtime, record, tokens)
    prompt = runtime.ids("prompt_token_ids", record.get("prompt_token_ids"))
    shown = claim.shown.logprobs if claim.shown else []
    output = _replay_reply(runtime, record, _settings(runtime, record, len(tokens), shown), prompt, tokens)
    found = output.to_dict()
    mismatch = _compare(record, found)
    if not output.finish_reason and (not mismatch or mismatch.token is None):
        mismatch = Mismatch("token_ids", f"token {len(tokens)} is missing: the model goes on", len(tokens))
    if mismatch:
        return dataclasses.replace(mismatch, message=mismatch.message + _other_llguidance(record, found))
    if claim.shown and (name := claim.shown.first_untrue(runtime, output)):
        return Mismatch(name, f"the response shows other {name} than its record holds")
    return None


def _other_llguidance(record: Record, found: Record) -> str:
    versions, ours = record.get("versions"), found["versions"].get("llguidance")
    theirs = versions.get("llguidance", ours) if ours and isinstance(versions, Mapping) else ours
    return "" if theirs == ours else f"; its grammar ran on llguidance {reprlib.repr(theirs)}, and this is {ours!r}"


def _replay_score(runtime: Runtime, record: Record, tokens: list[int]) -> Mismatch | None:
    context, tops = runtime.ids("context_token_ids", record["context_token_ids"]), record.get("top_logprobs")
    last = tops[-1] if isinstance(tops, list) and tops else None
    top = len(last) if isinstance(last, list) else 0
    _require_held(record, "top_logprobs", top * (len(tokens) - 1))
    score = scoring.score(runtime, tokens, context, False, top)
    pieces = record.get("pieces", score.pieces)
    are_texts = isinstance(pieces, list) and len(pieces) == len(tokens) and all(isinstance(p, str) for p in pieces)
    if are_texts:
        score = dataclasses.replace(score, pieces=pieces, top_logprobs=score.top_logprobs or ([None] if tops else None))
    mismatch = _compare(record, score.to_dict() | {"words": list(map(vars, score.words()))})
    if not mismatch and not (are_texts and spells(runtime.tokenizer, tokens, "".join(pieces), context)):
        return Mismatch("pieces", "the pieces are not what the tokens spell")
    return mismatch


def _replay_reply(runtime: Runtime, record: Record, settings: Settings, prompt: list[int], tokens: list[int]) -> Output:
    """The model's reply, up to the first token that the record has wrong."""
    runtime.require_fit("the prompt", prompt, room=1)
    runtime.require_fit("the prompt with its reply", prompt + tokens)
    seed = checks.integer("seed", record.get("seed"), 0, generating.LARGEST_SEED)
    sample = checks.integer("sample_index", record.get("sample_index"), 0, options.MOST_SAMPLES - 1)
    sampler = generating.make_sampler(runtime, settings, seed, sample, prompt)
    end_ids = frozenset() if settings.ignore_eos else runtime.end_ids
    # A chat's text differs from a continuation's only in how it starts, and a record does not say which it is.
    trial = ReplyText(runtime.tokenizer, prompt, settings.stop, continues_prompt=True)
    continued = "".join([trial.push(token) for token in tokens if token not in end_ids]) + trial.finish()
    reply = ReplyText(runtime.tokenizer, prompt, settings.stop, continued == record.get("text", continued))
    # This job is never submitted: it is handed the rows of the reading, so it picks and stops as it did at first.
    job = GenerationJob(prompt, settings, sampler, reply, end_ids, runtime.program.context, stream=False)
    text = prompt + tokens

    def read(result: PassResult, row: int, position: int) -> None:
        if not job.finish_reason and len(job.tokens) == position + 1 and job.tokens[-1] == text[position]:
            job.take(result, range(row, row + 1))

    if tokens and not job.finish_reason:
        runtime.engine.run_one(ReadJob(text[:-1], len(prompt) - 1, read, wants_hidden=job.wants_hidden))
    return dataclasses.replace(generating.output_of(runtime, job), origin=runtime.origin())


def _settings(runtime: Runtime, record: Record, length: int, shown: list[Any]) -> Settings:
    """`shown` are the log-probs of a response, whose record leaves out the likeliest tokens."""
    if not isinstance(given := record.get("settings"), Mapping):
        raise InputError(f"settings must be a JSON object, not {reprlib.repr(given)}")
    given = dict(given)
    checks.known_names(given, list(vars(Settings())), {})
    if isinstance(biases := given.get("logit_bias"), Mapping):  # JSON has no infinity
        given["logit_bias"] = {key: -math.inf if bias == -sys.float_info.max else bias for key, bias in biases.items()}
    held = {"top_logprobs": shown, **record} if shown else record
    left_out = {name: None for name in ("top_logprobs", "hidden_states") if name not in held}
    settings = options.resolve(Settings(), given | left_out, runtime.program)
    _require_held(held, "top_logprobs", settings.top_logprobs * max(length, len(shown) - 1))
    _require_held(record, "hidden_states", len(settings.hidden_states) * max(length * runtime.program.hidden_width, 1))
    return settings


def _require_held(record: Record, name: str, numbers: int) -> None:
    """A small record must not be able to ask for a huge result."""
    if numbers > 0 and len(json.dumps(record[name], default=str)) < numbers:
        raise InputError(f"{name} holds fewer numbers than the result says that it has")


def _compare(record: Record, found: Mapping[str, Any]) -> Mismatch | None:
    """Fields that the record lacks are not missed, since its digest covers every id and log-prob."""
    lists = [name for name in _BY_TOKEN if name in record and record[name] != found[name]]
    for name in lists:
        if not (isinstance(record[name], list) and isinstance(found[name], list)):
            return _differs(name, record[name], found[name])
    if lists:
        index, name = min(((_first_difference(record[n], found[n]), n) for n in lists), key=lambda pair: pair[0])
        theirs, ours = (_at(values[name], index) for values in (record, found))
        message = f"token {index} does not follow: for its {_BY_TOKEN[name]} the result has {theirs}, the model {ours}"
        return Mismatch(name, message, index)
    names = (name for name in _WHOLE if name in record and record[name] != found.get(name))
    return next((_differs(name, record[name], found.get(name)) for name in names), None)


def _first_difference(a: list[Any], b: list[Any]) -> int:
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _at(values: list[Any], index: int) -> str:
    return reprlib.repr(values[index]) if index < len(values) else "nothing"


def _differs(name: str, theirs: Any, ours: Any) -> Mismatch:
    return Mismatch(name, f"for {name} the result has {reprlib.repr(theirs)}, the model {reprlib.repr(ours)}")
