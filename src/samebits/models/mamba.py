"""Mamba-1, and Mamba-2 with Codestral Mamba. In the original layout, layers may be attention and may have an MLP."""

import math
from collections.abc import Collection
from dataclasses import replace

from samebits.models.blocks import MOST_MLP_WIDTH, MOST_WIDTH, SILU, Attention, Block, Stack, read_epsilon
from samebits.models.config import Config
from samebits.models.mixers import Mamba1, Mamba2, Sizes
from samebits.models.rope import plain_rotation
from samebits.models.unsupported import refuse_unsupported
from samebits.program import Program, ProgramBuilder
from samebits.program.builder import MAX_TAPS

CONTEXT = 1 << 20  # a recurrence has no limit of its own
_SIZE_KEYS = ("expand", "state_size", "conv_kernel", "use_bias", "use_conv_bias")
_MAMBA1 = {"vocab_size": 50280, "hidden_size": 768, "num_hidden_layers": 32, "state_size": 16}
_MAMBA2 = {"vocab_size": 32768, "hidden_size": 4096, "num_hidden_layers": 64, "state_size": 128}
_ATTENTION_KEYS = (
    *("num_heads", "num_heads_kv", "head_dim", "qkv_proj_bias", "out_proj_bias", "softmax_scale", "causal"),
    *("d_conv", "rotary_emb_dim", "rotary_emb_base", "rotary_emb_interleaved", "mlp_dim"),
)


def mamba(config: Config, tensor_names: Collection[str]) -> Program:
    config = config.with_defaults(**_MAMBA1, tie_word_embeddings=True, layer_norm_epsilon=1e-5)
    stack = Stack.read(config, tensor_names, "backbone.embeddings")
    is_auto = config.unchecked("time_step_rank") in (None, "auto")
    rank = math.ceil(stack.width / 16) if is_auto else config.integer("time_step_rank", most=MOST_WIDTH)
    sizes = Sizes.read(config, stack.width, *_SIZE_KEYS)
    sizes = replace(sizes, channels=config.integer("intermediate_size", sizes.channels, most=MOST_MLP_WIDTH))
    return _backbone(config, stack, Mamba1(sizes, rank))


def mamba2(config: Config, tensor_names: Collection[str]) -> Program:
    config = config.with_defaults(**_MAMBA2, num_heads=128, head_dim=64, n_groups=8, layer_norm_epsilon=1e-5)
    stack, epsilon = Stack.read(config, tensor_names, "backbone.embeddings"), read_epsilon(config, "layer_norm_epsilon")
    sizes = Sizes.read(config, stack.width, *_SIZE_KEYS)
    return _backbone(config, stack, Mamba2.read(config, sizes, epsilon, "num_heads", "head_dim", "n_groups"))


def _backbone(config: Config, stack: Stack, mixer: Block) -> Program:
    refuse_unsupported(config)
    config.choice("hidden_act", SILU, "silu")
    if not config.flag("rms_norm", True):
        config.reject("rms_norm", "is not supported")
    epsilon = read_epsilon(config, "layer_norm_epsilon")
    attending = config.indices("attn_layer_idx", stack.layers)
    attention = _attention(config.section("attn_cfg"), stack.width) if attending else mixer
    inner = math.ceil(config.integer("d_intermediate", 0, least=0, most=MOST_MLP_WIDTH) / 128) * 128

    b, x = stack.begin(CONTEXT)
    for index in range(stack.layers):
        layer = f"backbone.layers.{index}"
        b.tap(x)
        normed = b.rms_norm(x, f"{layer}.norm.weight", epsilon, "normed")
        b.add(x, (attention if index in attending else mixer)(b, normed, f"{layer}.mixer"))
        if inner:
            normed = b.rms_norm(x, f"{layer}.norm2.weight", epsilon, "normed")
            up, gate = b.split(*b.linear(normed, wide=(f"{layer}.mlp.fc1", 2 * inner)), up=inner, gate=inner)
            b.add(x, *b.linear(b.gated_silu(gate, up, "gated"), update=(f"{layer}.mlp.fc2", stack.width)))
    return stack.finish(b, b.rms_norm(x, "backbone.norm_f.weight", epsilon, "normed"))


def _attention(config: Config, width: int) -> Block:
    config.only(_ATTENTION_KEYS)
    config = config.with_defaults(num_attention_heads=config.integer("num_heads", most=MOST_WIDTH))
    if not config.flag("causal", False):
        config.reject("causal", "must be true", default=False)
    config.refuse_if_set("rotary_emb_interleaved", "mlp_dim")
    attention = replace(
        Attention.read(config, width, config.flag("qkv_proj_bias", True), key_heads="num_heads_kv"),
        output_bias=config.flag("out_proj_bias", True),
        scale=config.number("softmax_scale", least=1e-9, most=1e9) if config.has("softmax_scale") else None,
    )
    taps = config.integer("d_conv", 0, least=0, most=MAX_TAPS)
    turned = config.integer("rotary_emb_dim", 0, least=0, most=attention.head_size)
    if turned % 2:
        config.reject("rotary_emb_dim", "must be even, since RoPE turns pairs")
    rotation = plain_rotation(config.number("rotary_emb_base", 1e4, least=1.001, most=1e30), turned) if turned else None

    def mix(b: ProgramBuilder, normed: str, module: str) -> str:
        (qkv,) = b.linear(normed, attention.bias, qkv=(f"{module}.in_proj", sum(attention.widths.values())))
        b.split(
            b.convolve(qkv, f"{module}.conv1d", taps, True, False, "mixed qkv") if taps else qkv, **attention.widths
        )
        return attention.attend(b, f"{module}.out_proj", rotation)

    return mix
