"""Writes a tiny Llama as a Hugging Face folder that both transformers and samebits can load."""

import json
from pathlib import Path

from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from samebits.checkpoints.synthetic import synthetic_tensors
from samebits.models import build_program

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


def save_tiny_llama(folder, *, dtype="bfloat16", shards=1, seed=0, **config_overrides) -> Path:
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = {**TINY_LLAMA, "dtype": dtype, **config_overrides}
    write_json(folder / "config.json", config)
    write_json(folder / "generation_config.json", {key: config[key] for key in ("bos_token_id", "eos_token_id")})
    tensors = synthetic_tensors(build_program(config, ()).shapes, seed, dtype)
    _save_weights(folder, {name: tensor.read(0, tensor.shape[0]) for name, tensor in tensors.items()}, shards)
    _save_tokenizer(folder)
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


def _save_tokenizer(folder):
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
