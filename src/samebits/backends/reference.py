"""The reference backend: runs a Program op by op with `reference_ops`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from samebits.backends import reference_ops
from samebits.backends.interface import PassResult, Plan, Span
from samebits.numerics import functions
from samebits.numerics.arrays import ARRAYS
from samebits.numerics.order import PAGE
from samebits.numerics.quantize import QUANTIZERS
from samebits.numerics.rope import RopeTable
from samebits.program import ops
from samebits.tensors import ArrayTensor, Tensor


class ReferenceBackend:
    name = "reference"

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        program = plan.program
        self._weights: dict[str, Any] = {}
        self._pages: dict[tuple[int, int], np.ndarray] = {}  # by state and page: [2, heads, PAGE, head size]
        rotations = {op.rotation for op in program.ops if isinstance(op, ops.Rope)}
        self._rope_tables = {rotation: RopeTable(rotation, program.context) for rotation in rotations}

    def write_weight(self, name: str, tensor: Tensor) -> None:
        values, mode = tensor.read(0, tensor.shape[0]), self.plan.formats.get(name, "float32")
        self._weights[name] = reference_ops.quantize(values, mode) if mode in QUANTIZERS else values.astype(mode)

    def run(self, spans: Sequence[Span], hidden: bool = False) -> PassResult:
        program, weights = self.plan.program, self._weights
        tokens = np.array([token for span in spans for token in span.tokens])
        positions = np.array([span.position + i for span in spans for i in range(len(span.tokens))])
        wanted = np.array([len(span.tokens) - i <= span.wanted for span in spans for i in range(len(span.tokens))])
        buffers: dict[str, np.ndarray] = {}
        taps = []
        for op in program.ops:
            match op:
                case ops.Embed(table, target):
                    buffers[target] = reference_ops.embed(weights[table], tokens, program.widths[target])
                case ops.RmsNorm(source, gain, epsilon, target):
                    buffers[target] = reference_ops.rms_norm(buffers[source], weights[gain], epsilon)
                case ops.Linear(source, matrices, targets):
                    products = [reference_ops.linear(buffers[source], weights[matrix]) for matrix in matrices]
                    buffers.update(zip(targets, products, strict=True))
                case ops.Refine(source, matrix, target):
                    buffers[target] = reference_ops.linear(buffers[source], weights[matrix])
                case ops.AddBias(bias, target):
                    buffers[target] = buffers[target] + weights[bias]
                case ops.Add(source, target):
                    buffers[target] = buffers[target] + buffers[source]
                case ops.GatedSilu(gate, up, target):
                    buffers[target] = functions.gated_silu(ARRAYS, buffers[gate], buffers[up])
                case ops.Rope(rotation, target):
                    self._rope_tables[rotation].cover(positions.max() + 1)
                    buffers[target] = reference_ops.rope(buffers[target], self._rope_tables[rotation].rows[positions])
                case ops.Attention():
                    buffers[op.target] = self._attention(op, spans, buffers)
                case ops.Select(names):
                    buffers = {name: buffers[name][wanted] for name in names}
                    wanted = wanted[wanted]
                case ops.Tap(source):
                    taps.append(buffers[source][wanted])
                case ops.LogSumExp(source):
                    logits = buffers[source]
        return PassResult(
            logits, *reference_ops.log_sum_exp(logits), logits.argmax(axis=1), np.stack(taps) if hidden else None
        )

    def _attention(self, op: ops.Attention, spans: Sequence[Span], buffers: dict[str, np.ndarray]) -> np.ndarray:
        state = self.plan.program.states[op.state]
        queries = buffers[op.queries].reshape(len(buffers[op.queries]), state.heads, -1, state.head_size)
        entries = np.stack([buffers[op.keys], buffers[op.values]], axis=1).reshape(-1, 2, state.heads, state.head_size)
        entries = reference_ops.round_for_cache(entries, self.plan.kv_dtype)
        outputs: list[np.ndarray] = []
        for span in spans:
            for page in span.pages:
                if (op.state, page) not in self._pages:
                    self._pages[op.state, page] = np.zeros((2, state.heads, PAGE, state.head_size), entries.dtype)
            pages = [self._pages[op.state, page] for page in span.pages]
            if span.copy_from >= 0:
                pages[span.position // PAGE][...] = self._pages[op.state, span.copy_from]
            for position in range(span.position, span.position + len(span.tokens)):
                row = len(outputs)
                pages[position // PAGE][:, :, position % PAGE] = entries[row]
                keys, values = np.concatenate(pages, axis=2, dtype=np.float32)[:, :, : position + 1]
                outputs.append(reference_ops.attend(queries[row], keys, values, op.scale).ravel())
        return np.stack(outputs)

    def exp(self, x: np.ndarray) -> np.ndarray:
        return functions.exp(ARRAYS, x)

    def gumbel(self, ids: np.ndarray, key: int) -> np.ndarray:
        return functions.gumbel(ARRAYS, functions.random_bits(key, ids.astype(np.uint64)))

    def sibling(self, plan: Plan, workers: Any, max_rows: int, pages: int | None = None) -> "ReferenceBackend":
        sibling = ReferenceBackend(plan)
        sibling._weights = self._weights
        if pages is None:
            sibling._pages = self._pages
        return sibling

    def copy_weight(self, name: str, original: str) -> Iterator[None]:
        outputs, inputs = self.plan.program.shapes[name]
        self.write_weight(name, ArrayTensor(reference_ops.embed(self._weights[original], np.arange(outputs), inputs)))
        yield
