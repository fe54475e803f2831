"""The kinds of op. A buffer holds one float32 row per token; docs/numerics.md gives each op's arithmetic."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Embed:
    table: str
    target: str


@dataclass(frozen=True)
class RmsNorm:
    source: str
    gain: str
    epsilon: float
    target: str


@dataclass(frozen=True)
class Linear:
    """Several matrices applied to one input, which backends may run as one product."""

    source: str
    matrices: tuple[str, ...]
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Refine:
    """For drafters only: recomputes some of the largest of `target` with a finer matrix. Backends may differ."""

    source: str
    matrix: str
    target: str


@dataclass(frozen=True)
class AddBias:
    bias: str
    target: str


@dataclass(frozen=True)
class Add:
    source: str
    target: str


@dataclass(frozen=True)
class GatedSilu:
    gate: str
    up: str
    target: str


@dataclass(frozen=True)
class Rotation:
    """Pair i of a head is elements i and i + len(frequencies), turned by position * frequencies[i]."""

    frequencies: tuple[float, ...]
    magnitude: float = 1.0


@dataclass(frozen=True)
class Rope:
    rotation: Rotation
    target: str


@dataclass(frozen=True)
class KeyValueState:
    """What one layer remembers of each token."""

    heads: int
    head_size: int


@dataclass(frozen=True)
class Attention:
    queries: str
    keys: str
    values: str
    state: int  # index into Program.states
    scale: float
    target: str


@dataclass(frozen=True)
class Select:
    """Keeps only the rows whose results are wanted. No op after it has state, so the others no longer matter."""

    buffers: tuple[str, ...]


@dataclass(frozen=True)
class Tap:
    """Copies out the wanted rows as hidden state number `index`, if the pass asks for hidden states."""

    source: str
    index: int


@dataclass(frozen=True)
class LogSumExp:
    """Ends the program: `source` holds the logits, and this finds what turns them into log-probs."""

    source: str


Op = Embed | RmsNorm | Linear | Refine | AddBias | Add | GatedSilu | Rope | Attention | Select | Tap | LogSumExp


@dataclass(frozen=True)
class Program:
    ops: tuple[Op, ...]
    widths: dict[str, int]  # of each buffer
    shapes: dict[str, tuple[int, ...]]  # of each weight; a matrix is [outputs, inputs]
    states: tuple[KeyValueState, ...]
    vocabulary_matrices: frozenset[str]  # the embedding and the head
    aliases: dict[str, str]  # other names for tied weights
    vocabulary: int
    context: int

    @property
    def matrices(self) -> list[str]:
        return [name for name, shape in self.shapes.items() if len(shape) == 2]

    @cached_property
    def taps(self) -> list[Tap]:
        return [op for op in self.ops if isinstance(op, Tap)]

    @property
    def hidden_width(self) -> int:
        return self.widths[self.taps[0].source]
