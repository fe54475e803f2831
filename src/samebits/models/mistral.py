"""Mistral, Ministral and Mixtral: Llama with a sliding window, and with experts."""

from collections.abc import Collection

from samebits.models import llama
from samebits.models.blocks import Attention, GatedMlp, Mixture, Stack
from samebits.models.config import Config
from samebits.models.unsupported import refuse_unsupported
from samebits.models.windows import read_windows
from samebits.program import Program

_DEFAULTS = {**llama.DEFAULTS, "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072}


def mistral(config: Config, tensor_names: Collection[str]) -> Program:
    refuse_unsupported(config)
    config = config.with_defaults(**_DEFAULTS, sliding_window=4096)
    stack = Stack.read(config, tensor_names)
    windows, mlp = read_windows(config, [True] * stack.layers), GatedMlp.read(config, stack.width)
    return llama.decoder(config, stack, Attention.read(config, stack.width), windows, [mlp] * stack.layers)


def mixtral(config: Config, tensor_names: Collection[str]) -> Program:
    refuse_unsupported(config, "num_experts", "num_local_experts")
    config = config.with_defaults(**_DEFAULTS | {"rms_norm_eps": 1e-5}, rope_theta=1e6, num_experts_per_tok=2)
    stack = Stack.read(config, tensor_names)
    windows = read_windows(config, [True] * stack.layers, by_layer=False)
    mixture = Mixture.read(config, 8, GatedMlp.read(config, stack.width).inner, True, "w1", "w3", "w2")
    attention = Attention.read(config, stack.width)
    return llama.decoder(config, stack, attention, windows, [mixture] * stack.layers, "block_sparse_moe")
