"""The configs of state-spaces/mamba, and of Codestral Mamba in Mistral's layout."""

from typing import Any

from samebits.models.blocks import MOST_WIDTH
from samebits.models.config import Config

TOKENIZER = "EleutherAI/gpt-neox-20b"  # the original checkpoints come without one
_SHARED = {"d_state": "state_size", "d_conv": "conv_kernel", "bias": "use_bias", "conv_bias": "use_conv_bias"}
_RENAMED = {
    "Mamba1": {**_SHARED, "dt_rank": "time_step_rank"},
    "Mamba2": {**_SHARED, "ngroups": "n_groups", "dt_limit": "time_step_limit"},
}
_FOR_TRAINING = (
    *("dt_min", "dt_max", "dt_init", "dt_scale", "dt_init_floor", "A_init_range", "conv_init"),
    *("chunk_size", "use_fast_path", "use_mem_eff_path"),
)
_NEUTRAL = {"D_has_hdim": False, "rmsnorm": True, "norm_before_gate": False}
_KEPT = ("rms_norm", "d_intermediate", "attn_layer_idx", "attn_cfg")


def is_original(config: dict[str, Any]) -> bool:
    return {"d_model", "n_layer"} <= config.keys() and "model_type" not in config


def config(original: Config) -> dict[str, Any]:
    original.only(
        (*_KEPT, "d_model", "n_layer", "vocab_size", "ssm_cfg", "pad_vocab_size_multiple", "tie_embeddings")
        + ("residual_in_fp32", "fused_add_norm")
    )
    mixer = original.section("ssm_cfg")
    kind = mixer.choice("layer", _RENAMED, "Mamba1")
    mixer.only((*_RENAMED[kind], *_FOR_TRAINING, *_NEUTRAL, "layer", "expand", "headdim"))
    for key, neutral in _NEUTRAL.items():
        if mixer.flag(key, neutral) != neutral:
            mixer.reject(key, "is not supported")
    width, expand = original.integer("d_model", most=MOST_WIDTH), mixer.number("expand", 2, least=0.01, most=64)
    vocabulary, head_size = original.integer("vocab_size", 50277, most=1 << 22), mixer.integer("headdim", 64, most=4096)
    return {
        "model_type": "mamba" if kind == "Mamba1" else "mamba2",
        "hidden_size": width,
        "num_hidden_layers": original.unchecked("n_layer"),
        "vocab_size": vocabulary + -vocabulary % original.integer("pad_vocab_size_multiple", 8, most=1 << 16),
        "tie_word_embeddings": original.flag("tie_embeddings", True),
        "expand": expand,
        "head_dim": head_size,
        "num_heads": int(expand * width) // head_size,
        "n_groups": 1,
        **{key: original.unchecked(key) for key in _KEPT},
        **{ours: mixer.unchecked(theirs) for theirs, ours in _RENAMED[kind].items() if mixer.has(theirs)},
    }


def from_codestral(params: Config) -> dict[str, Any]:
    values = params.values()
    mixer = {"layer": "Mamba2", "ngroups": values.pop("n_groups", None)}
    values |= {"d_model": values.pop("dim", None), "n_layer": values.pop("n_layers", None), "model_type": None}
    return config(Config(values | {"ssm_cfg": mixer}, file="params.json"))
