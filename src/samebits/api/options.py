"""A reply's settings: the caller's value, else the checkpoint's, else neutral and greedy."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from samebits.api import checks
from samebits.errors import CheckpointError, InputError
from samebits.program import Program
from samebits.sampling.settings import Settings
from samebits.text.encoder import require_text

MOST_SAMPLES = 4096
MOST_STOPS, LONGEST_STOP = 256, 4096
LONGEST_GRAMMAR = 1 << 20
_LARGEST_BIAS = 1e9

_SAMPLING: dict[str, Callable[[str, Any], Any]] = {
    "temperature": partial(checks.number, least=0, most=1e6),
    "top_k": partial(checks.integer, least=0, most=1 << 31),
    "top_p": partial(checks.number, least=1e-12, most=1),
    "min_p": partial(checks.number, least=0, most=1),
    "repetition_penalty": partial(checks.number, least=1e-3, most=1e3),
    "presence_penalty": partial(checks.number, least=-1e3, most=1e3),
    "frequency_penalty": partial(checks.number, least=-1e3, most=1e3),
}
_NAMES = [field.name for field in dataclasses.fields(Settings)] + ["seed", "stream", "json_schema"]
OTHER_SPELLINGS = {
    **dict.fromkeys(["max_new_tokens", "max_length", "max_completion_tokens", "n_predict"], "max_tokens"),
    **dict.fromkeys(["stop_strings", "stop_sequences", "stopping_criteria"], "stop"),
    **dict.fromkeys(["logprobs", "output_scores"], "top_logprobs (every result has logprobs)"),
    **dict.fromkeys(["num_return_sequences", "num_samples"], "n"),
    **dict.fromkeys(["response_format", "guided_json", "schema"], "json_schema"),
    "do_sample": "temperature (0 is greedy)",
    "repeat_penalty": "repetition_penalty",
    "output_hidden_states": "hidden_states",
    "streamer": "stream=True",
}
# What transformers would act on and we do not, with the value that switches each off.
_UNSUPPORTED_DEFAULTS: dict[str, Any] = {
    "num_beams": 1,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "penalty_alpha": 0,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": 0,
    "guidance_scale": 1,
    **dict.fromkeys(["bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias"], []),
    **dict.fromkeys(["forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"]),
}


class GreedyDefaults(Settings):
    """Of a checkpoint that asks for greedy decoding, unlike one that says nothing about it."""


def checkpoint_defaults(generation_config: Mapping[str, Any]) -> Settings:
    hint = "load with generation_config=False to ignore the file's sampling defaults"
    given = {name: value for name, value in generation_config.items() if value is not None}
    for name, off in _UNSUPPORTED_DEFAULTS.items():
        if given.get(name, off) != off:
            raise CheckpointError(f"generation_config.json sets {name}, which is not supported: {hint}")
    try:
        values = {name: check(name, given[name]) for name, check in _SAMPLING.items() if name in given}
        if "do_sample" in given:
            values["temperature"] = values.get("temperature", 1.0) * checks.flag("do_sample", given["do_sample"])
        kind = GreedyDefaults if values.get("temperature") == 0 else Settings
        return kind(**values, stop=_stops("stop_strings", given.get("stop_strings", ())))
    except InputError as error:
        raise CheckpointError(f"in generation_config.json, {error}: {hint}") from None


def resolve(defaults: Settings, options: Mapping[str, Any], program: Program) -> Settings:
    """`options` holds no seed, stream or json_schema. A value of None leaves the default."""
    checks.known_names(options, _NAMES, OTHER_SPELLINGS)
    readers: dict[str, Callable[[str, Any], Any]] = {
        **_SAMPLING,
        "max_tokens": partial(checks.integer, least=0, most=1 << 62),
        "logit_bias": partial(_biases, vocabulary=program.vocabulary),
        "stop": _stops,
        "ignore_eos": checks.flag,
        "top_logprobs": partial(checks.integer, least=0, most=program.vocabulary),
        "hidden_states": partial(_layers, program=program),
        "n": partial(checks.integer, least=1, most=MOST_SAMPLES),
        "grammar": _grammar,
    }
    given = {name: readers[name](name, value) for name, value in options.items() if value is not None}
    settings = Settings(**vars(defaults) | given)
    if settings.grammar is not None and settings.ignore_eos:
        raise InputError("a schema or grammar ends with an end token, so it cannot go with ignore_eos")
    return settings


def _grammar(name: str, value: Any) -> str:
    require_text(value, name)
    if len(value) > LONGEST_GRAMMAR:
        raise InputError(f"the schema or grammar has {len(value):,} characters, over the limit of {LONGEST_GRAMMAR:,}")
    return value


def _stops(name: str, value: Any) -> tuple[str, ...]:
    stops = [value] if isinstance(value, str) else checks.as_list(value)
    if stops is None or not all(isinstance(stop, str) and stop for stop in stops):
        raise InputError(f"{name} must be a string or a list of strings, none of them empty")
    if len(stops) > MOST_STOPS or any(len(stop) > LONGEST_STOP for stop in stops):
        raise InputError(f"{name} takes at most {MOST_STOPS} strings of at most {LONGEST_STOP:,} characters")
    return tuple(stops)


def _biases(name: str, value: Any, vocabulary: int) -> dict[int, float]:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must map token ids to numbers")
    biases = {}
    for key, bias in value.items():
        is_digits = isinstance(key, str) and key.isdecimal() and len(key) < 20  # as JSON spells its keys
        token = checks.integer(f"a token id in {name}", int(key) if is_digits else key, 0, vocabulary - 1)
        banned = isinstance(bias, numbers.Real) and bias == -math.inf
        biases[token] = -math.inf if banned else checks.number(f"{name}[{token}]", bias, -_LARGEST_BIAS, _LARGEST_BIAS)
    if len(biases) == vocabulary and max(biases.values()) == -math.inf:
        raise InputError(f"{name} bans every token")
    return biases


def _layers(name: str, value: Any, program: Program) -> tuple[int, ...]:
    layers, count = checks.as_list(value), len(program.taps)
    if layers is None:
        raise InputError(f"{name} must be a list of layers, such as [-1]")
    return tuple(checks.integer(f"a layer in {name}", layer, -count, count - 1) for layer in layers)
