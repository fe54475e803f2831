"""The pieces that families are made of. Weight names are those of transformers."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from samebits.models.config import Config
from samebits.program import Program, ProgramBuilder, Rotation
from samebits.program.builder import MAX_EXPERTS, MAX_HEAD_SIZE

SILU = ("silu", "swish")
TANH_GELU = ("gelu_pytorch_tanh", "gelu_new", "gelu_fast")
MOST_LAYERS, MOST_WIDTH, MOST_MLP_WIDTH, MOST_HEADS = 1024, 1 << 17, 1 << 20, 1024
Block = Callable[[ProgramBuilder, str, str], str]  # given its input and its module, it gives its output


@dataclass(frozen=True)
class Stack:
    """What every family has: an embedding, layers of one width, and a head that may be the embedding."""

    vocabulary: int
    layers: int
    width: int
    embedding: str
    head: str
    aliases: dict[str, str]

    @classmethod
    def read(cls, config: Config, tensor_names: Collection[str], embedding: str = "model.embed_tokens") -> "Stack":
        """As in transformers, a tied model may store either matrix, and one that stores both uses both."""
        modules = used = [embedding, "lm_head"]
        if config.flag("tie_word_embeddings", False):
            used = [module for module in modules if f"{module}.weight" in tensor_names] or [embedding]
        return cls(
            config.integer("vocab_size", most=1 << 22),
            config.integer("num_hidden_layers", most=MOST_LAYERS),
            config.integer("hidden_size", most=MOST_WIDTH),
            used[0],
            used[-1],
            {f"{module}.weight": f"{used[0]}.weight" for module in modules if module not in used},
        )

    def begin(self, context: int) -> tuple[ProgramBuilder, str]:
        b = ProgramBuilder(self.vocabulary, context)
        return b, b.embed(f"{self.embedding}.weight", self.width, "x")

    def finish(self, b: ProgramBuilder, normed: str) -> Program:
        b.tap(normed)
        return b.finish(normed, self.head, self.aliases)


@dataclass(frozen=True)
class Attention:
    width: int
    heads: int
    key_heads: int
    head_size: int
    bias: bool = False
    output_bias: bool = False
    scale: float | None = None
    head_norm: tuple[float, float] | None = None  # the epsilon and the gains' offset, for queries and keys

    @classmethod
    def read(
        cls, config: Config, width: int, bias: bool = False, key_heads: str = "num_key_value_heads"
    ) -> "Attention":
        heads = config.integer("num_attention_heads", most=MOST_HEADS)
        shared = config.integer(key_heads, heads, most=MOST_HEADS)
        if heads % shared:
            config.reject(key_heads, f"must divide the {heads} attention heads")
        head_size = config.integer("head_dim", width // heads, least=2, most=MAX_HEAD_SIZE)
        if head_size % 2:
            config.reject("head_dim", "must be even, since RoPE turns pairs", default=head_size)
        return cls(width, heads, shared, head_size, bias, bias)

    @property
    def widths(self) -> dict[str, int]:
        keys = self.key_heads * self.head_size
        return {"q": self.heads * self.head_size, "k": keys, "v": keys}

    def __call__(self, b: ProgramBuilder, normed: str, module: str, rotation: Rotation, window: int = 0) -> str:
        b.linear(normed, self.bias, False, **{name: (f"{module}.{name}_proj", w) for name, w in self.widths.items()})
        if self.head_norm:
            epsilon, offset = self.head_norm
            for name in ("q", "k"):
                b.norm_heads(name, f"{module}.{name}_norm.weight", epsilon, self.head_size, offset)
        return self.attend(b, f"{module}.o_proj", rotation, window)

    def attend(self, b: ProgramBuilder, output: str, rotation: Rotation | None, window: int = 0) -> str:
        """From the buffers q, k and v."""
        if rotation:
            b.rope("q", rotation, self.head_size)
            b.rope("k", rotation, self.head_size)
        scale = self.scale or 1 / math.sqrt(self.head_size)
        attended = b.attention("q", "k", "v", self.head_size, scale, "attended", window)
        return b.linear(attended, self.output_bias, update=(output, self.width))[0]


@dataclass(frozen=True)
class GatedMlp:
    width: int
    inner: int
    bias: bool = False
    gelu: bool = False

    @classmethod
    def read(cls, config: Config, width: int, bias: bool = False, gelu: bool = False) -> "GatedMlp":
        return cls(width, config.integer("intermediate_size", most=MOST_MLP_WIDTH), bias, gelu)

    def __call__(self, b: ProgramBuilder, normed: str, module: str) -> str:
        gate, up = b.linear(
            normed, self.bias, gate=(f"{module}.gate_proj", self.inner), up=(f"{module}.up_proj", self.inner)
        )
        gated = b.gelu(gate, "gated", up) if self.gelu else b.gated_silu(gate, up, "gated")
        return b.linear(gated, self.bias, update=(f"{module}.down_proj", self.width))[0]


@dataclass(frozen=True)
class Mixture:
    """Takes the place of an MLP."""

    count: int
    chosen: int
    inner: int
    normalised: bool
    names: tuple[str, str, str]  # of an expert's gate, up and down

    @classmethod
    def read(cls, config: Config, count: int, inner: int, normalised: bool, *names: str) -> "Mixture":
        key = "num_local_experts" if config.has("num_local_experts") else "num_experts"
        count = config.integer(key, count, most=MAX_EXPERTS)
        gate, up, down = names
        return cls(count, config.integer("num_experts_per_tok", most=count), inner, normalised, (gate, up, down))

    def __call__(self, b: ProgramBuilder, normed: str, module: str) -> str:
        modules = [[f"{module}.experts.{expert}.{name}" for name in self.names] for expert in range(self.count)]
        return b.experts(normed, f"{module}.gate", modules, self.inner, self.chosen, self.normalised, "update")


def read_epsilon(config: Config, key: str = "rms_norm_eps") -> float:
    return config.number(key, least=0, most=1)
