"""Rotary position embeddings: from any of transformers' spellings to frequencies and a context length."""

import math

import numpy as np

from samebits.models.config import Config
from samebits.numerics import binary64
from samebits.program import Rotation

MAX_CONTEXT = 1 << 24

_COMMON_KEYS = {"rope_type", "type", "rope_theta", "partial_rotary_factor", "original_max_position_embeddings"}
_KEYS_BY_KIND = {
    "default": {"factor"},
    "linear": {"factor"},
    "llama3": {"factor", "low_freq_factor", "high_freq_factor"},
    "yarn": {
        "factor",
        "attention_factor",
        "beta_fast",
        "beta_slow",
        "mscale",
        "mscale_all_dim",
        "truncate",
        "finetuned",
    },
    "divided": {"divisors"},  # one for each frequency, which is how GGUF stores llama3
}
_LENGTH_DEPENDENT_KINDS = ("dynamic", "dynamic-yarn", "longrope", "su")


def plain_rotation(theta: float, size: int) -> Rotation:
    return Rotation(tuple(binary64.power(theta, np.arange(0, -size, -2) / size).tolist()))


def read_rope(config: Config, head_size: int, turned: float = 1.0) -> tuple[Rotation, int]:
    """Returns the rotation and the number of positions that the model may use."""
    rope = config.section("rope_scaling" if config.unchecked("rope_scaling") else "rope_parameters")
    kind, head_size = _read_kind(rope, turned), int(head_size * turned)
    theta = (rope if rope.has("rope_theta") else config).number("rope_theta", 10000.0, least=1.001, most=1e30)
    context = config.integer("max_position_embeddings", most=MAX_CONTEXT)
    plain = plain_rotation(theta, head_size)
    if kind == "default":
        return plain, context

    frequencies = np.array(plain.frequencies)
    if kind == "divided":
        divisors = rope.unchecked("divisors")
        usable = [x for x in divisors if type(x) is float and 1e-6 < x < 1e30] if isinstance(divisors, list) else []
        if usable != divisors or len(usable) != len(frequencies):
            rope.reject("divisors", f"must be {len(frequencies)} positive numbers")
        return Rotation(tuple((frequencies / usable).tolist())), context
    key = "original_max_position_embeddings"
    original = (config if config.has(key) else rope).integer(key, context, most=MAX_CONTEXT)
    factor = rope.number("factor", context / original if kind == "yarn" else None, least=1, most=MAX_CONTEXT)
    if kind == "llama3":
        kept = _llama3_kept(rope, frequencies, original)
    else:
        kept = _yarn_kept(rope, head_size, theta, original) if kind == "yarn" else np.zeros_like(frequencies)
        # These two are often added to a config that still gives the length from before the scaling.
        context = min(max(context, int(original * factor)), MAX_CONTEXT)
    frequencies = frequencies * kept + frequencies / factor * (1 - kept)
    return Rotation(tuple(frequencies.tolist()), _yarn_magnitude(rope, factor) if kind == "yarn" else 1.0), context


def _read_kind(rope: Config, turned: float) -> str:
    kind_key = "rope_type" if rope.has("rope_type") else "type"
    if rope.unchecked(kind_key) in _LENGTH_DEPENDENT_KINDS:
        rope.reject(kind_key, "is not supported: it makes a token's result depend on the length of the sequence")
    kind = rope.choice(kind_key, _KEYS_BY_KIND, "default")
    for key in rope.names():
        if key not in _COMMON_KEYS | _KEYS_BY_KIND[kind]:
            rope.reject(key, f"is not supported with {kind} RoPE")
    for key in ("partial_rotary_factor", "factor") if kind == "default" else ("partial_rotary_factor",):
        if rope.has(key) and rope.unchecked(key) != (1 if key == "factor" else turned):
            rope.reject(key, f"is not supported with {kind} RoPE")
    return kind


def _llama3_kept(rope: Config, frequencies: np.ndarray, original: int) -> np.ndarray:
    """The share of each frequency that is left unscaled: all of the fast ones and none of the slow ones."""
    low = rope.number("low_freq_factor", least=1e-6, most=1e6)
    high = rope.number("high_freq_factor", least=low, most=1e6)
    turns = original * frequencies / (2 * math.pi)
    return np.clip((turns - low) / (high - low), 0, 1) if high > low else np.where(turns > low, 1.0, 0.0)


def _yarn_kept(rope: Config, head_size: int, theta: float, original: int) -> np.ndarray:
    def pair_that_turns(key: str, default: float) -> float:
        turns = rope.number(key, default, least=0, most=1e6) or default
        return float(head_size * binary64.log(original / (max(turns, 1e-6) * 2 * math.pi)) / (2 * binary64.log(theta)))

    first, last = pair_that_turns("beta_fast", 32), pair_that_turns("beta_slow", 1)
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_size - 1)
    return 1 - np.clip((np.arange(head_size // 2) - first) / (last - first or 0.001), 0, 1)


def _yarn_magnitude(rope: Config, factor: float) -> float:
    def magnitude(weight: float) -> float:
        return 0.1 * weight * float(binary64.log(factor)) + 1

    above, below = (rope.number(key, 0, least=0, most=1000) for key in ("mscale", "mscale_all_dim"))
    suggested = magnitude(above) / magnitude(below) if above and below else magnitude(1)
    return rope.number("attention_factor", suggested, least=1e-6, most=1e6)
