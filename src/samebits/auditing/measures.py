"""How far apart two arrays of logits are. Both are [positions, vocabulary]."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from samebits.auditing.report import Flip


class Gap(NamedTuple):
    errors: np.ndarray  # the largest difference of a log-prob at each position; infinite where a side is not finite
    kl: float
    flip: Flip | None


def _logprobs(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


@np.errstate(all="ignore")
def measure(first: np.ndarray, second: np.ndarray, prompt: int = 0) -> Gap:
    errors, kl, flip = np.zeros(len(first)), 0.0, None
    for position, rows in enumerate(zip(first, second, strict=True)):
        if np.array_equal(*rows) and np.isfinite(rows[0].max()):
            continue
        ours, theirs = map(_logprobs, rows)
        allowed = ~(np.isneginf(ours) & np.isneginf(theirs))  # a model may rule a token out
        change = ours[allowed] - theirs[allowed]
        if not np.isfinite(change).all():
            errors[position] = np.inf
            continue
        errors[position] = max(np.abs(change).max(), np.finfo(np.float64).tiny)  # the logits do differ
        kl = max(kl, float(np.exp(ours[allowed]) @ (np.expm1(-change.clip(-700)) + change)))
        best, rival = int(ours.argmax()), int(theirs.argmax())
        if best != rival and not flip:
            flip = Flip(prompt, position, (best, rival), float(ours[best] - ours[rival]))
    return Gap(errors, kl, flip)


def largest(values: np.ndarray) -> float:
    """Of the finite ones."""
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def spread(logits: np.ndarray) -> float:
    """The usual standard deviation within a position."""
    return float(np.median([row[np.isfinite(row)].std() if np.isfinite(row).any() else 0 for row in logits]))


@np.errstate(all="ignore")
def last_place(logits: np.ndarray) -> float:
    """The rounding of the logits themselves, in the narrowest type that holds them all."""
    for dtype in (ml_dtypes.bfloat16, np.float16, np.float32, np.float64):
        if np.array_equal(logits.astype(dtype).astype(logits.dtype), logits, equal_nan=True):
            break
    likely = logits[logits > -1e4]  # the rest stand for minus infinity
    return float(ml_dtypes.finfo(dtype).eps) * largest(likely) / 2


def is_shifted(first: np.ndarray, second: np.ndarray, errors: np.ndarray) -> bool:
    """Whether most rows that are far apart are much nearer to the other side's previous or next row."""
    wrong = errors > errors.max() / 4
    late = np.append(np.inf, measure(first[:-1], second[1:]).errors)
    early = np.append(measure(first[1:], second[:-1]).errors, np.inf)
    return any(np.mean(shifted[wrong] < errors[wrong] / 4) >= 0.5 for shifted in (late, early))


def listed(values: np.ndarray) -> list[float | None]:
    """For JSON, which has no infinity."""
    return [float(value) if np.isfinite(value) else None for value in values]
