"""Bamba: Mamba-2 layers with a few of attention, each followed by an MLP."""

from collections.abc import Collection

from samebits.models import llama
from samebits.models.blocks import SILU, Attention, GatedMlp, Stack, read_epsilon
from samebits.models.config import Config
from samebits.models.mixers import Mamba2, Sizes
from samebits.models.rope import read_rope
from samebits.models.unsupported import refuse_unsupported
from samebits.program import Program

_DEFAULTS = {
    **llama.DEFAULTS,
    "vocab_size": 128000,
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 262144,
    "mamba_n_heads": 128,
    "mamba_n_groups": 1,
    "mamba_d_state": 256,
}
_SIZE_KEYS = ("mamba_expand", "mamba_d_state", "mamba_d_conv", "mamba_proj_bias", "mamba_conv_bias")
_TURNED = 0.5  # of each head


def bamba(config: Config, tensor_names: Collection[str]) -> Program:
    refuse_unsupported(config, *["partial_rotary_factor"] * (config.unchecked("partial_rotary_factor") == _TURNED))
    config = config.with_defaults(**_DEFAULTS)
    config.choice("hidden_act", SILU, "silu")
    stack, epsilon = Stack.read(config, tensor_names), read_epsilon(config)
    sizes = Sizes.read(config, stack.width, *_SIZE_KEYS)
    mixer = Mamba2.read(config, sizes, epsilon, "mamba_n_heads", "mamba_d_head", "mamba_n_groups")
    attention = Attention.read(config, stack.width, config.flag("attention_bias", False))
    if attention.head_size % 4:
        config.reject("head_dim", "must be a multiple of 4, since RoPE turns pairs in half of it", attention.head_size)
    attending = config.indices("attn_layer_indices", stack.layers)
    mlp = GatedMlp.read(config, stack.width, config.flag("mlp_bias", False))
    rotation, context = read_rope(config, attention.head_size, _TURNED)

    b, x = stack.begin(context)
    for index in range(stack.layers):
        layer = f"model.layers.{index}"
        b.tap(x)
        normed = b.rms_norm(x, f"{layer}.input_layernorm.weight", epsilon, "normed")
        if index in attending:
            b.add(x, attention(b, normed, f"{layer}.self_attn", rotation))
        else:
            b.add(x, mixer(b, normed, f"{layer}.mamba"))
        normed = b.rms_norm(x, f"{layer}.pre_ff_layernorm.weight", epsilon, "normed")
        b.add(x, mlp(b, normed, f"{layer}.feed_forward"))
    return stack.finish(b, b.rms_norm(x, "model.final_layernorm.weight", epsilon, "normed"))
