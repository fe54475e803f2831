"""Lets a family describe its forward pass as ordinary Python, one call per op."""

import math

from samebits.errors import CheckpointError
from samebits.program import ops

MAX_HEAD_SIZE = 256  # a query-key product is one block of the canonical order
MAX_GROUP = 128  # query heads that share one key head
MAX_TAPS, MAX_SCAN_SIZE, MAX_EXPERTS = 64, 1024, 4096


class ProgramBuilder:
    """Methods take and return buffer names. Giving every layer the same names makes them share the memory."""

    def __init__(self, vocabulary: int, context: int) -> None:
        self._vocabulary = vocabulary
        self._context = context
        self._ops: list[ops.Op] = []
        self._widths: dict[str, int] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._states: list[ops.State] = []
        self._vocabulary_matrices: set[str] = set()
        self._delicate_matrices: set[str] = set()
        self._tables: set[str] = set()
        self._taps = 0
        self._stateless_from = 0
        self._live: dict[str, None] = {}  # written before the last op with state and read after it
        self._rewritten: set[str] = set()

    def embed(self, table: str, width: int, target: str) -> str:
        self._shapes[table] = (self._vocabulary, width)
        self._vocabulary_matrices.add(table)
        self._append(ops.Embed(table, target), [], {target: width})
        return target

    def embed_positions(self, table: str, width: int, target: str) -> str:
        self._shapes[table] = (self._context, width)
        self._delicate_matrices.add(table)
        self._append(ops.Embed(table, target, by_position=True), [], {target: width})
        return target

    def rms_norm(
        self, source: str, gain: str, epsilon: float, target: str, groups: int = 1, offset: float = 0.0
    ) -> str:
        width = self._widths[source]
        self._shapes[gain] = (width,)
        op = ops.RmsNorm(source, gain, epsilon, target, width // groups if groups > 1 else 0, offset)
        self._append(op, [source], {target: width})
        return target

    def norm_heads(self, target: str, gain: str, epsilon: float, head_size: int, offset: float = 0.0) -> None:
        self._shapes[gain] = (head_size,)
        self._append(ops.RmsNorm(target, gain, epsilon, target, head_size, offset), [target], {})

    def layer_norm(self, source: str, module: str, epsilon: float, target: str) -> str:
        self._append(ops.Center(source, target), [source], {target: self._widths[source]})
        self.rms_norm(target, f"{module}.weight", epsilon, target)
        self.add_bias(target, f"{module}.bias")
        return target

    def scale(self, target: str, factor: float) -> None:
        self._append(ops.Scale(factor, target), [target], {})

    def split(self, source: str, **widths: int) -> list[str]:
        self._append(ops.Split(source, tuple(widths)), [source], widths)
        return list(widths)

    def add_bias(self, target: str, bias: str) -> None:
        self._shapes[bias] = (self._widths[target],)
        self._append(ops.AddBias(bias, target), [target], {})

    def linear(self, source: str, bias: bool = False, delicate: bool = False, **outputs: tuple[str, int]) -> list[str]:
        """Each keyword is a target buffer, given as (module, width); the weights are `module.weight` and `.bias`."""
        matrices = {f"{module}.weight": (width, self._widths[source]) for module, width in outputs.values()}
        self._shapes.update(matrices)
        widths = {target: width for target, (_, width) in outputs.items()}
        self._append(ops.Linear(source, tuple(matrices), tuple(outputs)), [source], widths)
        self._delicate_matrices.update(matrices if delicate else ())
        if bias:
            for target, (module, _) in outputs.items():
                self.add_bias(target, f"{module}.bias")
        return list(outputs)

    def add(self, target: str, source: str) -> None:
        self._append(ops.Add(source, target), [source, target], {})

    def gated_silu(self, gate: str, up: str, target: str) -> str:
        self._append(ops.GatedSilu(gate, up, target), [gate, up], {target: self._widths[gate]})
        return target

    def gelu(self, source: str, target: str, up: str | None = None) -> str:
        self._append(ops.Gelu(source, up, target), [source, up or source], {target: self._widths[source]})
        return target

    def experts(
        self, source: str, router: str, modules: list[list[str]], width: int, chosen: int, normalised: bool, target: str
    ) -> str:
        """`modules` names each expert's gate, up and down."""
        (scores,) = self.linear(source, delicate=True, scores=(router, len(modules)))
        wide = tuple(f"{module}.weight" for gate, up, _ in modules for module in (gate, up))
        downs = tuple(f"{down}.weight" for _, _, down in modules)
        outer = self._widths[source]
        self._shapes.update(dict.fromkeys(wide, (width, outer)) | dict.fromkeys(downs, (outer, width)))
        op = ops.Experts(source, scores, chosen, normalised, wide, downs, target)
        self._append(op, [source, scores], {target: outer})
        return target

    def rope(self, target: str, rotation: ops.Rotation, head_size: int) -> None:
        is_partial = 2 * len(rotation.frequencies) < head_size
        self._append(ops.Rope(rotation, target, head_size if is_partial else 0), [target], {})

    def attention(
        self, queries: str, keys: str, values: str, head_size: int, scale: float, target: str, window: int = 0
    ) -> str:
        if head_size > MAX_HEAD_SIZE:
            raise CheckpointError(f"head size {head_size} is over the supported {MAX_HEAD_SIZE}")
        if self._widths[queries] > MAX_GROUP * self._widths[keys]:
            raise CheckpointError(f"more than {MAX_GROUP} query heads for each key head are not supported")
        op = ops.Attention(queries, keys, values, len(self._states), scale, target)
        state = ops.KeyValueState(self._widths[keys] // head_size, head_size, window if window < self._context else 0)
        return self._append_stateful(op, state, [queries, keys, values], target)

    def convolve(self, source: str, module: str, taps: int, bias: bool, silu: bool, target: str) -> str:
        channels, kernel = self._widths[source], f"{module}.weight"
        self._tables.add(kernel)
        self._shapes[kernel] = (channels, 1, taps)
        if bias:
            self._shapes[f"{module}.bias"] = (channels,)
        op = ops.Convolve(source, kernel, f"{module}.bias" if bias else None, silu, len(self._states), target)
        return self._append_stateful(op, ops.ConvolutionState(channels, taps), [source], target)

    def step_size(self, source: str, channels: int, target: str, limits: tuple[float, float] = (0.0, math.inf)) -> str:
        self._append(ops.StepSize(source, *limits, target), [source], {target: channels})
        return target

    def scan(
        self, source: str, steps: str, b: str, c: str, module: str, target: str, heads: int = 0, groups: int = 1
    ) -> str:
        """With `heads`, each head has one rate of decay. Without, each number of the state has its own."""
        state = ops.ScanState(self._widths[source], groups, self._widths[b] // groups)
        op = ops.Scan(source, steps, b, c, f"{module}.A_log", f"{module}.D", len(self._states), target)
        self._shapes[op.log_rates] = (heads,) if heads else (state.channels, state.size)
        self._shapes[op.skip] = (heads or state.channels,)
        self._tables.add(op.log_rates)
        return self._append_stateful(op, state, [source, steps, b, c], target)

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
            delicate_matrices=frozenset(self._delicate_matrices),
            tables=frozenset(self._tables),
            aliases=aliases or {},
            vocabulary=self._vocabulary,
            context=self._context,
        )

    def _append_stateful(self, op: ops.Op, state: ops.State, reads: list[str], target: str) -> str:
        self._states.append(state)
        self._append(op, reads, {target: self._widths[reads[0]]})
        self._stateless_from, self._live, self._rewritten = len(self._ops), {}, set()
        return target

    def _append(self, op: ops.Op, reads: list[str], writes: dict[str, int]) -> None:
        for name, width in writes.items():
            if self._widths.setdefault(name, width) != width:
                raise ValueError(f"buffer {name} is used at widths {self._widths[name]} and {width}")
        self._live.update(dict.fromkeys(name for name in reads if name not in self._rewritten))
        self._rewritten.update(writes)
        self._ops.append(op)
