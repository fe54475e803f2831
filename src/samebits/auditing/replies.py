"""Judges pairs of replies. They are compared up to their first different token, since after it the inputs differ."""

import math
from collections.abc import Sequence

import numpy as np

from samebits.auditing import causes
from samebits.auditing.client import Reply, Step
from samebits.auditing.measures import largest, listed
from samebits.auditing.report import FAULT, IDENTICAL, MOST_NOISES, ROUNDING, Check, Flip
from samebits.errors import SamebitsError

Pair = tuple[Reply, Reply]
_SENSITIVITY = 20  # generously: a sample's chance of changing, over the change of its log-probs
_TOO_UNLIKELY = 1e-3


def errors_of(first: Sequence[Step], second: Sequence[Step]) -> np.ndarray:
    """The largest difference of a log-prob at each position; infinite where a side has no number."""
    errors = []
    for ours, theirs in zip(first, second, strict=False):
        shared = [(ours.logprobs[token], theirs.logprobs[token]) for token in ours.logprobs.keys() & theirs.logprobs]
        # With no token in common, each side's best is at most the other's least.
        least = max(
            max(ours.logprobs.values()) - min(theirs.logprobs.values()),
            max(theirs.logprobs.values()) - min(ours.logprobs.values()),
        )
        is_finite = all(math.isfinite(step.logprobs[step.token]) for step in (ours, theirs))
        error = max((abs(one - other) for one, other in shared if one != other), default=0.0) if shared else least
        errors.append(error if is_finite and not math.isnan(error) else math.inf)
        if ours.token != theirs.token:
            break
    return np.array(errors)


def judge(name: str, pairs: Sequence[Pair], noise: float, cause: str, sampled: bool = False) -> Check:
    if not all(reply.steps for pair in pairs for reply in pair):
        if all(first.text == second.text for first, second in pairs):
            return Check(name, IDENTICAL)
        raise SamebitsError(f"replies differ ({name}), and the server gives no log-probs to tell rounding from a fault")
    errors = [errors_of(first.steps, second.steps) for first, second in pairs]
    flips = [flip for index, pair in enumerate(pairs) if (flip := _flip(index, pair, len(errors[index]) - 1))]
    prompt, limit = max(range(len(pairs)), key=lambda index: errors[index].max()), MOST_NOISES * noise
    worst, flipped = errors[prompt], {flip.prompt for flip in flips}
    if sampled:
        unexplained = (
            flips if math.prod(min(1, _SENSITIVITY * errors[each].sum()) for each in flipped) < _TOO_UNLIKELY else []
        )
    else:  # to swap two tokens, their log-probs must move
        unexplained = [
            flip for flip in flips if (flip.margin or 0) > 2 * limit or (flip.margin and not errors[flip.prompt][-1])
        ]
    garbled = [
        index for index, (first, second) in enumerate(pairs) if index not in flipped and first.text != second.text
    ]
    found: str | None = None
    position: int | None = int((worst > 0).argmax())
    if worst.max() > limit:
        position = int((worst > limit).argmax())
        found = (
            causes.NON_FINITE
            if np.isinf(worst).any()
            else causes.SHIFTED
            if _is_shifted(pairs[prompt], limit)
            else cause
        )
    elif unexplained:
        prompt, position = unexplained[0].prompt, unexplained[0].position
        found = causes.SEED_IGNORED if sampled else causes.OTHER_PICK
    elif garbled:
        prompt, position, found = garbled[0], None, causes.OTHER_TEXT
    elif not worst.any() and not flips:
        return Check(name, IDENTICAL, largest_difference=0.0, kl=0.0)
    steps = (
        each
        for pair, own in zip(pairs, errors, strict=True)
        for each in zip(pair[0].steps, pair[1].steps, own, strict=False)
    )
    return Check(
        name,
        FAULT if found else ROUNDING,
        largest_difference=largest(np.concatenate(errors)),
        kl=max((_kl(ours, theirs) for ours, theirs, error in steps if math.isfinite(error)), default=None),
        first_flip=next(iter(flips), None),
        prompt=prompt,
        position=position,
        cause=found,
        divergence={"log-probs": listed(errors[prompt])},
    )


def _flip(prompt: int, pair: Pair, position: int) -> Flip | None:
    ours, theirs = (reply.steps[position] for reply in pair)
    if ours.token == theirs.token:
        return None
    margin = ours.logprobs[ours.token] - ours.logprobs.get(theirs.token, math.nan)
    texts = ours.token.decode(errors="backslashreplace"), theirs.token.decode(errors="backslashreplace")
    return Flip(prompt, position, texts, margin if math.isfinite(margin) else None)


def _is_shifted(pair: Pair, limit: float) -> bool:
    first, second = (np.array([step.logprobs[step.token] for step in reply.steps]) for reply in pair)
    count = min(len(first), len(second)) - 1
    apart = (
        [np.abs(first[ours:][:count] - second[theirs:][:count]).mean() for ours, theirs in ((0, 0), (0, 1), (1, 0))]
        if count > 3
        else []
    )
    return bool(apart and min(apart[1:]) < min(apart[0] / 4, limit))


def _kl(ours: Step, theirs: Step) -> float:
    """Over the tokens that both list, and the rest as one. That is at most the true KL."""
    shared = sorted(ours.logprobs.keys() & theirs.logprobs)
    known = (np.exp([min(step.logprobs[token], 0) for token in shared]) for step in (ours, theirs))
    first, second = (np.append(each, 1 - each.sum()).clip(1e-9) for each in known)
    return float(np.sum(first * np.log(first / second) - first + second))
