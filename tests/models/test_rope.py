import copy

import numpy as np
import pytest

from samebits.errors import CheckpointError
from samebits.models import build_program
from samebits.program.ops import Rope

BASE = {"model_type": "llama", "num_hidden_layers": 1, "max_position_embeddings": 16384}
ORIGINAL = "original_max_position_embeddings"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL: 8192}
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 4096}

CONFIGS = {
    "nothing": {},
    "theta": {"rope_theta": 1000000, "rope_scaling": None},
    "odd number of pairs": {"head_dim": 18},
    "parameters": {"rope_parameters": {"rope_type": "default", "rope_theta": 5e5}},
    "inner theta wins": {"rope_theta": 100.0, "rope_parameters": {"rope_theta": 5e5}},
    "scaling wins": {"rope_scaling": YARN, "rope_parameters": {"rope_type": "default", "rope_theta": 5e5}},
    "linear by type": {"rope_theta": 1e5, "rope_scaling": {"type": "linear", "factor": 4.0}},
    "linear by rope_type": {"rope_scaling": {"rope_type": "linear", "factor": 2.5}},
    "llama 3.1": {"rope_theta": 5e5, "rope_scaling": LLAMA3},
    "llama 3.2": {"head_dim": 64, "rope_parameters": {**LLAMA3, "factor": 32.0, "rope_theta": 5e5}},
    "llama3 without a ramp": {"rope_scaling": {**LLAMA3, "high_freq_factor": 1.0}},
    "yarn": {"rope_scaling": YARN},
    "yarn without original": {"rope_scaling": {"type": "yarn", "factor": 2.0}},
    "yarn with outer original": {"rope_scaling": YARN, ORIGINAL: 1024},
    "yarn with null factor": {"rope_scaling": {**YARN, "factor": None}},
    "yarn betas": {"rope_scaling": {**YARN, "beta_fast": 16.0, "beta_slow": 2.0, "truncate": False}},
    "yarn attention factor": {"rope_scaling": {**YARN, "attention_factor": 0.9}},
    "yarn mscale": {"rope_scaling": {**YARN, "mscale": 1.0, "mscale_all_dim": 0.707}},
    "yarn mscale alone": {"rope_scaling": {**YARN, "mscale": 0.707}},
    "yarn short": {"head_dim": 18, "rope_scaling": {**YARN, ORIGINAL: 32}},
}


@pytest.mark.parametrize("name", CONFIGS)
def test_frequencies_and_magnitude_match_transformers(name):
    from transformers import LlamaConfig
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    config = {**BASE, **CONFIGS[name]}
    expected = LlamaRotaryEmbedding(LlamaConfig.from_dict(copy.deepcopy(config)))
    (rotation,) = {op.rotation for op in build_program(config, ()).ops if isinstance(op, Rope)}
    np.testing.assert_allclose(rotation.frequencies, expected.inv_freq.numpy(), rtol=2e-6)  # theirs are float32
    assert rotation.magnitude == pytest.approx(expected.attention_scaling, rel=1e-14)


@pytest.mark.parametrize(
    ("scaling", "context"),
    [
        (None, 16384),
        (LLAMA3, 16384),
        (YARN, 16384),
        ({**YARN, ORIGINAL: 16384}, 65536),
        ({"type": "linear", "factor": 2}, 32768),
        ({"type": "linear", "factor": 1e6}, 1 << 24),
    ],
)
def test_context_length(scaling, context):
    assert build_program({**BASE, "rope_scaling": scaling}, ()).context == context


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ({"type": "dynamic", "factor": 2.0}, "dynamic.*length"),
        ({"rope_type": "longrope"}, "longrope.*length"),
        ({"rope_type": "spiral"}, "spiral.*default, linear, llama3, yarn"),
        ({"rope_type": ["yarn"]}, "rope_type"),
        ({"type": "linear"}, "rope_scaling.factor is missing"),
        ({"type": "linear", "factor": 0}, "rope_scaling.factor = 0"),
        ({"factor": 2.0}, "rope_scaling.factor"),
        ({**YARN, "mrope_section": [1, 2]}, "mrope_section"),
        ({**YARN, "partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({**LLAMA3, "high_freq_factor": 0.5}, "high_freq_factor"),
        ({"full_attention": {"rope_type": "default"}}, "full_attention"),
        ("linear", "must be an object"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(scaling, message):
    with pytest.raises(CheckpointError, match=message):
        build_program({**BASE, "rope_scaling": scaling}, ())
