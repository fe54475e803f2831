"""A GGUF file's metadata, as transformers' config.json and generation_config.json spell it."""

from collections.abc import Mapping
from typing import Any

from samebits.errors import CheckpointError
from samebits.models.blocks import MOST_HEADS, MOST_LAYERS, MOST_MLP_WIDTH, MOST_WIDTH
from samebits.models.config import Config
from samebits.tensors import Tensor, read_whole

_FAMILIES = {
    **{name: name for name in ("llama", "qwen2", "qwen3", "gpt2", "mamba", "mamba2")},
    **{"qwen3moe": "qwen3_moe", "gemma3": "gemma3_text", "granitehybrid": "bamba"},
}
_KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
}
_SCALING_KEYS = {
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_attn_factor": "attention_factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_truncate": "truncate",
}
_OTHER_KEYS = (
    *("vocab_size", "attention.value_length", "attention.causal", "rope.dimension_count", "rope.scaling.finetuned"),
    *("ssm.conv_kernel", "ssm.inner_size", "ssm.state_size", "ssm.time_step_rank", "ssm.group_count"),
)
_SAMPLING = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}
_SAMPLING["penalty_repeat"] = "repetition_penalty"
_GEMMA_27B_LAYERS = 62  # the file does not say how attention is scaled, and this size differs


def read_config(values: Mapping[str, Any], tensors: Mapping[str, Tensor], file: str) -> dict[str, Any]:
    """Any key of the architecture's that is not known here, and is not zero, is refused."""
    general = Config(values, file=file)
    general.choice("general.type", ["model"], "model")
    prefix = (architecture := general.choice("general.architecture", _FAMILIES)) + "."
    given = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
    own = Config({key: value for key, value in given.items() if value}, prefix, file)
    own.only((*_KEYS, *_SCALING_KEYS, *_OTHER_KEYS))
    if "token_embd.weight" not in tensors:
        raise CheckpointError(f"{file} lacks tensor token_embd.weight")
    config = {ours: own.unchecked(theirs) for theirs, ours in _KEYS.items() if own.has(theirs)} | {
        "model_type": _FAMILIES[architecture],
        "vocab_size": tensors["token_embd.weight"].shape[0],
        "tie_word_embeddings": "output.weight" not in tensors,
        "is_causal": given.get("attention.causal"),
    }
    width, layers = own.integer("embedding_length", most=MOST_WIDTH), own.integer("block_count", most=MOST_LAYERS)
    if architecture in ("mamba", "mamba2", "granitehybrid"):
        config |= _recurrent(own, architecture, width, tensors)
    if architecture.startswith("mamba"):
        return config
    heads = own.integer("attention.head_count", most=MOST_HEADS)
    config.setdefault("num_key_value_heads", heads)
    head_size = config["head_dim"] = own.integer("attention.key_length", width // heads, most=MOST_WIDTH)
    turned = head_size // 2 if architecture == "granitehybrid" else head_size
    for key, implemented in (("attention.value_length", head_size), ("rope.dimension_count", turned)):
        if own.unchecked(key) not in (None, implemented):
            own.reject(key, f"is not supported: it must be {implemented}")
    config["rope_scaling"] = _rope_scaling(own, given, tensors)
    config["attention_bias"] = any(name.endswith(".attn_q.bias") for name in tensors)
    config["mlp_bias"] = "blk.0.ffn_gate.bias" in tensors
    match architecture:
        case "llama" if own.has("expert_count") or own.has("attention.sliding_window"):
            family = "mixtral" if own.has("expert_count") else "mistral"
            config = {"rope_theta": 1e4, "sliding_window": None} | config | {"model_type": family}
        case "qwen3moe":
            config["norm_topk_prob"] = True
        case "gemma3":
            config["query_pre_attn_scalar"] = width // heads if layers == _GEMMA_27B_LAYERS else head_size
            if not own.has("attention.sliding_window"):
                config["sliding_window_pattern"] = 1
        case "gpt2":
            config["n_inner"] = config.get("intermediate_size")
    return config


def _rope_scaling(own: Config, given: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any] | None:
    scaling = {ours: given[theirs] for theirs, ours in _SCALING_KEYS.items() if theirs in given}
    if own.choice("rope.scaling.type", ["none", "linear", "yarn"], "linear") != "none" and scaling.get("factor"):
        if "rope_freqs.weight" in tensors:
            own.reject("rope.scaling.factor", "is not supported beside the tensor rope_freqs")
        return {"rope_type": "linear"} | scaling
    if divisors := tensors.get("rope_freqs.weight"):
        return {"rope_type": "divided", "divisors": read_whole(divisors).astype(float).tolist()}
    return None


def _recurrent(own: Config, architecture: str, width: int, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    channels, rank = (own.integer(f"ssm.{key}", most=MOST_MLP_WIDTH) for key in ("inner_size", "time_step_rank"))
    state, taps, groups = (own.unchecked(f"ssm.{key}") for key in ("state_size", "conv_kernel", "group_count"))
    bias, conv_bias = (any(name.endswith(f".ssm_{part}.bias") for name in tensors) for part in ("in", "conv1d"))
    if architecture == "granitehybrid":
        shared = own.unchecked("attention.head_count_kv")
        if not (own.has("rope.scaling.finetuned") and isinstance(shared, list)):
            own.reject("rope.scaling.finetuned", "is not supported: of this architecture, only Bamba is", False)
        sizes = {"expand": channels / width, "d_state": state, "d_conv": taps, "n_heads": rank, "n_groups": groups}
        return {
            f"mamba_{key}": value for key, value in (sizes | {"proj_bias": bias, "conv_bias": conv_bias}).items()
        } | {
            "attn_layer_indices": [layer for layer, count in enumerate(shared) if count],
            "num_key_value_heads": max(shared),
        }
    found = {"expand": channels / width, "state_size": state, "conv_kernel": taps}
    found |= {"use_bias": bias, "use_conv_bias": conv_bias}
    found["layer_norm_epsilon"] = own.unchecked("attention.layer_norm_rms_epsilon")
    if architecture == "mamba":
        return found | {"intermediate_size": channels, "time_step_rank": rank}
    return found | {"num_heads": rank, "head_dim": channels // rank, "n_groups": groups}


def read_sampling(values: Mapping[str, Any]) -> dict[str, Any]:
    return {ours: values[key] for theirs, ours in _SAMPLING.items() if (key := f"general.sampling.{theirs}") in values}
