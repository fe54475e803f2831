"""The same weights in another project's files give the same logits."""

import sys
import zipfile

import numpy as np
import pytest
import torch
from oracles import IDS, assert_logits, logits_of, oracle
from other_layouts import PARAMS, as_gpt_fast, as_mistral, save, weights_in, with_int8_rows
from support import assert_same_bits, load_plain
from tiny_checkpoints import TINY, save_tiny

import samebits
from samebits.backends.choice import cpu_devices
from samebits.checkpoints import hub_download, open_checkpoint
from samebits.checkpoints.file_tensor import FileTensor

MAMBA = {"d_model": 51, "n_layer": 2, "vocab_size": 298, "pad_vocab_size_multiple": 4, "fused_add_norm": True}
MAMBA2 = {"layer": "Mamba2", "d_state": 11, "headdim": 17, "ngroups": 2}


def assert_same_model(found, expected):
    with load_plain(found) as ours, load_plain(expected) as theirs:
        assert_same_bits(ours.logits(IDS), theirs.logits(IDS))


def assert_refused(model, message, **options):
    with pytest.raises(samebits.CheckpointError, match=message) as caught:
        load_plain(model, **options)
    assert "\n" not in str(caught.value)


@pytest.fixture
def llama(tmp_path):
    return save_tiny(tmp_path / "llama", "llama")


@pytest.mark.parametrize(
    ("family", "config", "params"),
    [
        ("mistral", {}, {"sliding_window": 21}),
        ("mistral", {"sliding_window": None, "rope_theta": 1e6}, {}),
        ("ministral", {"rope_theta": 50.0}, {"_sliding_window": [4, None], "rope_theta": 50.0}),
        ("mixtral", {"rope_theta": 1e6}, {"hidden_dim": 70, "moe": {"num_experts": 5, "num_experts_per_tok": 2}}),
        ("llama", {}, {"hidden_dim": None, "vocab_size": -1, "multiple_of": 4}),
    ],
)
@pytest.mark.parametrize("file", ["consolidated.safetensors", "consolidated.00.pth"])
def test_mistrals_and_metas_own(tmp_path, family, config, params, file):
    usual = save_tiny(tmp_path / "usual", family, **config)
    assert_same_model(save(tmp_path / "own", file, as_mistral(weights_in(usual)), PARAMS | params), usual)


@pytest.mark.parametrize("file", ["model.pth", "looks_like_int4.g32.gguf"])
def test_gpt_fast_whatever_the_path_says(tmp_path, llama, file):
    folder = save(tmp_path / "Mixtral-int8", file, as_gpt_fast(weights_in(llama)), TINY["llama"], "config.json")
    assert_same_model(folder / file, llama)


def test_gpt_fasts_int8_is_not_quantised_again(tmp_path, llama):
    coded = with_int8_rows(weights_in(llama))
    joined = with_int8_rows(as_gpt_fast(weights_in(llama)))
    folder, exact = save(tmp_path / "int8", "model_int8.pth", joined, TINY["llama"], "config.json"), oracle(llama)
    assert min(tensor.min() for tensor in joined.values()) == -128
    with load_plain(folder, device="reference", kv_dtype="float32") as reference:
        for name, held in reference.runtime.backend._weights.items():
            if scales := [coded[key] for key in coded if key == name.removesuffix("weight") + "scales"]:
                codes = held.codes.reshape(len(held.codes), -1)[:, : coded[name].shape[1]]
                assert np.array_equal(codes, coded[name]) and np.array_equal(held.scales[:, -1], scales[0].float())
                exact.get_parameter(name).data = coded[name].double() * scales[0].double()[:, None]
        found, expected = reference.logits(IDS[:20]), logits_of(exact, IDS[:20])
    assert np.linalg.norm(found - expected) / np.linalg.norm(expected) < 0.04  # from activations in 8 bits
    for device in cpu_devices():
        with load_plain(folder, device=device, kv_dtype="float32") as model:
            assert_same_bits(model.logits(IDS[:20]), found)
    assert_refused(folder, "already int8", quantize="int4")
    assert_refused(folder, "already int8", quantize="bf16")


def test_gpt_fasts_int4_is_refused(tmp_path):
    weights = {"output.weight": torch.zeros(2, 2, dtype=torch.int32), "output.scales_and_zeros": torch.zeros(2)}
    assert_refused(save(tmp_path, "model.pth", weights, PARAMS), "gpt-fast's int4.*model.pth")


def as_original(weights):
    embedding = weights.pop("backbone.embeddings.weight")
    return {"backbone.embedding.weight": embedding, "lm_head.weight": embedding, **weights}


@pytest.mark.parametrize(("family", "mixer"), [("mamba", {"d_state": 7}), ("mamba2", MAMBA2)])
def test_the_original_mamba(tmp_path, family, mixer, monkeypatch):
    usual = save_tiny(tmp_path / "usual", family, tie_word_embeddings=True)
    config = MAMBA | {"ssm_cfg": mixer}
    own = save(tmp_path / "own", "pytorch_model.bin", as_original(weights_in(usual)), config, "config.json")
    assert_same_model(own, usual)
    (own / "tokenizer.json").unlink()
    monkeypatch.setattr(hub_download, "download_some", lambda name, *_: {"EleutherAI/gpt-neox-20b": usual}[name])
    assert_same_model(own, usual)


def test_codestral_mamba(tmp_path):
    shape = {"hidden_size": 64, "num_heads": 2, "head_dim": 64, "state_size": 128}
    usual = save_tiny(tmp_path / "usual", "mamba2", **shape)
    weights = {f"model.{name}": tensor for name, tensor in as_original(weights_in(usual)).items()}
    params = {"model_type": "mamba", "dim": 64, "n_layers": 2, "vocab_size": 300, "n_groups": 2, "rms_norm": True}
    params |= {"pad_vocab_size_multiple": 1, "tie_embeddings": False, "residual_in_fp32": True, "fused_add_norm": True}
    assert_same_model(save(tmp_path / "own", "consolidated.safetensors", weights, params), usual)


@pytest.mark.parametrize("taps", [0, 4])
def test_the_original_hybrid(tmp_path, taps):
    """It is Bamba under other names, with a convolution over queries, keys and values."""
    theirs = oracle(save_tiny(tmp_path / "bamba", "bamba", intermediate_size=128, dtype="float32"))
    weights, own = weights_in(tmp_path / "bamba"), {}
    for layer in (f"model.layers.{index}." for index in range(3)):
        for joined, parts in (("mlp.fc1", ["feed_forward.up", "feed_forward.gate"]), ("mixer.in_proj", "qkv")):
            names = [f"{layer}{part if len(part) > 1 else f'self_attn.{part}'}_proj.weight" for part in parts]
            if names[0] in weights:
                weights[f"{layer}{joined}.weight"] = torch.cat([weights.pop(name) for name in names])
    renames = {"model.": "backbone.", "embed_tokens": "embedding", "final_layernorm": "norm_f", "mamba": "mixer"}
    renames |= {"input_layernorm": "norm", "pre_ff_layernorm": "norm2", "self_attn.o_": "mixer.out_"}
    for name, tensor in weights.items():
        for old, new in (renames | {"feed_forward.down_proj": "mlp.fc2"}).items():
            name = name.replace(old, new)
        own[name] = tensor
    if taps:
        generator = torch.Generator().manual_seed(0)
        kernel, bias = (torch.randn(shape, generator=generator) / 2 for shape in ((200, 1, taps), (200,)))
        own |= {"backbone.layers.1.mixer.conv1d.weight": kernel, "backbone.layers.1.mixer.conv1d.bias": bias}
        for part, *pair in zip("qkv", *(each.double().split([120, 40, 40]) for each in (kernel, bias)), strict=True):

            def convolve(_, __, x, pair=pair):
                return torch.conv1d(torch.nn.functional.pad(x.mT, (taps - 1, 0)), *pair, groups=x.shape[-1]).mT

            theirs.get_submodule(f"model.layers.1.self_attn.{part}_proj").register_forward_hook(convolve)
    attention = {"num_heads": 6, "num_heads_kv": 2, "head_dim": 20, "rotary_emb_dim": 10, "d_conv": taps}
    attention |= {"causal": True, "qkv_proj_bias": False, "out_proj_bias": False}
    config = MAMBA | {"d_model": 102, "n_layer": 3, "ssm_cfg": MAMBA2 | {"headdim": 34}, "d_intermediate": 100}
    config |= {"attn_layer_idx": [1], "attn_cfg": attention, "tie_embeddings": False}
    assert_logits(save(tmp_path / "own", "pytorch_model.bin", own, config, "config.json"), logits_of(theirs))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (PARAMS | {"vision_encoder": {}}, "params.json: vision_encoder"),
        (PARAMS | {"use_scaled_rope": True}, "use_scaled_rope.*config.json"),
        (PARAMS | {"moe": {"num_experts": 4, "num_shared_experts": 1}}, "moe.num_shared_experts"),
        (PARAMS | {"sliding_window": [4, "x"]}, "sliding_window"),
        (PARAMS | {"n_kv_heads": 3}, r"wk.weight has shape \[36, 102\]"),
        (MAMBA | {"ssm_cfg": {"layer": "Mamba3"}}, "supported: Mamba1, Mamba2"),
        (MAMBA | {"ssm_cfg": MAMBA2 | {"norm_before_gate": True}}, "ssm_cfg.norm_before_gate"),
        (MAMBA | {"ssm_cfg": MAMBA2 | {"d_ssm": 34}}, "ssm_cfg.d_ssm"),
        (MAMBA | {"rms_norm": False}, "rms_norm"),
        (MAMBA | {"attn_layer_idx": [1], "attn_cfg": {"num_heads": 2}}, "attn_cfg.causal"),
        (TINY["gemma3_text"] | {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        (TINY["gpt2"] | {"activation_function": "relu"}, "relu.*supported: gelu"),
        (TINY["mixtral"] | {"num_experts_per_tok": 6}, "num_experts_per_tok"),
        (TINY["mixtral"] | {"sliding_window": 4, "layer_types": ["full_attention"] * 2}, "layer_types"),
        (TINY["qwen2"] | {"layer_types": ["sliding_attention"] * 2}, "no sliding_window is in use"),
        (TINY["mamba2"] | {"n_groups": 4}, "n_groups"),
        (TINY["mamba2"] | {"time_step_limit": [1, 0]}, "time_step_limit"),
        (TINY["llama"] | {"model_type": "gemma2"}, "gemma2.*supported: llama, mistral"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, llama, config, message):
    assert_refused(save(tmp_path / "own", "consolidated.safetensors", as_mistral(weights_in(llama)), config), message)


def rezip(file):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("way", ["plainly", "as views", "transposed", "in the old format", "compressed"])
def test_a_pickle_saved(tmp_path, llama, way):
    weights = weights_in(llama)
    if way == "as views":
        flat = torch.cat([tensor.flatten() for tensor in weights.values()]).split([x.numel() for x in weights.values()])
        weights = {name: piece.view_as(weights[name]) for name, piece in zip(weights, flat, strict=True)}
    if way == "transposed":
        weights["lm_head.weight"] = weights["lm_head.weight"].T.contiguous().T
    options = {"_use_new_zipfile_serialization": way != "in the old format"}
    folder = save(tmp_path / "own", "pytorch_model.bin", weights, TINY["llama"], "config.json", **options)
    if way == "compressed":
        rezip(folder / "pytorch_model.bin")
    assert_same_model(folder, llama)
    assert isinstance(open_checkpoint(folder).tensors["lm_head.weight"], FileTensor) == (way in ("plainly", "as views"))


class Toucher:
    def __init__(self, path):
        self._path = str(path)

    def __reduce__(self):
        return open, (self._path, "w")


def test_no_code_in_a_pickle_runs(tmp_path, llama):
    weights = weights_in(llama) | {"extra": Toucher(tmp_path / "touched")}
    assert_refused(save(tmp_path / "own", "model.pth", weights, PARAMS), "holds more than tensors")
    assert not (tmp_path / "touched").exists()


def test_a_pickle_that_is_cut_off_or_lacks_its_reader_or_config(tmp_path, llama, monkeypatch):
    file = save(tmp_path / "own", "model.pth", as_gpt_fast(weights_in(llama)), PARAMS) / "model.pth"
    file.with_name("params.json").unlink()
    assert_refused(file, "config.json is missing, as is params.json")
    file.write_bytes(file.read_bytes()[:-999])
    assert_refused(file, "model.pth is damaged")
    monkeypatch.setitem(sys.modules, "torch", None)
    assert_refused(file, "needs the torch extra")


@pytest.mark.parametrize("name", ["gpt2", "mamba2"])
def test_an_update_takes_the_checkpoints_names_and_arrangement(tmp_path, name):
    new = save_tiny(tmp_path / "new", name, seed=1)
    with load_plain(save_tiny(tmp_path / "old", name)) as model, load_plain(new) as expected:
        model.update_weights(oracle(new).state_dict())
        assert model.fingerprint == expected.fingerprint
        assert_same_bits(model.logits(IDS), expected.logits(IDS))
