"""Lookahead decoding: Jacobi iterations run ahead of the reply, and the n-grams that they trace are proposed later."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from samebits.drafting.costs import Economy
from samebits.drafting.draft import Draft, Node
from samebits.drafting.jacobi import filler

_LEVELS = 2  # iterations kept for each position, so an n-gram is a first token and this many more
_MOST_ROWS = 32


@dataclass
class _Window:
    columns: list[list[int]] = field(default_factory=list)  # the tokens of each position, oldest iteration first
    ends: list[Node] = field(default_factory=list)  # the last node of each column in the latest draft
    grams: dict[int, list[list[int]]] = field(default_factory=dict)  # by first token, newest first


class Lookahead:
    """The oldest level is a chain, and each column hangs from its place in it."""

    def __init__(self, economy: Economy) -> None:
        self._economy = economy

    def propose(self, drafts: Sequence[Draft]) -> None:
        rows = self._economy.fixed_tokens or self._economy.spare_rows(len(drafts), _MOST_ROWS)
        if not rows:
            return
        width = max(1, rows // (2 * _LEVELS))  # half of the rows look ahead, and half verify
        for draft in drafts:
            window = draft.notes.setdefault(self, _Window())
            self._advance(window, width)
            for gram in window.grams.get(draft.root.token, []):
                draft.extend(gram, proposer="lookahead")
            fresh = filler(draft, width + _LEVELS)
            window.columns = [*window.columns, *(fresh[at : at + _LEVELS] for at in range(width))][:width]
            spine = draft.extend([column[0] for column in window.columns], proposer="lookahead")
            window.ends = [
                [head, *draft.extend(column[1:], head, "lookahead")][-1]
                for head, column in zip(spine, window.columns, strict=False)
            ]

    @staticmethod
    def _advance(window: _Window, kept: int) -> None:
        for column, end in zip(window.columns, window.ends, strict=False):
            if end.prediction is not None:
                first, gram = column[0], [*column[1:], end.prediction]
                window.grams[first] = [gram, *(other for other in window.grams.get(first, []) if other != gram)][:kept]
                column[:] = gram
