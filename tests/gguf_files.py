"""Writes tiny GGUF files with the `gguf` package, following llama.cpp's converter."""

import json
import re

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from tiny_checkpoints import CHAT_TEMPLATE, TINY, save_tiny, tiny_arrays

ARCHITECTURES = {"mistral": "llama", "mixtral": "llama", "qwen3_moe": "qwen3moe", "gemma3_text": "gemma3"}
ARCHITECTURES["bamba"] = "granitehybrid"
# Whole blocks of 256, which most types need.
WIDE = {"num_hidden_layers": 1, "hidden_size": 256, "num_attention_heads": 4, "head_dim": 32, "intermediate_size": 512}
# The package cannot write these. Where each float16 lies in a block, and its size.
_RANDOM_BLOCKS = {"Q4_K": {0: 5e-4, 2: 4e-3}, "Q5_K": {0: 2.5e-4, 2: 4e-3}, "Q6_K": {208: 6e-5}, "Q3_K": {108: 2e-3}}


def encoded(array, kind):
    if kind not in _RANDOM_BLOCKS:
        return gguf.quantize(array, Type[kind])
    generator = np.random.default_rng(int(abs(array).sum()))
    blocks = generator.integers(0, 256, (array.size // 256, gguf.GGML_QUANT_SIZES[Type[kind]][1]), np.uint8)
    for at, size in _RANDOM_BLOCKS[kind].items():
        blocks[:, at : at + 2] = generator.uniform(size / 2, size, (len(blocks), 1)).astype("<f2").view(np.uint8)
    return blocks.reshape(*array.shape[:-1], -1)


def converted(config):
    """Float32 arrays by their GGUF names."""
    family, arrays = config["model_type"], tiny_arrays(config, dtype="float32")
    architecture = ARCHITECTURES.get(family, family)
    key = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, found = gguf.get_tensor_name_map(key, 8), {}
    for name, array in arrays.items():
        if match := re.fullmatch(r"(.*experts)\.(\d+)\.(.*)", name):
            if match[2] != "0":
                continue
            array = np.stack([x for other, x in arrays.items() if re.fullmatch(rf"{match[1]}\.\d+\.{match[3]}", other)])
            name = f"{match[1]}.{match[3]}".replace("block_sparse_moe", "feed_forward")
            name = name.removeprefix("model.") if family == "mixtral" else name
        if architecture in ("llama", "granitehybrid") and re.search(r"\.[qk]_proj", name):
            array = array.reshape(-1, 2, config["head_dim"] // 2, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)
        array = array + 1 if architecture == "gemma3" and name.endswith("norm.weight") else array
        array = -np.exp(array) if name.endswith("A_log") else array
        array = array[:, None] if family != "mamba" and name.endswith(("A_log", ".D")) else array
        array = array.reshape(2, -1) if re.search(r"(mixer|mamba)\.norm", name) else array
        array = array.T if ".c_" in name else array[:, 0] if name.endswith("conv1d.weight") else array
        found[names.get_name(name.replace("dt_bias", "dt_proj.bias"), (".weight", ".bias"))] = array.copy()
    return found


def _metadata(config):
    family = config["model_type"]
    sources = {
        "block_count": ["num_hidden_layers", "n_layer"],
        "context_length": ["max_position_embeddings", "n_positions"],
        "embedding_length": ["hidden_size", "n_embd"],
        "feed_forward_length": ["intermediate_size"],
        "attention.head_count": ["num_attention_heads", "n_head"],
        "attention.head_count_kv": ["num_key_value_heads"],
        "attention.key_length": ["head_dim"] * (family != "mamba2"),
        "attention.layer_norm_rms_epsilon": ["rms_norm_eps"],
        "attention.sliding_window": ["sliding_window"],
        "attention.sliding_window_pattern": ["sliding_window_pattern"],
        "rope.freq_base": ["rope_theta"],
        "expert_count": ["num_local_experts", "num_experts"],
        "expert_used_count": ["num_experts_per_tok"],
        "expert_feed_forward_length": ["moe_intermediate_size"],
        "ssm.state_size": ["state_size", "mamba_d_state"],
        "ssm.time_step_rank": ["num_heads", "mamba_n_heads"],
        "ssm.group_count": ["n_groups", "mamba_n_groups"],
    }
    values = {key: config[name] for key, names in sources.items() for name in names if name in config}
    if "ssm.state_size" in values:
        values = {"ssm.time_step_rank": 4, "attention.layer_norm_rms_epsilon": 1e-5, "ssm.conv_kernel": 4} | values
        values["ssm.inner_size"] = 2 * config["hidden_size"]
    if family == "bamba":
        values |= {"attention.head_count_kv": [0, 2, 0], "rope.scaling.finetuned": True, "rope.dimension_count": 10}
    return {f"{ARCHITECTURES.get(family, family)}.{key}": value for key, value in values.items()}


def vocabulary_of(definition, size=0, pre="gpt-2"):
    """The keys for a byte-level tokenizer.json."""
    tokens = {index: (token, 1) for token, index in definition["model"]["vocab"].items()}
    tokens |= {token["id"]: (token["content"], 3 if token["special"] else 4) for token in definition["added_tokens"]}
    texts, kinds = zip(*(tokens.get(i, (f"[PAD{i}]", 5)) for i in range(max(size, len(tokens)))), strict=True)
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in definition["model"]["merges"]]
    values = {
        "model": "gpt2",
        "pre": pre,
        "tokens": list(texts),
        "token_type": list(kinds),
        "merges": merges or ["a b"],
    }
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()}


def write_gguf(path, architecture, values, tensors, **splitting):
    """`tensors` has (type, array as `encoded` gives it) by name."""
    writer = gguf.GGUFWriter(path, architecture, **splitting)
    for key, value in values.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (kind, array) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=Type[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


class TinyGguf:
    """A checkpoint folder, and what goes into a GGUF file of the same model."""

    def __init__(self, folder, family="llama", kind="F32", **overrides):
        self.folder = save_tiny(folder / "source", family, dtype="float32", **overrides)
        config, self.architecture = TINY[family] | overrides, ARCHITECTURES.get(family, family)
        definition = json.loads((self.folder / "tokenizer.json").read_bytes())
        definition["model"]["vocab"]["ab"] = 259  # the writer refuses an empty list of merges
        self.values = _metadata(config) | vocabulary_of(definition, config["vocab_size"])
        self.values |= {"tokenizer.ggml.eos_token_id": 2, "tokenizer.chat_template": CHAT_TEMPLATE}
        self.tensors = {}
        for name, array in converted(config).items():
            chosen = kind(name) if callable(kind) else kind
            chosen = chosen if array.ndim > 1 and array.shape[-1] % 256 == 0 or chosen == "F16" else "F32"
            self.tensors[name] = chosen, encoded(array, chosen)

    def write(self, path, **splitting):
        return write_gguf(path, self.architecture, self.values, self.tensors, **splitting)

    def write_decoded(self, path):
        """The same values, as the `gguf` package decodes them."""
        floats = {name: ("F32", gguf.dequantize(x, Type[kind])) for name, (kind, x) in self.tensors.items()}
        return write_gguf(path, self.architecture, self.values, floats)
