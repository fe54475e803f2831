"""Adapters, against PEFT."""

import json

import peft
import pytest
import torch
from oracles import IDS, assert_logits, logits_of, oracle
from other_layouts import as_mistral
from safetensors.torch import load_file, save_file
from support import SAMPLED, assert_same_bits, finish, load_plain, outcome
from tiny_checkpoints import save_tiny, write_json

import samebits
from samebits.backends.choice import cpu_devices

FILE = "adapter_model.safetensors"


def train(base, folder, seed=0, **options):
    """Gives PEFT's model with a random adapter, which it saves in `folder`."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(**{"r": 5, "lora_alpha": 10, "target_modules": "all-linear", **options})
    model = peft.get_peft_model(oracle(base).float(), config).eval()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.05 * parameter.requires_grad
    model.save_pretrained(folder)
    return model.double()


@pytest.fixture
def base(tmp_path):
    return save_tiny(tmp_path / "base", "llama", dtype="float32")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"use_rslora": True, "rank_pattern": {"q_proj": 3}}),
        ("llama", {"target_modules": ["v_proj"], "modules_to_save": ["lm_head"]}),
        ("llama", {"target_modules": ["v_proj", "lm_head"]}),
        ("gemma3_text", {}),
        ("gpt2", {"fan_in_fan_out": True}),
        ("mamba2", {"target_modules": ["in_proj"]}),
    ],
)
def test_peft(tmp_path, family, options):
    base = save_tiny(tmp_path / "base", family, dtype="float32")
    expected = logits_of(train(base, tmp_path / "adapter", **options))
    assert abs(expected - logits_of(oracle(base))).max() > 0.1
    assert_logits(base, expected, lora=tmp_path / "adapter")


def test_an_adapter_without_pefts_prefix_keeps_its_own_scale(tmp_path, base):
    expected = logits_of(train(base, adapter := tmp_path / "adapter", lora_alpha=20))
    stored = {name.removeprefix("base_model.model."): x for name, x in load_file(adapter / FILE).items()}
    save_file(stored, adapter / FILE)
    assert_logits(base, expected, lora=adapter)
    (adapter / "adapter_config.json").unlink()
    with pytest.raises(samebits.CheckpointError, match="adapter_config.json is missing"):
        load_plain(base, lora=adapter)


@pytest.mark.parametrize("scaling", [None, 3.0])
def test_mistrals_layout(tmp_path, base, scaling):
    expected = logits_of(train(base, tmp_path / "peft", lora_alpha=5 * (scaling or 2)))
    stored = {name.removeprefix("base_model.model."): x for name, x in load_file(tmp_path / "peft" / FILE).items()}
    save_file(as_mistral(stored), tmp_path / "lora.safetensors")
    if scaling:
        write_json(tmp_path / "params.json", {"lora": {"rank": 5, "scaling": scaling}})
    assert_logits(base, expected, lora=tmp_path / "lora.safetensors")


@pytest.mark.parametrize("quantize", [None, "int4"])
def test_swapping_equals_loading_afresh(tmp_path, quantize):
    base, first, second = save_tiny(tmp_path / "base", "llama"), tmp_path / "first", tmp_path / "second"
    train(base, first)
    train(base, second, seed=1, target_modules=["k_proj"])
    options, seen = {"max_tokens": 90, "ignore_eos": True, **SAMPLED}, {}
    with load_plain(base, quantize=quantize, draft="self", draft_tokens=3) as model:
        for adapter in (first, second, None, first):
            before, stream = model.generate(IDS, **options), model.generate(IDS, stream=True, **options)
            model.set_lora(adapter)
            assert outcome(finish(stream)) == outcome(before)
            with load_plain(base, quantize=quantize, lora=adapter) as fresh:
                assert outcome(model.generate(IDS, **options)) == outcome(fresh.generate(IDS, **options))
                assert seen.setdefault(model.fingerprint, adapter) == adapter and model.fingerprint == fresh.fingerprint


def test_merging_gives_the_same_bits_on_every_device(tmp_path, base):
    train(base, tmp_path / "adapter")
    with load_plain(base, lora=tmp_path / "adapter", device="reference") as reference:
        for device in cpu_devices():
            with load_plain(base, lora=tmp_path / "adapter", device=device) as model:
                assert model.fingerprint == reference.fingerprint


Q = "base_model.model.model.layers.0.self_attn.q_proj"


@pytest.mark.parametrize(
    ("config", "tensors", "message"),
    [
        ({"use_dora": True}, {}, "use_dora"),
        ({"peft_type": "IA3"}, {}, "supported: LORA"),
        ({"init_lora_weights": "pissa"}, {}, "init_lora_weights"),
        ({}, {f"{Q}.lora_B.weight": None}, "lacks its other half"),
        ({}, {f"{Q}.lora_B.weight": torch.zeros(7, 5)}, "is for another model"),
        ({}, {f"{Q}.lora_B.weight": torch.full((108, 5), torch.nan)}, "not finite"),
        ({}, {"base_model.model.model.embed_tokens.lora_embedding_A": torch.zeros(5, 300)}, "lora_embedding_A"),
    ],
)
def test_a_bad_adapter_is_named_and_changes_nothing(tmp_path, base, config, tensors, message):
    train(base, adapter := tmp_path / "adapter")
    write_json(adapter / "adapter_config.json", json.loads((adapter / "adapter_config.json").read_text()) | config)
    stored = {name: x.clone() for name, x in (load_file(adapter / FILE) | tensors).items() if x is not None}
    save_file(stored, adapter / FILE)
    with load_plain(base) as model:
        before = model.logits(IDS)
        with pytest.raises(samebits.CheckpointError, match=message):
            model.set_lora(adapter)
        assert_same_bits(model.logits(IDS), before)


def test_a_swap_never_loses_an_update_or_mixes_in_a_changed_checkpoint(tmp_path, base):
    train(base, adapter := tmp_path / "adapter")
    with load_plain(base) as updated, load_plain(base) as stale:
        updated.update_weights({"model.layers.0.self_attn.q_proj.weight": torch.zeros(108, 102)})
        save_tiny(base, "llama", dtype="float32", seed=1)
        for model, message in ((updated, "would undo update_weights"), (stale, "changed")):
            before = model.logits(IDS)
            with pytest.raises(samebits.SamebitsError, match=message):
                model.set_lora(adapter)
            assert_same_bits(model.logits(IDS), before)
