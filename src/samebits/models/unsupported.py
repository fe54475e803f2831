"""Config keys that change a model's arithmetic in ways that are not implemented. Ignoring one gives wrong logits."""

from samebits.models.config import Config

# Each key with the value at which it changes nothing. Null never does.
_NEUTRAL_VALUES: dict[str, object] = {
    "add_cross_attention": False,
    "alibi": False,
    "attention_chunk_size": None,
    "attention_multiplier": None,
    "attn_logit_softcapping": None,
    "clip_qkv": None,
    "dim_model_base": None,
    "embedding_multiplier": 1,
    "final_logit_softcapping": None,
    "is_causal": True,
    "is_encoder_decoder": False,
    "layer_sharing": False,
    "logit_scale": 1,
    "logits_scaling": 1,
    "n_routed_experts": 0,
    "llama_4_scaling": None,
    "no_rope_layer_interval": None,
    "no_rope_layers": [],
    "num_experts": 0,
    "num_local_experts": 0,
    "parallel_attn": False,
    "partial_rotary_factor": 1,
    "per_layer_config": {},
    "position_embedding_type": "rope",
    "qk_layernorm": False,
    "query_pre_attn_scalar": None,
    "residual_multiplier": 1,
    "rope_interleaved": False,
    "rope_ratio": 1,
    "rope_traditional": False,
    "rotary_pct": 1,
    "scale_depth": None,
    "scale_emb": 1,
    "use_bidirectional_attention": False,
    "use_parallel_residual": False,
    "use_qk_norm": False,
}


def refuse_unsupported(config: Config, *implemented: str) -> None:
    for key in ("quantization_config", "compression_config", "quantization"):
        if config.unchecked(key):
            config.reject(key, "is not supported: load the unquantised model and set quantize to int8 or int4")
    for key, neutral in _NEUTRAL_VALUES.items():
        if config.has(key) and config.unchecked(key) != neutral and key not in implemented:
            config.reject(key, "changes the model's arithmetic and is not supported")
    custom_code = config.unchecked("auto_map")
    if isinstance(custom_code, dict) and "AutoModelForCausalLM" in custom_code:
        config.reject("auto_map", "names the model's own code, which is never run; remove the key if it is not needed")
