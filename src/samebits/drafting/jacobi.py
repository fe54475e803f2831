"""Jacobi decoding, as Consistency LLM uses it: each pass's predictions are the next pass's guesses."""

from collections.abc import Iterable, Sequence

from samebits.drafting.costs import Economy
from samebits.drafting.draft import Draft, Node

_LONGEST_BLOCK = 32
_DRAFT_MODEL_BLOCK = 8
_HOPE = 0.7  # that a guess holds. Not learnt: a wrong guess still earns its row, by predicting the next pass's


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


class JacobiGuesses:
    """Lets a draft model decode by Jacobi iteration: each pass checks what the last predicted for its positions."""

    def catch_up(self, draft: Draft) -> None:
        ahead = draft.notes.get(self, {})
        draft.notes[self] = {position: token for position, token in ahead.items() if position >= len(draft.tokens)}

    def remember(self, draft: Draft, node: Node, prediction: int) -> None:
        if node in draft.notes.get((self, "block"), ()):
            draft.notes[self][len(draft.tokens) + node.depth] = prediction

    def grow(self, draft: Draft, tips: Iterable[Node], most: int, least_reach: float = 0.0) -> None:
        """One block, below the likeliest tip."""
        if tip := max(tips, key=lambda tip: tip.reach, default=None):
            tip.children.clear()  # of an earlier iteration
            fillers = enumerate(filler(draft, _DRAFT_MODEL_BLOCK), len(draft.tokens) + tip.depth)
            block = draft.extend([draft.notes[self].get(*each) for each in fillers], tip, "jacobi")
            for node in block:
                node.chance = _HOPE
            draft.notes[self, "block"] = {tip, *block}
