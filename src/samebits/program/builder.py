"""Lets a family describe its forward pass as ordinary Python, one call per op."""

from samebits.errors import CheckpointError
from samebits.program import ops

MAX_HEAD_SIZE = 256  # a query-key product is one block of the canonical order
MAX_GROUP = 128  # query heads that share one key head


class ProgramBuilder:
    """Methods take and return buffer names. Giving every layer the same names makes them share the memory."""

    def __init__(self, vocabulary: int, context: int) -> None:
        self._vocabulary = vocabulary
        self._context = context
        self._ops: list[ops.Op] = []
        self._widths: dict[str, int] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._states: list[ops.KeyValueState] = []
        self._vocabulary_matrices: set[str] = set()
        self._taps = 0
        self._stateless_from = 0
        self._live: dict[str, None] = {}  # written before the last op with state and read after it
        self._rewritten: set[str] = set()

    def embed(self, table: str, width: int, target: str) -> str:
        self._shapes[table] = (self._vocabulary, width)
        self._vocabulary_matrices.add(table)
        self._append(ops.Embed(table, target), [], {target: width})
        return target

    def rms_norm(self, source: str, gain: str, epsilon: float, target: str) -> str:
        self._shapes[gain] = (self._widths[source],)
        self._append(ops.RmsNorm(source, gain, epsilon, target), [source], {target: self._widths[source]})
        return target

    def linear(self, source: str, bias: bool = False, **outputs: tuple[str, int]) -> list[str]:
        """Each keyword is a target buffer, given as (module, width); the weights are `module.weight` and `.bias`."""
        matrices = {f"{module}.weight": (width, self._widths[source]) for module, width in outputs.values()}
        self._shapes.update(matrices)
        widths = {target: width for target, (_, width) in outputs.items()}
        self._append(ops.Linear(source, tuple(matrices), tuple(outputs)), [source], widths)
        if bias:
            for target, (module, width) in outputs.items():
                self._shapes[f"{module}.bias"] = (width,)
                self._append(ops.AddBias(f"{module}.bias", target), [target], {})
        return list(outputs)

    def add(self, target: str, source: str) -> None:
        self._append(ops.Add(source, target), [source, target], {})

    def gated_silu(self, gate: str, up: str, target: str) -> str:
        self._append(ops.GatedSilu(gate, up, target), [gate, up], {target: self._widths[gate]})
        return target

    def rope(self, target: str, rotation: ops.Rotation) -> None:
        self._append(ops.Rope(rotation, target), [target], {})

    def attention(self, queries: str, keys: str, values: str, head_size: int, scale: float, target: str) -> str:
        if head_size > MAX_HEAD_SIZE:
            raise CheckpointError(f"head size {head_size} is over the supported {MAX_HEAD_SIZE}")
        if self._widths[queries] > MAX_GROUP * self._widths[keys]:
            raise CheckpointError(f"more than {MAX_GROUP} query heads for each key head are not supported")
        op = ops.Attention(queries, keys, values, len(self._states), scale, target)
        self._states.append(ops.KeyValueState(self._widths[keys] // head_size, head_size))
        self._append(op, [queries, keys, values], {target: self._widths[queries]})
        self._stateless_from, self._live, self._rewritten = len(self._ops), {}, set()
        return target

    def tap(self, source: str) -> None:
        """Offers `source` as the next hidden state."""
        self._append(ops.Tap(source, self._taps), [source], {})
        self._taps += 1

    def finish(self, source: str, head: str, aliases: dict[str, str] | None = None) -> ops.Program:
        """Applies the output head, the module `head`, and returns the Program."""
        (logits,) = self.linear(source, logits=(head, self._vocabulary))
        self._append(ops.LogSumExp(logits), [logits], {})
        split = self._stateless_from
        return ops.Program(
            ops=(*self._ops[:split], ops.Select(tuple(self._live)), *self._ops[split:]),
            widths=self._widths,
            shapes=self._shapes,
            states=tuple(self._states),
            vocabulary_matrices=frozenset({*self._vocabulary_matrices, f"{head}.weight"}),
            aliases=aliases or {},
            vocabulary=self._vocabulary,
            context=self._context,
        )

    def _append(self, op: ops.Op, reads: list[str], writes: dict[str, int]) -> None:
        for name, width in writes.items():
            if self._widths.setdefault(name, width) != width:
                raise ValueError(f"buffer {name} is used at widths {self._widths[name]} and {width}")
        self._live.update(dict.fromkeys(name for name in reads if name not in self._rewritten))
        self._rewritten.update(writes)
        self._ops.append(op)
