"""Writes a tiny model as a Hugging Face folder that both transformers and samebits can load."""

import json
from pathlib import Path

from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from samebits.models import build_program
from samebits.models.synthetic import synthetic_tensors

# Ids 0 to 2 are these, 3 to 258 are the bytes, and the rest are padding rows that the tokenizer lacks.
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]

CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)

# No tile or quantisation group divides these sizes. transformers insists that the heads divide the width.
TINY_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 102,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 18,
    "intermediate_size": 300,
    "vocab_size": 300,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def _like_llama(model_type, **changes):
    return {key: value for key, value in TINY_LLAMA.items() if key != "architectures"} | {
        "model_type": model_type,
        **changes,
    }


_COMMON = {"vocab_size": 300, "bos_token_id": 1, "eos_token_id": 2}
_MAMBA = {**_COMMON, "hidden_size": 51, "num_hidden_layers": 2}
_MAMBA2 = {"num_heads": 6, "head_dim": 17, "n_groups": 2, "state_size": 11}
_BAMBA = {"mamba_n_heads": 6, "mamba_n_groups": 2, "mamba_d_state": 11, "attn_layer_indices": [1], "head_dim": 20}
TINY = {
    "llama": TINY_LLAMA,
    "mistral": _like_llama("mistral", sliding_window=21),
    "ministral": _like_llama("ministral", sliding_window=4, layer_types=["sliding_attention", "full_attention"]),
    "mixtral": _like_llama("mixtral", num_local_experts=5, num_experts_per_tok=2, intermediate_size=70),
    "qwen2": _like_llama("qwen2"),
    "qwen3": _like_llama("qwen3"),
    "qwen3_moe": _like_llama("qwen3_moe", num_experts=7, num_experts_per_tok=3, moe_intermediate_size=37),
    "gemma3_text": _like_llama("gemma3_text", sliding_window=70, sliding_window_pattern=2, query_pre_attn_scalar=30),
    "gpt2": {"model_type": "gpt2", **_COMMON, "n_embd": 102, "n_layer": 2, "n_head": 6, "n_positions": 512},
    "mamba": {"model_type": "mamba", **_MAMBA, "state_size": 7},
    "mamba2": {"model_type": "mamba2", **_MAMBA, **_MAMBA2},
    "bamba": _like_llama("bamba", num_hidden_layers=3, intermediate_size=70, **_BAMBA),
}


def save_tiny_llama(folder, **options) -> Path:
    return save_tiny(folder, "llama", **options)


def tiny_arrays(config, seed=0, dtype="bfloat16"):
    """As transformers stores them."""
    tensors = synthetic_tensors(build_program(config, ()).shapes, seed, dtype)
    arrays = {name: tensor.read(0, tensor.shape[0]) for name, tensor in tensors.items()}
    return {name: array.T.copy() if ".c_" in name else array for name, array in arrays.items()}


def save_tiny(folder, family, *, dtype="bfloat16", shards=1, seed=0, edit=None, **config_overrides) -> Path:
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = {**TINY[family], "dtype": dtype, **config_overrides}
    write_json(folder / "config.json", config)
    write_json(folder / "generation_config.json", {key: config[key] for key in ("bos_token_id", "eos_token_id")})
    arrays = tiny_arrays(config, seed, dtype)
    if edit:
        edit(arrays)
    _save_weights(folder, arrays, shards)
    save_tokenizer(folder)
    return folder


def write_json(path, value):
    path.write_text(json.dumps(value, indent=2), encoding="utf-8")


def _save_weights(folder, arrays, shards):
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    if shards == 1:
        files = ["model.safetensors"]
    weight_map = {name: files[i * shards // len(arrays)] for i, name in enumerate(arrays)}
    for file in files:
        save_file({name: arrays[name] for name in arrays if weight_map[name] == file}, folder / file, {"format": "pt"})
    if shards > 1:
        metadata = {"total_size": sum(array.nbytes for array in arrays.values())}
        write_json(folder / "model.safetensors.index.json", {"metadata": metadata, "weight_map": weight_map})


def save_tokenizer(folder):
    pieces = SPECIAL_TOKENS + sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": "<|im_start|>",
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "chat_template": CHAT_TEMPLATE,
    }
    write_json(folder / "tokenizer_config.json", settings)
