"""Undoes what llama.cpp's converter did to each tensor's name, order of rows, shape and values."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from samebits.checkpoints.views import Rows, Unpaired
from samebits.errors import CheckpointError
from samebits.numerics import binary64
from samebits.tensors import ArrayTensor, CodedTensor, Tensor, read_whole

_NAME = re.compile(r"(?:blk\.(\d+)\.)?(\w+)(\.weight|\.bias|)")


def _mlp(module: str) -> dict[str, str]:
    return {f"ffn_{part}": f"{module}.{part}_proj" for part in ("gate", "up", "down")}


def _experts(module: str, *names: str) -> dict[str, str]:
    parts = zip(("gate", "up", "down"), names, strict=True)
    return {"ffn_gate_inp": f"{module}.gate"} | {f"ffn_{a}_exps": f"{module}.experts.{{}}.{b}" for a, b in parts}


def _mixer(module: str) -> dict[str, str]:
    parts = {"in": "in_proj", "out": "out_proj", "x": "x_proj", "dt": "dt_proj", "a": "A_log", "d": "D"}
    return {f"ssm_{a}": f"{module}.{b}" for a, b in (parts | {"conv1d": "conv1d", "norm": "norm"}).items()}


# Modules of the whole model, then "blk", which is where the layers are, then modules of a layer.
_LLAMA = {
    **{"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head", "blk": "model.layers"},
    **{f"attn_{part}": f"self_attn.{part[0]}_proj" for part in ("q", "k", "v", "output")},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    **{"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm"},
    **_mlp("mlp"),
}
_MAMBA = {
    **{"token_embd": "backbone.embeddings", "output_norm": "backbone.norm_f", "output": "lm_head"},
    **{"blk": "backbone.layers", "attn_norm": "norm", **_mixer("mixer")},
}
_MODULES = {
    "mixtral": _LLAMA | _experts("block_sparse_moe", "w1", "w3", "w2"),
    "qwen3_moe": _LLAMA | _experts("mlp", "gate_proj", "up_proj", "down_proj"),
    "gemma3_text": {
        **_LLAMA,
        **{"post_attention_norm": "post_attention_layernorm", "ffn_norm": "pre_feedforward_layernorm"},
        "post_ffw_norm": "post_feedforward_layernorm",
    },
    "gpt2": {
        **{"token_embd": "transformer.wte", "position_embd": "transformer.wpe", "output_norm": "transformer.ln_f"},
        **{"output": "lm_head", "blk": "transformer.h", "attn_norm": "ln_1", "ffn_norm": "ln_2"},
        **{"attn_qkv": "attn.c_attn", "attn_output": "attn.c_proj", "ffn_up": "mlp.c_fc", "ffn_down": "mlp.c_proj"},
    },
    "mamba": _MAMBA,
    "mamba2": _MAMBA,
    "bamba": {
        **(_LLAMA | _mlp("feed_forward") | _mixer("mamba")),
        **{"output_norm": "model.final_layernorm", "ffn_norm": "pre_ff_layernorm"},
    },
}
_PAIRED = ("llama", "mistral", "mixtral", "bamba")  # their queries and keys are reordered for RoPE on neighbours


def standard_tensors(tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> dict[str, Tensor]:
    """A tensor that is not known keeps its name, and is refused later."""
    return dict(found for name, tensor in tensors.items() for found in _restored(name, tensor, config))


def _restored(name: str, tensor: Tensor, config: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    family = config["model_type"]
    modules, match = _MODULES.get(family, _LLAMA), _NAME.fullmatch(name)
    if not match or match[2] not in modules:
        yield from [] if name == "rope_freqs.weight" else [(name, tensor)]
        return
    layer, module, ending = match.groups()
    name = (f"{modules['blk']}.{layer}." if layer else "") + modules[module] + ending
    if module.endswith("_exps"):
        count = config.get("num_local_experts")
        if type(count) is not int or count < 1 or tensor.shape[0] % count:
            raise CheckpointError(f"tensor {match[0]} does not hold the model's {count} experts")
        each = tensor.shape[0] // count
        yield from ((name.format(i), _by_rows(tensor, partial(Rows, first=i * each, count=each))) for i in range(count))
        return
    if module in ("attn_q", "attn_k") and family in _PAIRED:
        tensor = _by_rows(tensor, partial(Unpaired, head_size=config["head_dim"]))
    elif family == "gemma3_text" and module.endswith("norm"):
        tensor = ArrayTensor(read_whole(tensor).astype(np.float32) - 1)
    elif module == "ssm_conv1d" and ending == ".weight":
        tensor = ArrayTensor(read_whole(tensor)[:, None])
    elif module in ("ssm_a", "ssm_d", "ssm_norm"):
        values = read_whole(tensor) if family == "mamba" else read_whole(tensor).ravel()
        tensor = ArrayTensor(binary64.log(-values).astype(np.float32) if module == "ssm_a" else values)
    yield name if family == "mamba" else name.replace("dt_proj.bias", "dt_bias"), tensor


def _by_rows(tensor: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    return tensor.rearranged(view) if isinstance(tensor, CodedTensor) else view(tensor)
