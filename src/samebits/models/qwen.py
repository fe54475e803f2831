"""Qwen2 has biased queries, keys and values. Qwen3 normalises its query and key heads, and may have experts."""

from collections.abc import Collection
from dataclasses import replace

from samebits.models import llama
from samebits.models.blocks import MOST_LAYERS, MOST_MLP_WIDTH, Attention, Block, GatedMlp, Mixture, Stack, read_epsilon
from samebits.models.config import Config
from samebits.models.unsupported import refuse_unsupported
from samebits.models.windows import read_windows
from samebits.program import Program

_DEFAULTS = {
    **llama.DEFAULTS,
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
}
_MIXTURE_DEFAULTS = {
    **_DEFAULTS,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 24,
    "num_key_value_heads": 4,
    "num_experts_per_tok": 8,
}


def _dense(config: Config, stack: Stack, attention: Attention) -> Program:
    refuse_unsupported(config)
    full_layers = config.integer("max_window_layers", 28, least=0, most=MOST_LAYERS)
    slides = [index >= full_layers for index in range(stack.layers)]
    windows = read_windows(config, slides, config.flag("use_sliding_window", False))
    return llama.decoder(config, stack, attention, windows, [GatedMlp.read(config, stack.width)] * stack.layers)


def _normed_attention(config: Config, stack: Stack) -> Attention:
    attention = Attention.read(config, stack.width, config.flag("attention_bias", False))
    return replace(attention, head_norm=(read_epsilon(config), 0.0))


def qwen2(config: Config, tensor_names: Collection[str]) -> Program:
    config = config.with_defaults(**_DEFAULTS)
    stack = Stack.read(config, tensor_names)
    return _dense(config, stack, replace(Attention.read(config, stack.width), bias=True))


def qwen3(config: Config, tensor_names: Collection[str]) -> Program:
    config = config.with_defaults(**_DEFAULTS, head_dim=128)
    stack = Stack.read(config, tensor_names)
    return _dense(config, stack, _normed_attention(config, stack))


def qwen3_moe(config: Config, tensor_names: Collection[str]) -> Program:
    refuse_unsupported(config, "num_experts", "num_local_experts")
    config = config.with_defaults(**_MIXTURE_DEFAULTS)
    stack = Stack.read(config, tensor_names)
    windows = read_windows(config, [True] * stack.layers, config.flag("use_sliding_window", False), by_layer=False)
    inner, normalised = (
        config.integer("moe_intermediate_size", 768, most=MOST_MLP_WIDTH),
        config.flag("norm_topk_prob", False),
    )
    mixture = Mixture.read(config, 128, inner, normalised, "gate_proj", "up_proj", "down_proj")
    dense, dense_layers = GatedMlp.read(config, stack.width), config.indices("mlp_only_layers", stack.layers)
    step = config.integer("decoder_sparse_step", 1, most=MOST_LAYERS)
    mlps: list[Block] = [dense if i in dense_layers or (i + 1) % step else mixture for i in range(stack.layers)]
    return llama.decoder(config, stack, _normed_attention(config, stack), windows, mlps)
