"""The specification of each op's arithmetic, in NumPy. Slow, and meant to be read beside docs/numerics.md."""

from dataclasses import dataclass

import numpy as np

from samebits.backends.interface import FLOAT16_LIMIT
from samebits.numerics import functions
from samebits.numerics.arrays import ARRAYS
from samebits.numerics.order import BLOCK, CHAINS, GROUP, PAGE, halving_sum
from samebits.numerics.quantize import QUANTIZERS, activation_scale, nearest_code

fma = ARRAYS.fma
_OUTPUTS_AT_ONCE = 1 << 14  # keeps temporaries in the processor's cache


@dataclass(frozen=True)
class Quantized:
    codes: np.ndarray  # int8 [outputs, groups, GROUP]
    scales: np.ndarray  # float32 [outputs, groups]


def in_pieces(x: np.ndarray, size: int) -> np.ndarray:
    """Splits the last axis into pieces of this size, filling the last piece with zeros."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % size)])
    return padded.reshape(*x.shape[:-1], padded.shape[-1] // size, size)


def quantize(weights: np.ndarray, mode: str) -> Quantized:
    members = np.moveaxis(in_pieces(weights.astype(np.float32), GROUP), -1, 0).copy()
    codes, scales = QUANTIZERS[mode](ARRAYS, list(members))
    return Quantized(np.stack(codes, axis=-1).astype(np.int8), scales)


def embed(table: np.ndarray | Quantized, tokens: np.ndarray, width: int) -> np.ndarray:
    if isinstance(table, Quantized):
        return (table.codes[tokens] * table.scales[tokens, :, None]).reshape(len(tokens), -1)[:, :width]
    return table[tokens].astype(np.float32)


def chain(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """x @ columns over the last two axes, each output one ascending fma chain from zero."""
    total = np.zeros(1, np.float32)
    for k in range(x.shape[-1]):
        total = fma(x[..., k, None], columns[..., None, k, :], total)
    return total


def linear(x: np.ndarray, weights: np.ndarray | Quantized) -> np.ndarray:
    if isinstance(weights, Quantized):
        return _quantized_linear(x, weights)
    total = np.zeros((len(x), len(weights)), np.float32)
    step = max(64, _OUTPUTS_AT_ONCE // max(1, len(x)))
    for first in range(0, len(weights), step):
        for k in range(0, x.shape[1], BLOCK):
            columns = weights[first : first + step, k : k + BLOCK].T.astype(np.float32, order="C")
            total[:, first : first + step] += chain(x[:, k : k + BLOCK], columns)
    return total


def _quantized_linear(x: np.ndarray, weights: Quantized) -> np.ndarray:
    groups = in_pieces(x, GROUP)
    multipliers, scales = activation_scale(ARRAYS, np.abs(groups).max(axis=-1))
    codes = nearest_code(ARRAYS, groups * multipliers[..., None], -127.0, 127.0).astype(np.int32)
    total = np.zeros((len(x), len(weights.codes)), np.float32)
    for first in range(0, groups.shape[1], BLOCK // GROUP):
        block = np.zeros_like(total)
        for g in range(first, min(first + BLOCK // GROUP, groups.shape[1])):
            dots = np.einsum("rk,nk->rn", codes[:, g], weights.codes[:, g].astype(np.int32))
            block = fma(dots.astype(np.float32), weights.scales[:, g] * scales[:, g, None], block)
        total += block
    return total


def _chained_sum(x: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Each row's sum of x * factors: strided fma chains, then the halving tree."""
    x, factors = in_pieces(x, CHAINS), in_pieces(factors, CHAINS)
    chains = np.zeros((len(x), CHAINS), np.float32)
    for step in range(x.shape[1]):
        chains = fma(x[:, step], factors[:, step], chains)
    return halving_sum(list(chains.T))


def rms_norm(x: np.ndarray, gain: np.ndarray, epsilon: float) -> np.ndarray:
    mean = _chained_sum(x, x) / np.float32(x.shape[1])
    return x * (1.0 / np.sqrt(mean + np.float32(epsilon)))[:, None] * gain


def rope(x: np.ndarray, turns: np.ndarray) -> np.ndarray:
    cosine, sine = turns[:, None, 0], turns[:, None, 1]
    halves = x.reshape(len(x), -1, 2, turns.shape[2])
    a, b = halves[:, :, 0], halves[:, :, 1]
    return np.stack([a * cosine - b * sine, b * cosine + a * sine], axis=2).reshape(x.shape)


def round_for_cache(x: np.ndarray, kv_dtype: str) -> np.ndarray:
    return np.where(np.abs(x) < FLOAT16_LIMIT, x, np.nan).astype(np.float16) if kv_dtype == "float16" else x


def attend(queries: np.ndarray, keys: np.ndarray, values: np.ndarray, scale: float) -> np.ndarray:
    """One row: queries [key heads, group, size] over all that it sees, [key heads, positions, size]."""
    peak = np.full((*queries.shape[:2], 1), -np.inf, np.float32)
    total, output = np.zeros_like(peak), np.zeros_like(queries)
    all_scores = chain(queries, keys.swapaxes(1, 2)) * np.float32(scale)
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
