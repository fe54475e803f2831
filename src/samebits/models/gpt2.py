"""GPT-2: learnt positions, layer norm and GELU."""

import math
from collections.abc import Collection
from dataclasses import replace

from samebits.models.blocks import MOST_HEADS, MOST_MLP_WIDTH, TANH_GELU, Attention, Stack, read_epsilon
from samebits.models.config import Config
from samebits.models.unsupported import refuse_unsupported
from samebits.program import Program


def gpt2(config: Config, tensor_names: Collection[str]) -> Program:
    refuse_unsupported(config)
    config = config.with_defaults(n_embd=768, n_layer=12, n_head=12, n_positions=1024, layer_norm_epsilon=1e-5)
    config = config.with_defaults(
        vocab_size=50257,
        tie_word_embeddings=True,
        hidden_size=config.unchecked("n_embd"),
        num_hidden_layers=config.unchecked("n_layer"),
        num_attention_heads=config.unchecked("n_head"),
        max_position_embeddings=config.unchecked("n_positions"),
    )
    config.choice("activation_function", TANH_GELU, "gelu_new")
    stack, epsilon = Stack.read(config, tensor_names, "transformer.wte"), read_epsilon(config, "layer_norm_epsilon")
    width, heads = stack.width, config.integer("num_attention_heads", most=MOST_HEADS)
    if width % heads:
        config.reject("n_head", f"must divide the width of {width}")
    attention = Attention(width, heads, heads, width // heads, output_bias=True)
    scale = 1 / math.sqrt(attention.head_size) if config.flag("scale_attn_weights", True) else 1.0
    by_layer = config.flag("scale_attn_by_inverse_layer_idx", False)
    inner = config.integer("n_inner", 4 * width, most=MOST_MLP_WIDTH)

    b, x = stack.begin(config.integer("max_position_embeddings", most=1 << 20))
    b.add(x, b.embed_positions("transformer.wpe.weight", width, "position"))
    for index in range(stack.layers):
        layer = f"transformer.h.{index}"
        b.tap(x)
        normed = b.layer_norm(x, f"{layer}.ln_1", epsilon, "normed")
        (qkv,) = b.linear(normed, True, qkv=(f"{layer}.attn.c_attn", 3 * width))
        b.split(qkv, **attention.widths)
        scaled = replace(attention, scale=scale / (index + 1) if by_layer else scale)
        b.add(x, scaled.attend(b, f"{layer}.attn.c_proj", rotation=None))
        normed = b.layer_norm(x, f"{layer}.ln_2", epsilon, "normed")
        (wide,) = b.linear(normed, True, wide=(f"{layer}.mlp.c_fc", inner))
        b.add(x, *b.linear(b.gelu(wide, "activated"), True, update=(f"{layer}.mlp.c_proj", width)))
    return stack.finish(b, b.layer_norm(x, "transformer.ln_f", epsilon, "normed"))
