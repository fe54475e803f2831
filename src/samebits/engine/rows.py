"""Reads log-probs from a pass. Scoring and generating both come here, so they agree."""

import math
from typing import NamedTuple

import numpy as np

from samebits.backends.interface import PassResult
from samebits.errors import NonFiniteError
from samebits.sampling.ranking import largest


class TokenLogprob(NamedTuple):
    token_id: int
    logprob: float


def require_finite(result: PassResult, row: int, position: int) -> None:
    if math.isnan(result.peaks[row]):
        raise NonFiniteError(
            f"the logits after token {position} are not finite: check the weights for NaN or infinity, "
            'and if keys or values exceed float16\'s range, load with kv_dtype="float32"'
        )


def logprobs(result: PassResult, row: int, ids: int | slice | np.ndarray = slice(None)) -> np.ndarray:
    return (result.logits[row, ids] - result.peaks[row]) - result.log_sums[row]


def top_logprobs(result: PassResult, row: int, count: int) -> list[TokenLogprob]:
    """The likeliest first."""
    ids = largest(result.logits[row], count)
    ids = ids[np.argsort(-result.logits[row, ids], kind="stable")]
    return list(map(TokenLogprob, ids.tolist(), logprobs(result, row, ids).tolist()))
