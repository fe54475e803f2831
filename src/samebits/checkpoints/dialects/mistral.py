"""The layout of mistral-inference and of Meta's Llama, and gpt-fast's, which joins queries, keys and values."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from samebits.checkpoints.views import Rows, Unpaired
from samebits.errors import CheckpointError
from samebits.models.config import Config
from samebits.numerics.order import GROUP
from samebits.program import Program, ops
from samebits.tensors import CODE_TYPE, FLOAT_TYPES, CodedTensor, Groups, Tensor, in_pieces

_KEYS = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "n_kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "hidden_dim": "intermediate_size",
    "norm_eps": "rms_norm_eps",
    "vocab_size": "vocab_size",
    "sliding_window": "sliding_window",
    "tied_embeddings": "tie_word_embeddings",
}
_OTHER_KEYS = (
    *("rope_theta", "moe", "lora", "model_type", "max_batch_size", "max_seq_len", "max_position_embeddings"),
    *("multiple_of", "ffn_dim_multiplier", "use_scaled_rope", "_sliding_window"),
)
_MODULES = {"tok_embeddings": "model.embed_tokens", "norm": "model.norm", "output": "lm_head"}
_LAYER_MODULES = {
    **{f"attention.w{name}": f"self_attn.{name}_proj" for name in "qkvo"},
    "attention_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "feed_forward.w1": "mlp.gate_proj",
    "feed_forward.w3": "mlp.up_proj",
    "feed_forward.w2": "mlp.down_proj",
}
_NAME = re.compile(r"(layers\.\d+\.)?(.+?)(\.(?:weight|bias|lora_[AB]\.weight))")
_BY_OUTPUT = re.compile(r"(layers\.\d+\.attention\.w)(q|k|qkv)(\.(?:weight|bias|scales|lora_B\.weight))")


def config(params: Config, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    params.only((*_KEYS, *_OTHER_KEYS))
    params.require("dim", "n_layers", "n_heads", "norm_eps")
    params = params.with_defaults(sliding_window=params.unchecked("_sliding_window"))
    params.choice("model_type", ["transformer"], "transformer")
    if params.flag("use_scaled_rope", False):
        params.reject("use_scaled_rope", "does not say by how much: put the model's config.json beside the weights")
    found = {ours: params.unchecked(theirs) for theirs, ours in _KEYS.items()}
    is_mistral = params.has("hidden_dim")
    # Meta's files leave these two to be worked out.
    for key, name in (("intermediate_size", "layers.0.feed_forward.w1"), ("vocab_size", "tok_embeddings")):
        if found[key] in (None, -1) and (tensor := tensors.get(f"{name}.weight")) and tensor.shape:
            found[key] = tensor.shape[0]
    # Only the first Mistral 7B has a window and no theta, and it was trained with the lower one.
    theta = 1e6 if is_mistral and not params.has("sliding_window") else 1e4
    context = params.unchecked("max_position_embeddings") or params.unchecked("max_seq_len")
    found["rope_theta"] = params.number("rope_theta", theta, least=1.001, most=1e30)
    found["max_position_embeddings"] = context or (131072 if is_mistral else 8192)
    if not params.has("moe"):
        return found | {"model_type": "mistral" if is_mistral else "llama"}
    mixture = params.section("moe")
    mixture.only(("num_experts", "num_experts_per_tok"))
    return found | mixture.values() | {"model_type": "mixtral"}


def rename(name: str) -> str:
    if not (match := _NAME.fullmatch(name)):
        return name
    layer, module, ending = match.groups()
    if not layer:
        return _MODULES.get(module, module) + ending
    return f"model.{layer}{_LAYER_MODULES.get(module, module.replace('feed_forward.', 'block_sparse_moe.'))}{ending}"


def rearrange(tensors: Mapping[str, Tensor], program: Program) -> dict[str, Tensor]:
    """Splits joined matrices, reorders rows for RoPE on halves, and gives int8 codes their scales."""
    if packed := next((name for name in tensors if name.endswith(".scales_and_zeros")), None):
        raise CheckpointError(
            f"{packed} is gpt-fast's int4, whose packing depends on the device that wrote it: "
            'load model.pth with quantize="int4"'
        )
    state = next((state for state in program.states if isinstance(state, ops.KeyValueState)), None)
    found: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        if state and (match := _BY_OUTPUT.fullmatch(name)):
            stem, parts, ending = match.groups()
            found |= {
                stem + part + ending: piece for part, piece in _split(name, tensor, parts, program, state).items()
            }
        else:
            found[name] = tensor
    for name, codes in list(found.items()):
        if codes.dtype == CODE_TYPE and (scales := found.pop(name.removesuffix("weight") + "scales", None)):
            if scales.dtype != FLOAT_TYPES["bfloat16"] or scales.shape != codes.shape[:-1] or not scales.shape:
                raise CheckpointError(f"the scales of {name} must be one bfloat16 for each row")
            found[name] = CodedTensor("int8", codes.shape[-1], (codes, scales), _with_row_scales)
    return found


def _with_row_scales(codes: np.ndarray, scales: np.ndarray) -> Groups:
    groups = in_pieces(codes, GROUP)
    return Groups("int8", groups, np.repeat(scales.astype(np.float32)[:, None], groups.shape[1], axis=1))


def _split(name: str, tensor: Tensor, parts: str, program: Program, state: ops.KeyValueState) -> dict[str, Tensor]:
    if tensor.shape[:1] != (rows := sum(program.widths[part] for part in parts),):
        raise CheckpointError(f"tensor {name} has shape {list(tensor.shape)}, but the config implies {rows} rows")
    pieces: dict[str, Tensor] = {}
    for index, part in enumerate(parts):
        piece = Rows(tensor, sum(program.widths[earlier] for earlier in parts[:index]), program.widths[part])
        pieces[part] = piece if part == "v" else Unpaired(piece, state.head_size)
    return pieces
