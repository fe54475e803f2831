"""GPTQ (Frantar et al., 2022): rounds one input's weights at a time, and lets the later ones make up for the error."""

from dataclasses import replace

import numpy as np

from samebits.numerics.formats import GROUPED_FORMATS
from samebits.numerics.order import GROUP
from samebits.quantizing.scales import choose_scales
from samebits.tensors import Groups, in_pieces, joined

# Added to each input's second moment, as shares of the usual one. Less fits the calibration text too closely.
_DAMPING, _RIDGE = 0.2, 0.5
_INPUTS_AT_ONCE = 128
_SCALED_AT_ONCE = 1 << 17  # weights, so that the search stays in cache


def _usual(moments: np.ndarray) -> float:
    """An input's second moment, leaving aside the few that are a million times the others."""
    return float(np.minimum(moments.diagonal(), np.quantile(moments.diagonal(), 0.99)).mean())


def _damped(moments: np.ndarray, share: float, rows: int) -> np.ndarray:
    """Changes `moments`. The fewer the rows, the less they say about the inputs."""
    moments[np.diag_indices_from(moments)] += (_usual(moments) or 1.0) * share * (1 + 4 * len(moments) / rows)
    return moments


class Rounder:
    """For matrices whose inputs have these second moments. Without any, it rounds each weight to the nearest."""

    def __init__(self, width: int, moments: np.ndarray | None = None, rows: int = 0) -> None:
        self._order, self._importance = np.arange(width), np.ones(width, np.float32)
        self._feedback = None
        if moments is None or not rows:
            return
        self._order = np.argsort(-moments.diagonal(), kind="stable")  # large inputs first, while others can still help
        backwards = self._order[::-1]
        damped = _damped(moments[np.ix_(backwards, backwards)].astype(np.float64), _DAMPING, rows)
        upper = np.linalg.cholesky(damped)[::-1, ::-1]
        self._importance[self._order] = (upper.diagonal() / upper.diagonal().max()) ** 2
        self._feedback = np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)

    def __call__(self, weights: np.ndarray, format_name: str, group_size: int) -> Groups:
        form, (rows, width) = GROUPED_FORMATS[format_name], weights.shape
        step = max(1, _SCALED_AT_ONCE // width)
        pieces = (weights[first : first + step] for first in range(0, rows, step))
        empty = joined([choose_scales(piece, self._importance, format_name, group_size) for piece in pieces])
        # Each half of a group has one step and one offset. Inputs come first from here on.
        steps = empty.scales[..., None] * (np.ones(2, np.float32) if empty.multipliers is None else empty.multipliers)
        steps = np.ascontiguousarray(steps.reshape(rows, -1).T)
        offsets = np.zeros_like(steps) if empty.offsets is None else np.repeat(empty.offsets.T, 2, axis=0)
        inverses = np.divide(1, steps, out=np.zeros_like(steps), where=steps != 0)
        errors, codes = weights.T[self._order], np.empty((width, rows), np.int8)
        for first in range(0, width, _INPUTS_AT_ONCE):
            stop = min(first + _INPUTS_AT_ONCE, width)
            wanted = errors[first:stop].copy()
            if self._feedback is not None:
                wanted += self._feedback[first:stop, :first] @ errors[:first]
            for turn, value in enumerate(wanted, first):
                if self._feedback is not None:
                    value += self._feedback[turn, first:turn] @ errors[first:turn]
                half = self._order[turn] // (GROUP // 2)
                code = np.rint((value - offsets[half]) * inverses[half]).clip(form.lowest, form.highest)
                codes[self._order[turn]] = code
                errors[turn] -= code * steps[half] + offsets[half]
        return replace(empty, codes=in_pieces(np.ascontiguousarray(codes.T), GROUP))


def corrected(weights: np.ndarray, moments: np.ndarray, shortfall: np.ndarray, rows: int) -> np.ndarray:
    """The nearby weights that best make up for earlier layers' errors: a ridge regression.

    `shortfall` is [outputs, inputs]: the sum over rows of what each output lacks, times each input.
    """
    return weights + np.linalg.solve(_damped(moments.copy(), _RIDGE, rows), shortfall.T).T
