"""Adds IBM's Granite 3, which is Llama with four multipliers: `python examples/model_family.py MODEL`.

MODEL is a folder or a hub id whose config.json has the model_type "granite". A family only lists its ops. Caching,
batching, drafts, quantisation and the promise about bits come from the engine.
"""

import sys
from dataclasses import replace

import samebits
from samebits.models import llama, register_family
from samebits.models.blocks import SILU, Attention, GatedMlp, Stack, read_epsilon
from samebits.models.rope import read_rope
from samebits.models.unsupported import refuse_unsupported

MULTIPLIERS = ("embedding_multiplier", "attention_multiplier", "residual_multiplier", "logits_scaling")


def granite(config, tensor_names):
    # A key that changes the arithmetic must be implemented or refused, never ignored.
    refuse_unsupported(config, *MULTIPLIERS)
    config = config.with_defaults(**llama.DEFAULTS)
    config.choice("hidden_act", SILU, "silu")
    embedding, scale, residual, logits = (config.number(key, 1.0, least=1e-6, most=1e6) for key in MULTIPLIERS)

    stack, epsilon = Stack.read(config, tensor_names), read_epsilon(config)
    attention = replace(Attention.read(config, stack.width, config.flag("attention_bias", False)), scale=scale)
    mlp = GatedMlp.read(config, stack.width, config.flag("mlp_bias", False))
    rotation, context = read_rope(config, attention.head_size)

    b, x = stack.begin(context)  # a ProgramBuilder, and the name of the residual stream's buffer
    b.scale(x, embedding)

    def add(update):
        b.scale(update, residual)
        b.add(x, update)

    for index in range(stack.layers):
        layer = f"model.layers.{index}"
        b.tap(x)  # for hidden_states
        normed = b.rms_norm(x, f"{layer}.input_layernorm.weight", epsilon, "normed")
        add(attention(b, normed, f"{layer}.self_attn", rotation))
        normed = b.rms_norm(x, f"{layer}.post_attention_layernorm.weight", epsilon, "normed")
        add(mlp(b, normed, f"{layer}.mlp"))

    normed = b.rms_norm(x, "model.norm.weight", epsilon, "normed")
    b.tap(normed)
    b.scale(normed, 1 / logits)  # the head is linear, so this divides the logits
    return b.finish(normed, stack.head, stack.aliases)


register_family("granite", granite)

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with samebits.load(sys.argv[1]) as model:
        print(model.chat("Why is the sky blue?", max_tokens=40).text)
