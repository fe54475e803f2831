"""Llama 2, 3, 3.1 and 3.2, CodeLlama and SmolLM2, and the decoder that Mistral and Qwen vary."""

from collections.abc import Collection

from samebits.models.blocks import SILU, Attention, Block, GatedMlp, Stack, read_epsilon
from samebits.models.config import Config
from samebits.models.rope import read_rope
from samebits.models.unsupported import refuse_unsupported
from samebits.models.windows import refuse_windows
from samebits.program import Program

DEFAULTS = {
    "vocab_size": 32000,
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_attention_heads": 32,
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 2048,
}


def decoder(
    config: Config,
    stack: Stack,
    attention: Attention,
    windows: list[int] | None,
    mlps: list[Block],
    mlp_name: str = "mlp",
) -> Program:
    """`windows` is None in a family that has none."""
    config.choice("hidden_act", SILU, "silu")
    epsilon = read_epsilon(config)
    rotation, context = read_rope(config, attention.head_size)
    windows = windows or refuse_windows(config, stack.layers, context)

    b, x = stack.begin(context)
    for index, (window, mlp) in enumerate(zip(windows, mlps, strict=True)):
        layer = f"model.layers.{index}"
        b.tap(x)
        normed = b.rms_norm(x, f"{layer}.input_layernorm.weight", epsilon, "normed")
        b.add(x, attention(b, normed, f"{layer}.self_attn", rotation, window))
        normed = b.rms_norm(x, f"{layer}.post_attention_layernorm.weight", epsilon, "normed")
        b.add(x, mlp(b, normed, f"{layer}.{mlp_name}"))
    return stack.finish(b, b.rms_norm(x, "model.norm.weight", epsilon, "normed"))


def llama(config: Config, tensor_names: Collection[str]) -> Program:
    refuse_unsupported(config)
    config = config.with_defaults(**DEFAULTS)
    stack = Stack.read(config, tensor_names)
    attention = Attention.read(config, stack.width, config.flag("attention_bias", False))
    mlp = GatedMlp.read(config, stack.width, config.flag("mlp_bias", False))
    return decoder(config, stack, attention, None, [mlp] * stack.layers)
