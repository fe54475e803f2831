"""Right as well as repeatable: against transformers in float64."""

import numpy as np
import pytest
import torch
from oracles import IDS, TEXT, oracle
from safetensors.torch import load_file, save_file
from scipy.special import log_softmax
from support import SMOLLM, load_plain
from tiny_checkpoints import save_tiny_llama

from samebits.backends import reference_ops
from samebits.checkpoints import open_checkpoint
from samebits.native.float_mode import standard_floats

ORIGINAL = "original_max_position_embeddings"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL: 64}
VARIANTS = {
    "default": {},
    "float16": {"dtype": "float16"},
    "float32 in shards": {"dtype": "float32", "shards": 3},
    "tied": {"tie_word_embeddings": True},
    "attention bias": {"attention_bias": True},
    "mlp bias": {"mlp_bias": True},
    "no head_dim": {"head_dim": None, "hidden_size": 100, "num_attention_heads": 5, "num_key_value_heads": 5},
    "one key head": {"num_key_value_heads": 1, "head_dim": 40},
    "epsilon": {"rms_norm_eps": 0.01},
    "theta": {"rope_theta": 50.0},
    "linear": {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "llama3": {"rope_scaling": LLAMA3},
    "yarn": {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 128}},
    "rope_parameters": {"rope_parameters": {**LLAMA3, "rope_theta": 500.0}},
}


@torch.no_grad()
def forward(model, ids):
    result = model(torch.tensor([ids]), output_hidden_states=True)
    return result.logits[0].numpy(), torch.cat(result.hidden_states).numpy()


def mean_kl(expected, found):
    p, q = log_softmax(expected, axis=1), log_softmax(found.astype(np.float64), axis=1)
    return (np.exp(p) * (p - q)).sum(axis=1).mean()


def relative_error(found, expected):
    """Of the worst row."""
    return (np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


@pytest.fixture(scope="module")
def smollm_oracle():
    with load_plain(SMOLLM) as model:
        ids = model.encode(TEXT)
    assert len(ids) > 64
    return ids, *forward(oracle(open_checkpoint(SMOLLM).folder), ids)


def test_smollm_with_float32_keys_and_values(smollm_oracle, record_property):
    ids, logits, hidden = smollm_oracle
    with load_plain(SMOLLM, kv_dtype="float32") as model:
        logit_error, hidden_error = (
            abs(model.logits(ids) - logits).max(),
            relative_error(model.hidden_states(ids), hidden),
        )
        logprobs = model.score(ids).logprobs[1:]
    record_property("errors", (logit_error, hidden_error))
    assert logit_error < 1e-3
    assert hidden_error < 1e-4
    np.testing.assert_allclose(logprobs, log_softmax(logits, axis=1)[range(len(ids) - 1), ids[1:]], rtol=0, atol=1e-3)


@pytest.mark.parametrize(("quantize", "bound"), [(None, 1e-5), ("bf16", 3e-4), ("int8", 1e-2), ("int4", 0.3)])
def test_smollm_mean_kl(smollm_oracle, quantize, bound, record_property):
    ids, logits, _ = smollm_oracle
    with load_plain(SMOLLM, quantize=quantize) as model:
        divergence = mean_kl(logits, model.logits(ids))
    record_property("mean KL", divergence)
    assert divergence < bound


def assert_matches(folder):
    logits, hidden = forward(oracle(folder), IDS)
    with load_plain(folder, kv_dtype="float32") as model:
        np.testing.assert_allclose(model.logits(IDS), logits, rtol=0, atol=2e-4)
        assert relative_error(model.hidden_states(IDS), hidden) < 1e-4


@pytest.mark.parametrize("variant", VARIANTS)
def test_config_options(tmp_path, variant):
    assert_matches(save_tiny_llama(tmp_path, **VARIANTS[variant]))


def test_a_tied_head_that_is_also_stored(tmp_path):
    file = save_tiny_llama(tmp_path, tie_word_embeddings=True) / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file({**tensors, "lm_head.weight": tensors["model.embed_tokens.weight"].clone()}, file, {"format": "pt"})
    assert_matches(tmp_path)


def test_mixed_types_in_one_checkpoint(tmp_path):
    file = save_tiny_llama(tmp_path, dtype="float32") / "model.safetensors"
    types = [torch.bfloat16, torch.float16, torch.float32]
    tensors = load_file(file).items()
    save_file({name: x.to(types[i % 3], copy=True) for i, (name, x) in enumerate(tensors)}, file, {"format": "pt"})
    assert_matches(tmp_path)


@pytest.mark.parametrize("quantize", ["int8", "int4"])
def test_quantised_models_differ_from_their_dequantised_weights_only_by_activation_error(
    tmp_path, quantize, record_property
):
    dequantised = oracle(save_tiny_llama(tmp_path))
    with load_plain(tmp_path, quantize=quantize, kv_dtype="float32") as model, standard_floats():
        found = model.logits(IDS)
        for name, mode in model.runtime.backend.plan.formats.items():
            weight = dequantised.get_parameter(name).data.numpy()
            stored = reference_ops.quantize(weight, mode)
            weight[:] = (stored.codes * stored.scales[..., None]).reshape(len(weight), -1)[:, : weight.shape[1]]
    expected = forward(dequantised, IDS)[0]
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    record_property("error", error)
    assert error < 0.04  # rounding to 8 bits costs about 0.5% in each product, and sharp attention magnifies it
