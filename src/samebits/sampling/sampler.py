"""Picks a token from a row of logits. The pick depends only on the logits, the settings, the seed and the tokens."""

import array
import functools
import hashlib
import math
import struct
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from samebits.backends.interface import Backend
from samebits.errors import NonFiniteError
from samebits.sampling.settings import Settings

_MASS_UNIT = np.float32(1 << 40)  # top-p adds integers, whose sum has no order


@functools.cache
def _all_ids(vocabulary: int) -> np.ndarray:
    return np.arange(vocabulary)


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices, ascending, of the `count` largest values. Ties go to the lowest index."""
    if count >= len(values):
        return np.arange(len(values))
    least = np.partition(values, -count)[-count]
    kept = np.flatnonzero(values >= least)
    if len(kept) > count:
        kept = np.delete(kept, np.flatnonzero(values[kept] == least)[count - len(kept) :])
    return kept


def _nucleus(weights: np.ndarray, top_p: float) -> np.ndarray:
    """The indices of the fewest, heaviest weights that hold `top_p` of the mass."""
    masses = (weights * _MASS_UNIT).astype(np.int64)
    total = int(masses.sum())
    needed = math.ceil(Fraction(top_p) * total)
    candidates = np.flatnonzero(masses >= (total - needed) // len(masses))  # all lighter ones together are not needed
    masses = masses[candidates]
    count = int(np.searchsorted(np.cumsum(np.sort(masses)[::-1]), needed)) + 1
    return candidates[largest(masses, count)]


class Sampler:
    def __init__(self, backend: Backend, settings: Settings, seed: int, sample: int, prompt: Sequence[int]) -> None:
        self._backend, self._settings = backend, settings
        self._temperature = np.float32(settings.temperature)
        self._tokens, self._prompt_length = array.array("I", prompt), len(prompt)
        self._history = hashlib.blake2b(struct.pack("<QQ", seed, sample) + self._tokens.tobytes(), digest_size=8)
        self._biased = np.array(list(settings.logit_bias), np.int64)
        self._biases = np.array(list(settings.logit_bias.values()), np.float32)
        self._counts_repeats = bool(settings.presence_penalty or settings.frequency_penalty)
        self._adjusts = bool(settings.logit_bias) or settings.repetition_penalty != 1 or self._counts_repeats
        self.takes_the_best = not self._adjusts and not self._temperature

    def push(self, token: int) -> None:
        self._tokens.append(token)
        self._history.update(struct.pack("<I", token))

    def pick(self, logits: np.ndarray, best: int, ahead: Sequence[int] = ()) -> int:
        """The token that follows those pushed so far and `ahead`. `best` is the index of the largest logit."""
        if self._adjusts:
            logits = self._adjusted(logits, ahead)
            best = int(logits.argmax())
            if not np.isfinite(logits[best]):
                raise NonFiniteError("logit_bias and the penalties left no token with a finite logit")
        if not self._temperature:
            return best
        ids, scores = self._filtered((logits - logits[best]) / self._temperature)
        return int(ids[self._backend.gumbel_argmax(scores, ids, self._noise_key(ahead))])

    def _noise_key(self, ahead: Sequence[int]) -> int:
        history = self._history.copy()
        history.update(array.array("I", ahead).tobytes())
        return int.from_bytes(history.digest(), "little")

    def _adjusted(self, logits: np.ndarray, ahead: Sequence[int]) -> np.ndarray:
        settings, logits = self._settings, logits.copy()
        logits[self._biased] += self._biases
        tokens = np.array(self._tokens + array.array("I", ahead))
        if settings.repetition_penalty != 1:
            seen, penalty = logits[tokens], np.float32(settings.repetition_penalty)
            logits[tokens] = np.where(seen > 0, seen / penalty, seen * penalty)
        if self._counts_repeats:
            ids, counts = np.unique(tokens[self._prompt_length :], return_counts=True)
            frequency, presence = np.float32(settings.frequency_penalty), np.float32(settings.presence_penalty)
            logits[ids] -= counts.astype(np.float32) * frequency + presence
        return logits

    def _filtered(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        settings, ids = self._settings, _all_ids(len(scores))
        if settings.top_k:
            ids = largest(scores, settings.top_k)
            scores = scores[ids]
        if settings.top_p < 1:
            kept = _nucleus(self._backend.exp(scores), settings.top_p)
            ids, scores = ids[kept], scores[kept]
        if settings.min_p:
            kept = np.flatnonzero(self._backend.exp(scores) >= np.float32(settings.min_p))
            ids, scores = ids[kept], scores[kept]
        return ids, scores
