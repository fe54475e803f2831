"""Jacobi decoding, as Consistency LLM uses it: each pass's predictions are the next pass's guesses."""

from collections.abc import Sequence

from samebits.drafting.costs import Economy
from samebits.drafting.draft import Draft

_LONGEST_BLOCK = 32


def filler(draft: Draft, count: int) -> list[int]:
    """First guesses for positions that have no prediction yet."""
    return [draft.tokens[-1 - 3 * index % len(draft.tokens)] for index in range(count)]


class Jacobi:
    """The block slides: it starts after the last token that is certain, so no pass is spent on converged ones."""

    def __init__(self, economy: Economy) -> None:
        self._economy = economy

    def propose(self, drafts: Sequence[Draft]) -> None:
        spare = self._economy.fixed_tokens or self._economy.spare_rows(len(drafts), _LONGEST_BLOCK)
        for draft in drafts:
            guesses: list[int] = []
            accepted = 0
            if draft.previous:
                block = draft.previous.root.descendants()
                accepted = min(len(draft.tokens) - len(draft.previous.tokens) - 1, len(block))
                guesses = [node.prediction for node in block[accepted:] if node.prediction is not None]
            size = self._economy.fixed_tokens or max(spare, min(2 * accepted, _LONGEST_BLOCK))
            draft.extend([*guesses, *filler(draft, size)][:size], proposer="jacobi")
