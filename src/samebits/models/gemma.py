"""Gemma 3's text model: local and global layers, a norm on both sides of each block, and gains stored less one."""

import math
from collections.abc import Collection
from dataclasses import replace

from samebits.models.blocks import MOST_LAYERS, TANH_GELU, Attention, GatedMlp, Stack, read_epsilon
from samebits.models.config import Config
from samebits.models.rope import read_rope
from samebits.models.unsupported import refuse_unsupported
from samebits.models.windows import read_windows
from samebits.program import Program, Rotation

_DEFAULTS = {
    "vocab_size": 262208,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
    "sliding_window": 4096,
}


def _rope(config: Config, head_size: int, kind: str, theta_key: str, theta: float) -> tuple[Rotation, int]:
    """Each kind of layer has its own, and the older `rope_scaling` is for the global ones."""
    kinds = config.section("rope_parameters")
    kinds.only(("full_attention", "sliding_attention"))
    scaling = config.section("rope_scaling").values() if kind == "full_attention" else {}
    own = {
        "rope_parameters": kinds.section(kind).values() | scaling,
        "rope_theta": config.number(theta_key, theta, least=1.001, most=1e30),
        "max_position_embeddings": config.unchecked("max_position_embeddings"),
    }
    return read_rope(Config(own), head_size)


def gemma3(config: Config, tensor_names: Collection[str]) -> Program:
    refuse_unsupported(config, "query_pre_attn_scalar")
    config = config.with_defaults(**_DEFAULTS)
    config.choice("hidden_activation", TANH_GELU, TANH_GELU[0])
    stack, epsilon = Stack.read(config, tensor_names), read_epsilon(config)
    attention = replace(
        Attention.read(config, stack.width, config.flag("attention_bias", False)),
        scale=1 / math.sqrt(config.number("query_pre_attn_scalar", 256, least=1e-6, most=1e9)),
        head_norm=(epsilon, 1.0),
    )
    mlp = GatedMlp.read(config, stack.width, gelu=True)
    period = config.integer("sliding_window_pattern", 6, most=MOST_LAYERS)
    windows = read_windows(config, [(index + 1) % period > 0 for index in range(stack.layers)])
    far, _ = _rope(config, attention.head_size, "full_attention", "rope_theta", 1e6)
    near, context = _rope(config, attention.head_size, "sliding_attention", "rope_local_base_freq", 1e4)

    b, x = stack.begin(context)
    b.scale(x, math.sqrt(stack.width))

    def norm(source: str, module: str) -> str:
        return b.rms_norm(source, f"{module}.weight", epsilon, "normed", offset=1.0)

    for index, window in enumerate(windows):
        layer = f"model.layers.{index}"
        b.tap(x)
        update = attention(
            b, norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn", near if window else far, window
        )
        b.add(x, norm(update, f"{layer}.post_attention_layernorm"))
        update = mlp(b, norm(x, f"{layer}.pre_feedforward_layernorm"), f"{layer}.mlp")
        b.add(x, norm(update, f"{layer}.post_feedforward_layernorm"))
    return stack.finish(b, norm(x, "model.norm"))


def gemma3_with_vision(config: Config, tensor_names: Collection[str]) -> Program:
    """Only the text model is built."""
    refuse_unsupported(config)
    tied = config.flag("tie_word_embeddings", True)
    return gemma3(config.section("text_config").with_defaults(tie_word_embeddings=tied), tensor_names)
