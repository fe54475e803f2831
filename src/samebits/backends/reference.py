"""The reference backend: runs a Program op by op with `reference_ops`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from samebits.backends import reference_ops
from samebits.backends.interface import Gatherer, PassResult, Plan, Span
from samebits.backends.reference_state import ReferenceState
from samebits.backends.rope_table import RopeTable
from samebits.numerics import functions
from samebits.numerics.arrays import ARRAYS
from samebits.program import ops
from samebits.tensors import ArrayTensor, CodedTensor, Tensor, read_whole


class ReferenceBackend:
    name = "reference"

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        program = plan.program
        self._weights: dict[str, Any] = {}
        self._state = ReferenceState(plan)
        rotations = {op.rotation for op in program.ops if isinstance(op, ops.Rope)}
        self._rope_tables = {rotation: RopeTable(rotation, program.context) for rotation in rotations}

    def write_weight(self, name: str, tensor: Tensor) -> None:
        if isinstance(tensor, CodedTensor):
            self._weights[name] = tensor.read_groups(0, tensor.shape[0])
            return
        values, mode = read_whole(tensor), self.plan.formats.get(name, "float32")
        self._weights[name] = reference_ops.in_format(values, mode)

    def run(self, spans: Sequence[Span], hidden: bool = False, gather: Gatherer | None = None) -> PassResult:
        program, weights = self.plan.program, self._weights
        tokens = np.array([token for span in spans for token in span.tokens])
        positions = np.array([span.position + i for span in spans for i in range(len(span.tokens))])
        wanted = np.array([len(span.tokens) - i <= span.wanted for span in spans for i in range(len(span.tokens))])
        buffers: dict[str, np.ndarray] = {}
        taps, logits = [], np.zeros((0, 1), np.float32)

        def gathered(op: ops.Gather, own: np.ndarray | None, *shape: int) -> np.ndarray:
            whole = np.zeros(shape, np.float32)
            assert gather
            gather(op, whole if own is None else own, whole)
            return whole

        for op in program.ops:
            match op:
                case ops.Embed(table, target, by_position):
                    ids = positions if by_position else tokens
                    buffers[target] = reference_ops.embed(weights[table], ids, program.widths[target])
                case ops.RmsNorm(source, gain, epsilon, target, group, offset):
                    buffers[target] = reference_ops.rms_norm(buffers[source], weights[gain], epsilon, group, offset)
                case ops.Center(source, target):
                    buffers[target] = reference_ops.center(buffers[source])
                case ops.Scale(factor, target):
                    buffers[target] = buffers[target] * np.float32(factor)
                case ops.Split(source, targets):
                    cuts = np.cumsum([program.widths[target] for target in targets])[:-1]
                    buffers.update(zip(targets, np.split(buffers[source], cuts, axis=1), strict=True))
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
                case ops.Gelu(source, up, target):
                    activated = functions.gelu(ARRAYS, buffers[source])
                    buffers[target] = activated * buffers[up] if up else activated
                case ops.Experts(source, scores, chosen, normalised, wide, downs, target):
                    shares = reference_ops.route(buffers[scores], chosen, normalised)
                    threes = zip(wide[::2], wide[1::2], downs, strict=True)
                    networks = [[weights[name] for name in three] for three in threes]
                    inner = reference_ops.gates_and_ups(buffers[source], shares, networks)
                    if op.gather:
                        inner = gathered(op.gather, inner, len(inner), 2, program.shapes[downs[0]][1])
                    buffers[target] = reference_ops.mix_experts(inner, shares, networks, program.widths[target])
                case ops.Gather(source, target):
                    buffers[target] = gathered(op, buffers.get(source), len(wanted), program.widths[target])
                case ops.Rope(rotation, target, head_size):
                    self._rope_tables[rotation].cover(positions.max() + 1)
                    turns = self._rope_tables[rotation].rows[positions]
                    buffers[target] = reference_ops.rope(buffers[target], turns, head_size)
                case ops.Attention():
                    buffers[op.target] = self._state.attention(op, spans, buffers)
                case ops.Convolve():
                    buffers[op.target] = self._convolve(op, spans, buffers[op.source])
                case ops.StepSize(source, least, most, target):
                    steps = functions.step_size(ARRAYS, buffers[source], np.float32(least), np.float32(most))
                    buffers[target] = np.repeat(steps, program.widths[target] // program.widths[source], axis=1)
                case ops.Scan():
                    step = partial(reference_ops.scan, log_rates=weights[op.log_rates], skip=weights[op.skip])
                    inputs = [buffers[name] for name in (op.source, op.steps, op.b, op.c)]
                    buffers[op.target] = self._state.recur(op.state, spans, inputs, step)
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

    def _convolve(self, op: ops.Convolve, spans: Sequence[Span], x: np.ndarray) -> np.ndarray:
        kernel, bias = self._weights[op.kernel], self._weights[op.bias] if op.bias else None
        mixed = self._state.recur(
            op.state, spans, [x], lambda history, given: reference_ops.convolve(history, given[0], kernel, bias)
        )
        return functions.gated_silu(ARRAYS, mixed, 1.0) if op.silu else mixed

    def exp(self, x: np.ndarray) -> np.ndarray:
        return functions.exp(ARRAYS, x)

    def gumbel(self, ids: np.ndarray, key: int) -> np.ndarray:
        return functions.gumbel(ARRAYS, functions.random_bits(key, ids.astype(np.uint64)))

    def low_rank(self, tall: np.ndarray, wide: np.ndarray) -> np.ndarray:
        return reference_ops.chain(tall, wide)

    def sibling(self, plan: Plan, workers: Any, max_rows: int, pages: int | None = None) -> "ReferenceBackend":
        sibling = ReferenceBackend(plan)
        sibling._weights = self._weights
        if pages is None:
            sibling._state = self._state
        return sibling

    def copy_weight(self, name: str, original: str) -> Iterator[None]:
        outputs, inputs = self.plan.program.shapes[name]
        self.write_weight(name, ArrayTensor(reference_ops.embed(self._weights[original], np.arange(outputs), inputs)))
        yield
