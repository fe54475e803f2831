"""Picks a token from a row of logits. The pick depends only on the logits, the settings, the seed and the tokens."""

import array
import functools
import hashlib
import struct
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

import numpy as np

from samebits.backends.interface import Backend
from samebits.errors import NonFiniteError
from samebits.sampling.grammar import Constraint
from samebits.sampling.ranking import Nucleus, descending, largest
from samebits.sampling.settings import Settings

RIVAL_RANGE = 4.0  # logits behind the pick, beyond which a token is no rival
_CONTENDERS = 4
# Noise lies between -2.9 and 34, so the best token always beats one that is this far behind.
_HOPELESS_SCORE = -37.0
_UNLIKELY_SCORE = -18.0


@functools.cache
def _all_ids(vocabulary: int) -> np.ndarray:
    return np.arange(vocabulary)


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
        return next(self._race(logits, best, (), _HOPELESS_SCORE))[0] if self._temperature else best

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
            ranked, unit = self._race(logits, best, ahead, _UNLIKELY_SCORE), float(self._temperature)
        else:
            ranked, unit = descending(logits.copy(), _all_ids(len(logits))), 1.0
        token, lead = next(ranked)
        rivals = ((rival, float(lead - value) * unit) for rival, value in islice(ranked, _CONTENDERS - 1))
        return [(token, 0.0), *takewhile(lambda rival: rival[1] <= RIVAL_RANGE, rivals)]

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

    def _race(
        self, logits: np.ndarray, best: int, ahead: Sequence[int], least_score: float
    ) -> Iterator[tuple[int, np.float32]]:
        """The tokens that pass the filters, by their falling scores with noise."""
        settings, ids = self._settings, _all_ids(len(logits))
        scores = logits - logits[best]
        scores /= self._temperature
        if settings.top_k:
            ids = largest(scores, settings.top_k)
            scores = scores[ids]
        weights = self._backend.exp(scores) if settings.top_p < 1 or settings.min_p else scores
        running = weights >= np.float32(settings.min_p) if settings.min_p else scores > least_score
        nucleus = Nucleus(weights, settings.top_p) if settings.top_p < 1 else None
        places, runners = _all_ids(len(logits))[: len(ids)], ids
        if settings.min_p or np.count_nonzero(running) < len(ids) // 8:  # or else dropping costs more than it saves
            places = np.flatnonzero(running)
            scores, runners = scores[places], ids[places]
        scores += self._backend.gumbel(runners, self._noise_key(ahead))
        return ((int(ids[place]), score) for place, score in descending(scores, places, nucleus))
