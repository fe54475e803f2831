"""Llama 2, 3, 3.1 and 3.2, CodeLlama and SmolLM2. Defaults and weight names are those of transformers."""

import math
from collections.abc import Collection

from samebits.models.config import Config
from samebits.models.rope import read_rope
from samebits.models.unsupported import refuse_unsupported, refuse_windows
from samebits.program import Program, ProgramBuilder
from samebits.program.builder import MAX_HEAD_SIZE

_VOCABULARY_MODULES = ("model.embed_tokens", "lm_head")


def build(config: Config, tensor_names: Collection[str]) -> Program:
    refuse_unsupported(config)
    config.choice("hidden_act", ("silu", "swish"), "silu")
    vocabulary = config.integer("vocab_size", 32000, most=1 << 22)
    layers = config.integer("num_hidden_layers", 32, most=1024)
    width = config.integer("hidden_size", 4096, most=1 << 17)
    mlp_width = config.integer("intermediate_size", 11008, most=1 << 20)
    heads, key_heads, head_size = _read_heads(config, width)
    epsilon = config.number("rms_norm_eps", 1e-6, least=0, most=1)
    attention_bias = config.flag("attention_bias", False)
    mlp_bias = config.flag("mlp_bias", False)
    rotation, context = read_rope(config, head_size, default_context=2048)
    refuse_windows(config, context)
    embedding, head = _vocabulary_modules(config, tensor_names)

    b = ProgramBuilder(vocabulary, context)
    x = b.embed(f"{embedding}.weight", width, "x")
    for index in range(layers):
        layer = f"model.layers.{index}"
        b.tap(x)

        normed = b.rms_norm(x, f"{layer}.input_layernorm.weight", epsilon, "normed")
        q, k, v = b.linear(
            normed,
            attention_bias,
            q=(f"{layer}.self_attn.q_proj", heads * head_size),
            k=(f"{layer}.self_attn.k_proj", key_heads * head_size),
            v=(f"{layer}.self_attn.v_proj", key_heads * head_size),
        )
        b.rope(q, rotation)
        b.rope(k, rotation)
        attended = b.attention(q, k, v, head_size, 1 / math.sqrt(head_size), "attended")
        (update,) = b.linear(attended, attention_bias, update=(f"{layer}.self_attn.o_proj", width))
        b.add(x, update)

        normed = b.rms_norm(x, f"{layer}.post_attention_layernorm.weight", epsilon, "normed")
        gate, up = b.linear(
            normed,
            mlp_bias,
            gate=(f"{layer}.mlp.gate_proj", mlp_width),
            up=(f"{layer}.mlp.up_proj", mlp_width),
        )
        gated = b.gated_silu(gate, up, "gated")
        (update,) = b.linear(gated, mlp_bias, update=(f"{layer}.mlp.down_proj", width))
        b.add(x, update)

    normed = b.rms_norm(x, "model.norm.weight", epsilon, "normed")
    b.tap(normed)
    tied = {f"{module}.weight": f"{head}.weight" for module in _VOCABULARY_MODULES if module not in (embedding, head)}
    return b.finish(normed, head, aliases=tied)


def _read_heads(config: Config, width: int) -> tuple[int, int, int]:
    heads = config.integer("num_attention_heads", 32, most=1024)
    key_heads = config.integer("num_key_value_heads", heads, most=1024)
    if heads % key_heads:
        config.reject("num_key_value_heads", f"must divide num_attention_heads = {heads}")
    head_size = config.integer("head_dim", width // heads, least=2, most=MAX_HEAD_SIZE)
    if head_size % 2:
        config.reject("head_dim", "must be even, since RoPE turns pairs", default=head_size)
    return heads, key_heads, head_size


def _vocabulary_modules(config: Config, tensor_names: Collection[str]) -> tuple[str, str]:
    """As in transformers, a tied model may store either matrix, and one that stores both uses both."""
    modules = _VOCABULARY_MODULES
    if not config.flag("tie_word_embeddings", False):
        return modules
    stored = [module for module in modules if f"{module}.weight" in tensor_names] or [modules[0]]
    return stored[0], stored[-1]
