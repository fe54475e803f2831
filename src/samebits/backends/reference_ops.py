"""The specification of each op's arithmetic, in NumPy. Slow, and meant to be read beside docs/numerics.md."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samebits.backends.interface import FLOAT16_LIMIT
from samebits.numerics import functions
from samebits.numerics.arrays import ARRAYS
from samebits.numerics.bfloat16 import BF16, to_operand
from samebits.numerics.order import BLOCK, CHAINS, GROUP, GROUPS_PER_BLOCK, PAGE, halving_sum
from samebits.numerics.quantize import QUANTIZERS, activation_scale, nearest_code
from samebits.tensors import Groups, in_pieces


class Rounded(NamedTuple):
    """Weights whose inputs are rounded as they are."""

    operands: np.ndarray


fma = ARRAYS.fma
Matrix = np.ndarray | Rounded | Groups
Step = tuple[np.ndarray, np.ndarray]  # the new state, and the output
Networks = Sequence[Sequence[Matrix]]  # each expert's gate, up and down
_OUTPUTS_AT_ONCE = 1 << 14  # keeps temporaries in the processor's cache


def in_format(weights: np.ndarray, mode: str) -> Matrix:
    if mode == BF16:
        return Rounded(to_operand(ARRAYS, weights.astype(np.float32)))
    return quantize(weights, mode) if mode in QUANTIZERS else weights.astype(mode)


def quantize(weights: np.ndarray, mode: str, group_size: int = GROUP) -> Groups:
    """A `group_size` of several groups gives them one scale."""
    members = np.moveaxis(in_pieces(weights.astype(np.float32), group_size), -1, 0).copy()
    codes, scales = QUANTIZERS[mode](ARRAYS, list(members))
    groups = -(-weights.shape[1] // GROUP)
    grouped = np.stack(codes, axis=-1).astype(np.int8).reshape(len(weights), -1, GROUP)
    return Groups(mode, grouped[:, :groups], np.repeat(scales, group_size // GROUP, axis=1)[:, :groups])


def embed(table: Matrix, tokens: np.ndarray, width: int) -> np.ndarray:
    table = table.operands if isinstance(table, Rounded) else table
    return table[tokens].values(width) if isinstance(table, Groups) else table[tokens].astype(np.float32)


def chain(x: np.ndarray, columns: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    """x @ columns over the last two axes, each output one ascending fma chain from zero, or from `start`."""
    total = np.zeros(1, np.float32) if start is None else start
    for k in range(x.shape[-1]):
        total = fma(x[..., k, None], columns[..., None, k, :], total)
    return total


def linear(x: np.ndarray, weights: Matrix) -> np.ndarray:
    if isinstance(weights, Rounded):
        return linear(to_operand(ARRAYS, x), weights.operands)
    if isinstance(weights, Groups):
        return _quantized_linear(x, weights)
    total = np.zeros((len(x), len(weights)), np.float32)
    step = max(64, _OUTPUTS_AT_ONCE // max(1, len(x)))
    for first in range(0, len(weights), step):
        for k in range(0, x.shape[1], BLOCK):
            columns = weights[first : first + step, k : k + BLOCK].T.astype(np.float32, order="C")
            total[:, first : first + step] += chain(x[:, k : k + BLOCK], columns)
    return total


def _quantized_linear(x: np.ndarray, weights: Groups) -> np.ndarray:
    groups = in_pieces(x, GROUP)
    multipliers, scales = activation_scale(ARRAYS, np.abs(groups).max(axis=-1))
    codes = nearest_code(ARRAYS, groups * multipliers[..., None], -127.0, 127.0).astype(np.int32)
    sums, weight_codes = codes.sum(axis=-1).astype(np.float32) * scales, weights.multiplied_codes()
    total = np.zeros((len(x), len(weights.codes)), np.float32)
    for first in range(0, groups.shape[1], GROUPS_PER_BLOCK):
        block = np.zeros_like(total)
        for g in range(first, min(first + GROUPS_PER_BLOCK, groups.shape[1])):
            dots = np.einsum("rk,nk->rn", codes[:, g], weight_codes[:, g])
            block = fma(dots.astype(np.float32), weights.scales[:, g] * scales[:, g, None], block)
            if weights.offsets is not None:
                block = fma(weights.offsets[:, g], sums[:, g, None], block)
        total += block
    return total


def _chained_sum(x: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Each row's sum of x * factors: strided fma chains, then the halving tree."""
    x, factors = in_pieces(x, CHAINS), in_pieces(factors, CHAINS)
    chains = np.zeros((len(x), CHAINS), np.float32)
    for step in range(x.shape[1]):
        chains = fma(x[:, step], factors[:, step], chains)
    return halving_sum(list(chains.T))


def rms_norm(x: np.ndarray, gain: np.ndarray, epsilon: float, group: int = 0, offset: float = 0.0) -> np.ndarray:
    pieces = x.reshape(-1, group or x.shape[1])
    mean = _chained_sum(pieces, pieces) / np.float32(pieces.shape[1])
    normed = (pieces * (1.0 / np.sqrt(mean + np.float32(epsilon)))[:, None]).reshape(x.shape)
    return normed * np.resize(gain + np.float32(offset) if offset else gain, x.shape[1])


def center(x: np.ndarray) -> np.ndarray:
    return x - (_chained_sum(x, np.ones_like(x)) / np.float32(x.shape[1]))[:, None]


def rope(x: np.ndarray, turns: np.ndarray, head_size: int = 0) -> np.ndarray:
    cosine, sine, half = turns[:, None, 0], turns[:, None, 1], turns.shape[2]
    a, b, rest = np.split(x.reshape(len(x), -1, head_size or 2 * half), [half, 2 * half], axis=2)
    return np.concatenate([a * cosine - b * sine, b * cosine + a * sine, rest], axis=2).reshape(x.shape)


def route(scores: np.ndarray, chosen: int, normalised: bool) -> np.ndarray:
    """Each expert's weight for each row, or -1 if it is not chosen. A score that is not finite makes them NaN."""
    is_chosen = np.zeros(scores.shape, bool)
    np.put_along_axis(is_chosen, np.argsort(-scores, axis=1, kind="stable")[:, :chosen], True, axis=1)
    weights = functions.exp(ARRAYS, scores - scores.max(axis=1, keepdims=True))
    total = (scores - scores).sum(axis=1)
    for expert in range(scores.shape[1]):
        total = total + np.where(is_chosen[:, expert] | (not normalised), weights[:, expert], 0.0)
    return np.where(is_chosen, weights / total[:, None], -1.0)


def gates_and_ups(x: np.ndarray, weights: np.ndarray, networks: Networks) -> np.ndarray:
    """[choices, 2, columns]: the first expert's rows, then the second's."""
    chosen = [(x[shares != -1], network) for shares, network in zip(weights.T, networks, strict=True)]
    busy = [pair for pair in chosen if len(pair[0])] or chosen[:1]
    return np.concatenate([np.stack([linear(rows, gate), linear(rows, up)], axis=1) for rows, (gate, up, _) in busy])


def mix_experts(inner: np.ndarray, weights: np.ndarray, networks: Networks, width: int) -> np.ndarray:
    total, gated = np.zeros((len(weights), width), np.float32), functions.gated_silu(ARRAYS, inner[:, 0], inner[:, 1])
    for shares, (_, _, down) in zip(weights.T, networks, strict=True):
        if len(rows := np.flatnonzero(shares != -1)):
            own, gated = np.split(gated, [len(rows)])
            total[rows] = fma(shares[rows, None], linear(own, down), total[rows])
    return total


def convolve(history: np.ndarray, x: np.ndarray, kernel: np.ndarray, bias: np.ndarray | None) -> Step:
    """One token. `history` is [taps - 1, channels], oldest first."""
    seen, total = np.concatenate([history, x[None]]), np.zeros_like(x) if bias is None else bias
    for tap, values in enumerate(seen):
        total = fma(kernel[:, 0, tap], values, total)
    return seen[1:], total


def scan(state: np.ndarray, inputs: Sequence[np.ndarray], log_rates: np.ndarray, skip: np.ndarray) -> Step:
    """One token. `state` is [channels, size], and `inputs` are x, the step sizes, B and C."""
    x, step, (channels, size) = inputs[0], inputs[1], state.shape

    def by_channel(values: np.ndarray, width: int) -> np.ndarray:
        return np.repeat(values.reshape(-1, width), channels * width // values.size, axis=0)

    rates = -functions.exp(ARRAYS, by_channel(log_rates, size if log_rates.ndim > 1 else 1))
    decay = functions.exp(ARRAYS, step[:, None] * rates)
    state = functions.advance(ARRAYS, state, decay, (step * x)[:, None], by_channel(inputs[2], size))
    read = chain(state[:, None], by_channel(inputs[3], size)[:, :, None])[:, 0, 0]
    return state, fma(by_channel(skip, 1)[:, 0], x, read)


def round_for_cache(x: np.ndarray, kv_dtype: str) -> np.ndarray:
    return np.where(np.abs(x) < FLOAT16_LIMIT, x, np.nan).astype(np.float16) if kv_dtype == "float16" else x


def attend(queries: np.ndarray, keys: np.ndarray, values: np.ndarray, scale: float, hidden: int = 0) -> np.ndarray:
    """One row: queries [key heads, group, size] over [key heads, positions, size], which start at a block's start.

    The first `hidden` positions are behind the window.
    """
    peak = np.full((*queries.shape[:2], 1), -np.inf, np.float32)
    total, output = np.zeros_like(peak), np.zeros_like(queries)
    all_scores = chain(queries, keys.swapaxes(1, 2)) * np.float32(scale)
    all_scores[..., :hidden] = -np.inf
    values = np.where(np.arange(values.shape[1])[:, None] < hidden, np.float32(0), values)
    for first in range(0, keys.shape[1], PAGE):
        scores = all_scores[..., first : first + PAGE]
        block_peak = scores.max(axis=-1, keepdims=True)
        weights = functions.exp(ARRAYS, scores - block_peak)
        block_total = halving_sum(list(np.moveaxis(in_pieces(weights, PAGE), -1, 0)))
        block_output = chain(weights, values[:, first : first + PAGE])
        new_peak = np.maximum(peak, block_peak)
        old, new = functions.exp(ARRAYS, peak - new_peak), functions.exp(ARRAYS, block_peak - new_peak)
        peak, total, output = new_peak, fma(block_total, new, total * old), fma(block_output, new, output * old)
    return output / total + np.float32(0)


def log_sum_exp(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's peak, and the log of the sum of exp(logit - peak)."""
    peaks = logits.max(axis=1) + np.float32(0)
    terms = functions.exp(ARRAYS, logits - peaks[:, None])
    log_sums = functions.log(ARRAYS, _chained_sum(terms, np.ones_like(terms)))
    return np.where(np.isfinite(logits).all(axis=1), peaks, np.nan), log_sums
