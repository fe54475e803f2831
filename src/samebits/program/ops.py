"""The kinds of op. A buffer holds one float32 row per token; docs/numerics.md gives each op's arithmetic."""

from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Embed:
    table: str
    target: str
    by_position: bool = False


@dataclass(frozen=True)
class RmsNorm:
    source: str
    gain: str  # for the whole row, or for one group and shared by all
    epsilon: float
    target: str
    group: int = 0  # normalises pieces of this size apart
    offset: float = 0.0  # added to the gain


@dataclass(frozen=True)
class Center:
    source: str
    target: str


@dataclass(frozen=True)
class Scale:
    factor: float
    target: str


@dataclass(frozen=True)
class Split:
    source: str
    targets: tuple[str, ...]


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
class Gelu:
    source: str
    up: str | None  # multiplies the result
    target: str


@dataclass(frozen=True)
class Gather:
    """In one rank's part of a Program: the `receivers` get every rank's `source`, each in its place in `target`."""

    source: str
    target: str
    shares: tuple[range, ...]  # the columns that each rank has
    receivers: tuple[int, ...]
    by_token: bool = False  # the shares are token ids, and each rank has the rows of its own tokens


@dataclass(frozen=True)
class Experts:
    """Each row goes through the `chosen` gated networks that it scores highest, weighted by a softmax."""

    source: str
    scores: str
    chosen: int
    normalised: bool  # the softmax is over the chosen only
    gates_and_ups: tuple[str, ...]  # the first expert's two matrices, then the second's
    downs: tuple[str, ...]
    target: str
    gather: Gather | None = None  # of the gates and ups, [choices, 2, columns], if a rank has only some columns


@dataclass(frozen=True)
class Rotation:
    """Pair i of a head is elements i and i + len(frequencies), turned by position * frequencies[i]."""

    frequencies: tuple[float, ...]
    magnitude: float = 1.0


@dataclass(frozen=True)
class Rope:
    rotation: Rotation
    target: str
    head_size: int = 0  # if only the start of each head is turned


@dataclass(frozen=True)
class KeyValueState:
    """What one layer remembers of each token."""

    heads: int
    head_size: int
    window: int = 0  # a token sees this many positions, counting its own; 0 is all


@dataclass(frozen=True)
class ConvolutionState:
    channels: int
    taps: int


@dataclass(frozen=True)
class ScanState:
    channels: int
    groups: int  # of channels that share their B and C
    size: int  # numbers kept for each channel


State = KeyValueState | ConvolutionState | ScanState


@dataclass(frozen=True)
class Attention:
    queries: str
    keys: str
    values: str
    state: int  # index into Program.states
    scale: float
    target: str


@dataclass(frozen=True)
class Convolve:
    """Each channel over its own last few values."""

    source: str
    kernel: str
    bias: str | None
    silu: bool
    state: int
    target: str


@dataclass(frozen=True)
class StepSize:
    """A clamped softplus of each head's value, repeated for each of the head's channels."""

    source: str
    least: float
    most: float
    target: str


@dataclass(frozen=True)
class Scan:
    """Mamba's selective recurrence."""

    source: str
    steps: str
    b: str
    c: str
    log_rates: str  # [heads], or [channels, size]
    skip: str  # [heads] or [channels]
    state: int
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


Op = (
    Embed | RmsNorm | Center | Scale | Split | Linear | Refine | AddBias | Add | GatedSilu | Gelu | Experts | Rope
) | (Attention | Convolve | StepSize | Scan | Gather | Select | Tap | LogSumExp)


@dataclass(frozen=True)
class Program:
    ops: tuple[Op, ...]
    widths: dict[str, int]  # of each buffer
    shapes: dict[str, tuple[int, ...]]  # of each weight; a matrix is [outputs, inputs]
    states: tuple[State, ...]
    vocabulary_matrices: frozenset[str]  # the embedding and the head
    delicate_matrices: frozenset[str]  # small ones that are never quantised
    tables: frozenset[str]  # weights with several values for each channel, which are no matrices
    aliases: dict[str, str]  # other names for tied weights
    vocabulary: int
    context: int
    coded: dict[str, str] = field(default_factory=dict)  # the format of each matrix that comes quantised

    @property
    def matrices(self) -> list[str]:
        return [name for name, shape in self.shapes.items() if len(shape) == 2 and name not in self.tables]

    @property
    def products(self) -> list[tuple[str, ...]]:
        """Matrices that are used together, and so share a format."""
        found: list[tuple[str, ...]] = []
        for op in self.ops:
            if isinstance(op, Linear):
                found.append(op.matrices)
            elif isinstance(op, Experts):
                found += [op.gates_and_ups, op.downs]
        return found

    @cached_property
    def taps(self) -> list[Tap]:
        return [op for op in self.ops if isinstance(op, Tap)]

    @property
    def hidden_width(self) -> int:
        return self.widths[self.taps[0].source]
