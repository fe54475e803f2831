"""Writes tiny models as mistral-inference, gpt-fast and state-spaces/mamba do, sharing no code with the readers."""

import re

import torch
from safetensors.torch import load_file, save_file
from tiny_checkpoints import TINY, save_tokenizer, write_json

_MISTRAL_NAMES = {
    "model.embed_tokens": "tok_embeddings",
    "lm_head": "output",
    "model.": "",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    r"self_attn\.(.)_proj": r"attention.w\1",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
    "block_sparse_moe": "feed_forward",
}
PARAMS = {"dim": 102, "n_layers": 2, "n_heads": 6, "n_kv_heads": 2, "head_dim": 18, "hidden_dim": 300}
PARAMS |= {"norm_eps": 1e-5, "vocab_size": 300}


def weights_in(folder):
    return {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}


def as_mistral(weights):
    """RoPE there turns neighbours, so the halves of each head are interleaved."""
    renamed = {}
    for name, tensor in weights.items():
        if re.search(r"[qk]_proj\.(lora_B\.)?weight", name):
            halves = tensor.unflatten(0, (-1, 2, TINY["llama"]["head_dim"] // 2))
            tensor = torch.stack([halves[:, 0], halves[:, 1]], dim=2).flatten(0, 2)
        for pattern, replacement in _MISTRAL_NAMES.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed


def as_gpt_fast(weights):
    weights = as_mistral(weights)
    for stem in [name.removesuffix("q.weight") for name in weights if name.endswith("wq.weight")]:
        weights[f"{stem}qkv.weight"] = torch.cat([weights.pop(f"{stem}{part}.weight") for part in "qkv"])
    return weights


def with_int8_rows(weights):
    """Every matrix but the embedding, with the whole range of codes."""
    coded = dict(weights)
    for name, tensor in weights.items():
        if tensor.ndim == 2 and "embed" not in name:
            scales = (tensor.float().abs().amax(1) / 127.5).bfloat16()
            coded[name] = (tensor.float() / scales[:, None]).round().clamp(-128, 127).to(torch.int8)
            coded[name.removesuffix("weight") + "scales"] = scales
    return coded


def save(folder, file, weights, config, config_file="params.json", **options):
    folder.mkdir(exist_ok=True)
    if file.endswith(".safetensors"):
        save_file({name: tensor.contiguous() for name, tensor in weights.items()}, folder / file)
    else:
        torch.save(weights, folder / file, **options)
    write_json(folder / config_file, config)
    save_tokenizer(folder)
    return folder
