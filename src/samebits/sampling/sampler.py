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
from samebits.sampling.grammar import Constraint
from samebits.sampling.settings import Settings

_MASS_UNIT = np.float32(1 << 40)  # top-p adds integers, whose sum has no order
RIVAL_RANGE = 4.0  # logits behind the pick, beyond which a token is no rival
_CONTENDERS = 4
_NEGLIGIBLE_SCORE = -18.0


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


def _only(allowed: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, int]:
    logits = np.where(allowed, logits, np.float32(-np.inf))
    return logits, int(logits.argmax())


class Sampler:
    def __init__(
        self,
        backend: Backend,
        settings: Settings,
        seed: int,
        sample: int,
        prompt: Sequence[int],
        constraint: Constraint | None = None,
    ) -> None:
        assert (settings.grammar is None) == (constraint is None), "api.generating.make_sampler starts the grammar"
        self._backend, self._settings = backend, settings
        self.seed, self.sample, self.constraint = seed, sample, constraint
        self._temperature = np.float32(settings.temperature)
        self._tokens, self._prompt_length = array.array("I", prompt), len(prompt)
        self._history = hashlib.blake2b(struct.pack("<QQ", seed, sample) + self._tokens.tobytes(), digest_size=8)
        self._biased = np.array(list(settings.logit_bias), np.int64)
        self._biases = np.array(list(settings.logit_bias.values()), np.float32)
        self._counts_repeats = bool(settings.presence_penalty or settings.frequency_penalty)
        self._adjusts = bool(settings.logit_bias) or settings.repetition_penalty != 1 or self._counts_repeats

    def push(self, token: int) -> None:
        self._tokens.append(token)
        self._history.update(struct.pack("<I", token))
        if self.constraint:
            self.constraint.push(token)

    def pick(self, logits: np.ndarray, best: int) -> int:
        """The token that follows those pushed so far. `best` is the index of the largest logit."""
        logits, best = self._adjusted(logits, best, ())
        if self.constraint:
            logits, best = _only(self.constraint.allowed(), logits)
        if not np.isfinite(logits[best]):
            raise NonFiniteError("logit_bias, the penalties and any grammar left no token with a finite logit")
        if not self._temperature:
            return best
        ids, scores = self._filtered((logits - logits[best]) / self._temperature)
        return int(ids[(scores + self._backend.gumbel(ids, self._noise_key(()))).argmax()])

    def contenders(self, logits: np.ndarray, best: int, ahead: Sequence[int]) -> list[tuple[int, float]]:
        """For drafters: the pick if `ahead` were pushed, then its closest rivals, each with the logits that it lacks.

        They get the noise that `pick` will use, so a drafter with the model's logits names the model's token.
        """
        logits, best = self._adjusted(logits, best, ahead)
        if self.constraint:
            if (allowed := self.constraint.allowed_after(ahead)) is None:
                return []
            logits, best = _only(allowed, logits)
        if not np.isfinite(logits[best]):
            return []
        if self._temperature:
            ids, scores = self._filtered((logits - logits[best]) / self._temperature)
            likely = np.flatnonzero(scores > _NEGLIGIBLE_SCORE)
            ids = ids[likely]
            logits = (scores[likely] + self._backend.gumbel(ids, self._noise_key(ahead))) * self._temperature
            best = int(logits.argmax())
        else:
            ids = _all_ids(len(logits))
        close = np.flatnonzero(logits >= logits[best] - RIVAL_RANGE)
        close = close[largest(logits[close], _CONTENDERS)]
        close = close[np.argsort(-logits[close], kind="stable")]
        return list(zip(ids[close].tolist(), (logits[best] - logits[close]).tolist(), strict=True))

    def _noise_key(self, ahead: Sequence[int]) -> int:
        history = self._history.copy()
        history.update(array.array("I", ahead).tobytes())
        return int.from_bytes(history.digest(), "little")

    def _adjusted(self, logits: np.ndarray, best: int, ahead: Sequence[int]) -> tuple[np.ndarray, int]:
        if not self._adjusts:
            return logits, best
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
        return logits, int(logits.argmax())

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
