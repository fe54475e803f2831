"""transformers 5 holds a layer's experts in two tensors, and so does whatever saves its state dict."""

import shutil

import pytest
from oracles import IDS
from safetensors.torch import save_file
from support import assert_same_bits, load_plain
from tiny_checkpoints import save_tiny
from transformers import AutoModelForCausalLM

from samebits import InputError


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe"])
def test_fused_experts_are_the_same_model(tmp_path, name):
    old, new = (save_tiny(tmp_path / str(seed), name, seed=seed) for seed in (0, 1))
    state = AutoModelForCausalLM.from_pretrained(new).state_dict()
    fused = "model.layers.0.mlp.experts.gate_up_proj"
    assert state[fused].ndim == 3
    saved = shutil.copytree(new, tmp_path / "fused")
    save_file(state, saved / "model.safetensors")
    with load_plain(new) as expected, load_plain(saved) as loaded, load_plain(old) as updated:
        with pytest.raises(InputError, match=f"{fused} has shape"):
            updated.update_weights({fused: state[fused].transpose(1, 2)})
        updated.update_weights(state)
        for model in (loaded, updated):
            assert model.fingerprint == expected.fingerprint
            assert_same_bits(model.logits(IDS), expected.logits(IDS))
