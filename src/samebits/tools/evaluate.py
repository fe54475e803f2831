"""Perplexity on a text, and how far a model's predictions are from a base model's."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from samebits.api.model import Model
from samebits.backends.interface import PassResult
from samebits.engine.jobs import ReadJob
from samebits.errors import InputError
from samebits.text import Tokenizer

logger = logging.getLogger("samebits")
WINDOW = 512
_LOGITS_AT_ONCE = 1 << 25


@dataclass(frozen=True)
class Quality:
    tokens: int  # that were scored
    perplexity: float
    base_perplexity: float | None = None
    mean_kl: float | None = None  # from the base's distribution, in nats
    p99_kl: float | None = None
    top1_agreement: float | None = None


def windows_of(model: Model, text: str, window: int) -> list[list[int]]:
    """Consecutive pieces of the text, each after BOS if the tokenizer adds one."""
    start, ids = model.encode(""), model.encode(text, bos=False)
    room = window - len(start)
    return [model.runtime.ids("the text", start + ids[first : first + room]) for first in range(0, len(ids), room)]


def require_comparable(name: str, tokenizer: Tokenizer, base_name: str, base: Tokenizer) -> None:
    for token in range(min(tokenizer.size, base.size)):
        if (ours := tokenizer.spelling[token]) != (theirs := base.spelling[token]) and ours and theirs:
            raise InputError(f"{name} and {base_name} cannot be compared: token {token} differs between them")


def evaluate(
    models: Sequence[Model], windows: Sequence[list[int]], base: Model | None = None, skip: int = 1
) -> list[Quality]:
    """Scores each window's tokens from number `skip` on, which counts from 0."""
    everyone = [*models, base] if base else list(models)
    shared = min(model.vocabulary_size for model in everyone)  # any more are padding
    total, step = sum(max(0, len(ids) - skip) for ids in windows), max(1, _LOGITS_AT_ONCE // shared)
    if not total:
        raise InputError(f"the text is too short: no window has more than {skip} token{'s' * (skip > 1)}")
    losses, divergences = np.zeros((len(everyone), total)), np.zeros((len(models), total))
    agreements, done = np.zeros(len(models)), 0
    for ids in windows:
        for first in range(skip, len(ids), step):
            logger.info("Scored %s of %s tokens", f"{done:,}", f"{total:,}")
            stop = min(first + step, len(ids))
            here, picks = slice(done, done + stop - first), (np.arange(stop - first), ids[first:stop])
            if base:
                expected = _logprobs(base, ids, first, stop, shared)
                losses[-1, here], chances = -expected[picks], np.exp(expected)
            for index, model in enumerate(models):
                found = _logprobs(model, ids, first, stop, shared)
                losses[index, here] = -found[picks]
                if base:
                    agreements[index] += np.sum(found.argmax(axis=1) == expected.argmax(axis=1))
                    divergences[index, here] = np.einsum("rv,rv->r", chances, expected - found, dtype=np.float64)
            done = here.stop
    perplexities = [math.exp(min(loss, 700)) for loss in losses.mean(axis=1)]
    if not base:
        return [Quality(total, perplexity) for perplexity in perplexities]
    return [
        Quality(
            total, perplexity, perplexities[-1], float(kl.mean()), float(np.quantile(kl, 0.99)), float(same / total)
        )
        for perplexity, kl, same in zip(perplexities, divergences.clip(0), agreements, strict=False)
    ]


def _logprobs(model: Model, ids: list[int], first: int, stop: int, vocabulary: int) -> np.ndarray:
    """What the model predicts for tokens `first` to `stop`. The prefix cache has any earlier piece of the window."""
    found = np.empty((stop - first, vocabulary), np.float32)

    def read(result: PassResult, row: int, position: int) -> None:
        found[position + 1 - first] = (result.logits[row, :vocabulary] - result.peaks[row]) - result.log_sums[row]

    model.runtime.engine.run_one(ReadJob(ids[: stop - 1], first - 1, read, always_reuses=True))
    return found
