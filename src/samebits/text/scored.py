"""Lines up the tokens of a scored text with its characters."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from samebits.errors import InputError
from samebits.text.scheme import Scheme, Span


@dataclass(frozen=True)
class ScoredText:
    context_ids: list[int]  # conditioning only; includes BOS if one was added
    token_ids: list[int]
    pieces: list[str]  # one per token; they join to exactly the text
    offsets: list[Span]  # each piece's characters in the text


def split_scored(scheme: Scheme, text: str, context: str) -> ScoredText:
    """The split that `Tokenizer.split_scored` describes, before any BOS is added."""
    context_ids, _ = scheme.encode(context)
    ids, offsets = scheme.encode(context + text)
    count = len(context_ids)
    if ids[:count] == context_ids and len(ids) > count:
        token_ids, spans = ids[count:], [(start - len(context), end - len(context)) for start, end in offsets[count:]]
    else:
        token_ids, spans = scheme.encode(text, continues=True)
    if not token_ids:
        reason = "the tokenizer has no tokens for the text" if text else "the text is empty"
        raise InputError(f"nothing to score: {reason}")
    pieces = _cut(text, spans)
    return ScoredText(context_ids, token_ids, pieces, offsets_of(pieces))


def offsets_of(pieces: Sequence[str]) -> list[Span]:
    return list(pairwise(accumulate(map(len, pieces), initial=0)))


def _cut(text: str, spans: list[Span]) -> list[str]:
    """Tokens that share a character have overlapping spans; the last of them gets it."""
    ends = (min(end, next_start) for (_, end), (next_start, _) in pairwise(spans))
    cuts = [*accumulate(ends, max, initial=0), len(text)]
    return [text[start:end] for start, end in pairwise(cuts)]
