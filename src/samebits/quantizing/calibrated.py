"""Quantises a model product by product, following the original and the quantised model on the same text.

Each product first makes up for the errors before it, and is then rounded by GPTQ.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from samebits.backends import reference_ops
from samebits.backends.cpu.workers import Workers
from samebits.errors import NonFiniteError
from samebits.program import Program, ops
from samebits.quantizing.gptq import Rounder, corrected
from samebits.quantizing.stream import Stream
from samebits.tensors import CodedTensor, Groups, Tensor, joined, read_whole

_ROWS_AT_ONCE = 4096


def calibrated_matrices(
    program: Program,
    tensors: Mapping[str, Tensor],
    formats: Mapping[str, str],
    group_size: int,
    texts: Sequence[Sequence[int]],
    workers: Workers,
) -> Iterator[tuple[str, Groups]]:
    original, quantised = Stream(program, texts, workers), Stream(program, texts, workers)
    waiting = dict(formats)
    latest: dict[str, Tensor] = {}  # quantised, and not yet run

    def rounded(name: str, rounder: Rounder, weights: np.ndarray | None = None) -> tuple[str, Groups]:
        if weights is not None:
            return name, rounder(weights, waiting.pop(name), group_size)
        tensor, format_name = tensors[name], waiting.pop(name)
        starts = range(0, tensor.shape[0], _ROWS_AT_ONCE)
        pieces = (tensor.read(first, first + _ROWS_AT_ONCE).astype(np.float32) for first in starts)
        return name, joined([rounder(piece, format_name, group_size) for piece in pieces])

    def drift(name: str, rows: slice) -> np.ndarray:
        return original.buffers[name][rows] - quantised.buffers[name][rows]

    def linear(op: ops.Linear, following: ops.Op) -> Iterator[tuple[str, Groups]]:
        x = quantised.buffers[op.source]
        moments = _moments(x)
        rounder = Rounder(x.shape[1], moments, len(x))
        if op.matrices[0] in program.vocabulary_matrices:  # it may be the embedding too, so it keeps its values
            yield rounded(op.matrices[0], rounder)
            return
        weights = np.concatenate([read_whole(tensors[name]).astype(np.float32) for name in op.matrices])
        shortfall = np.zeros_like(weights)
        for rows in (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(x), _ROWS_AT_ONCE)):
            if isinstance(following, ops.Add) and op.targets == (following.source,):  # whose errors count too
                shortfall += (drift(op.source, rows) @ weights.T + drift(following.target, rows)).T @ x[rows]
            else:
                shortfall += weights @ (drift(op.source, rows).T @ x[rows])
        cuts = np.cumsum([program.shapes[name][0] for name in op.matrices])[:-1]
        matrices = np.split(corrected(weights, moments, shortfall, len(x)), cuts)
        for name, matrix in zip(op.matrices, matrices, strict=True):
            yield rounded(name, rounder, matrix)

    def experts(op: ops.Experts) -> Iterator[tuple[str, Groups]]:
        routes = reference_ops.route(quantised.buffers[op.scores], op.chosen, op.normalised)
        networks = zip(op.gates_and_ups[::2], op.gates_and_ups[1::2], op.downs, strict=True)
        for route, (gate, up, down) in zip(routes.T, networks, strict=True):
            x, shares = quantised.buffers[op.source][route > 0], route[route > 0, None]
            rounder = Rounder(x.shape[1], _moments(x * shares), len(x))
            pair = [rounded(name, rounder) for name in (gate, up)]
            yield from pair
            gates, ups = (x @ groups.values(x.shape[1]).T for _, groups in pair)
            gated = gates / (1 + np.exp(-gates)) * ups
            yield rounded(down, Rounder(gated.shape[1], _moments(gated * shares), len(x)))

    for index, op in enumerate(original.ops):
        if isinstance(op, ops.Experts) or (isinstance(op, ops.Linear) and op.matrices[0] in waiting):
            original.advance(index, tensors)
            quantised.advance(index, {**tensors, **latest})
            latest.clear()
            for name, groups in experts(op) if isinstance(op, ops.Experts) else linear(op, original.ops[index + 1]):
                latest[name] = CodedTensor.holding(groups, program.shapes[name][1])
                yield name, groups
    for name in list(waiting):  # an embedding that is no head
        yield rounded(name, Rounder(program.shapes[name][1]))


def _moments(x: np.ndarray) -> np.ndarray:
    if not np.isfinite(moments := x.T @ x).all():
        raise NonFiniteError("the model computed a value that is not finite on the calibration text")
    return moments
