"""Sums token log-probs into word log-probs."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Word:
    text: str  # the joined pieces from start to end, without the whitespace around it
    start: int
    end: int
    logprob: float | None
    tokens: int


@dataclass
class _Group:
    first_word: int
    last_word: int
    logprobs: list[float | None]


def group_words(pieces: Sequence[str], logprobs: Sequence[float | None]) -> list[Word]:
    """Groups tokens into whitespace-separated words. Every token counts in exactly one.

    Whitespace counts towards the next word, or the last one at the end of the text. Words that share a token
    cannot be told apart, so they make one Word. So does a text that is all whitespace.
    """
    text = "".join(pieces)
    spans = [word.span() for word in re.finditer(r"\S+", text)] or [(0, len(text))]
    starts, ends = zip(*spans, strict=True)
    groups: list[_Group] = []
    position = 0
    for piece, logprob in zip(pieces, logprobs, strict=True):
        first_word = min(bisect_right(ends, position), len(spans) - 1)
        position += len(piece)
        last_word = max(first_word, bisect_left(starts, position) - 1)
        if not groups or first_word > groups[-1].last_word:
            groups.append(_Group(first_word, last_word, []))
        groups[-1].last_word = last_word
        groups[-1].logprobs.append(logprob)
    return [_word(text, starts[group.first_word], ends[group.last_word], group.logprobs) for group in groups]


def _word(text: str, start: int, end: int, logprobs: list[float | None]) -> Word:
    known = [logprob for logprob in logprobs if logprob is not None]
    total = math.fsum(known) if len(known) == len(logprobs) else None
    return Word(text[start:end], start, end, total, len(logprobs))
