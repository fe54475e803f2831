"""Proposes what followed the same tokens before: in this text, or in what a model has predicted."""

import heapq
import itertools
import sys
from collections.abc import Iterable, Sequence

from samebits.drafting.costs import Economy
from samebits.drafting.draft import Draft, Node
from samebits.drafting.odds import Odds

_MATCH_PRIORS = {1: 0.15, 2: 0.35, 3: 0.5, 4: 0.6, 6: 0.7, 10: 0.8, 16: 0.9}  # by the length of the match
_ORDER_PRIORS = {2: 0.35, 1: 0.15}  # by the number of tokens that a prediction is remembered under
_MOST_VOTES = 3
_MOST_REMEMBERED = 100_000
_LEAST_REACH = 0.08
_MOST_GUESSES = 24

Predictions = dict[tuple[bytes, str], tuple[int, int]]  # the token and its votes, by scope and the tokens before it


def spell(tokens: Iterable[int]) -> str:
    """A character for each token, since nothing in Python searches faster than `str.rfind`."""
    return "".join([chr(token % sys.maxunicode) for token in tokens])


class Lookup:
    def __init__(self, economy: Economy, odds: Odds, across_requests: bool) -> None:
        self._economy, self._odds = economy, odds
        self._shared: Predictions | None = {} if across_requests else None

    def propose(self, drafts: Sequence[Draft]) -> None:
        least = self._economy.least_reach(len(drafts))
        for draft in drafts:
            self.catch_up(draft)
            if self._economy.fixed_tokens:
                node: Node | None = draft.root
                while node:
                    node = max(self._guess(draft, node), key=lambda guess: guess.chance, default=None)
            else:
                self.grow(draft, [draft.root], max(2, _MOST_GUESSES // len(drafts)), least)

    def catch_up(self, draft: Draft) -> None:
        """Comes first in each draft."""
        if previous := draft.previous:
            for node in (previous.root, *previous.root.descendants()):
                if node.prediction is not None:
                    self.remember(previous, node, node.prediction)
        text = draft.notes.get(self, "")
        draft.notes[self] = text + spell(draft.tokens[len(text) :])

    def remember(self, draft: Draft, node: Node, prediction: int) -> None:
        """Keeps the majority's prediction for the last one and two tokens."""
        known, tail = self._predictions(draft), spell([*draft.tokens[-2:], *node.path][-2:])
        if len(known) > _MOST_REMEMBERED:
            for key in list(itertools.islice(known, _MOST_REMEMBERED // 2)):
                del known[key]
        for order in _ORDER_PRIORS:
            key = draft.cache_scope, tail[-order:]
            token, votes = known.get(key, (prediction, 0))
            votes = min(votes + 1, _MOST_VOTES) if token == prediction else votes - 1
            known[key] = (token, votes) if votes else (prediction, 1)

    def grow(self, draft: Draft, tips: Iterable[Node], most: int, least_reach: float = 0.0) -> None:
        """Guesses below the `most` likeliest places, starting from `tips`. A draft of fixed length gets none."""
        if self._economy.fixed_tokens:
            return
        frontier = [(-tip.reach, id(tip), tip) for tip in tips]
        heapq.heapify(frontier)
        while most and frontier and -frontier[0][0] > max(least_reach, _LEAST_REACH):
            reach, _, node = heapq.heappop(frontier)
            most -= not node.children
            for child in list(node.children.values()) or self._guess(draft, node):
                heapq.heappush(frontier, (reach * child.chance, id(child), child))

    def _predictions(self, draft: Draft) -> Predictions:
        return draft.notes.setdefault((self, "predictions"), {}) if self._shared is None else self._shared

    def _guess(self, draft: Draft, node: Node) -> list[Node]:
        path = node.path
        text, known = draft.notes[self] + spell(path), self._predictions(draft)
        length, following = _longest_match(text)
        copied = None
        if length:
            copied = draft.tokens[following] if following < len(draft.tokens) else path[following - len(draft.tokens)]
        order = next((order for order in _ORDER_PRIORS if (draft.cache_scope, text[-order:]) in known), 0)
        recalled, votes = known[draft.cache_scope, text[-order:]] if order else (None, 0)
        if copied is not None and (child := draft.add(copied, node, "lookup")):
            agreement = (recalled == copied, order, votes > 1)
            self._odds.judge(child, ("copied", length, *agreement), _MATCH_PRIORS[length])
        if recalled not in (None, copied) and (child := draft.add(recalled or 0, node, "lookup")):
            self._odds.judge(child, ("recalled", order, votes, min(length, 3)), _ORDER_PRIORS[order] / (1 + length))
        return list(node.children.values())


def _longest_match(text: str) -> tuple[int, int]:
    """The length of a suffix that occurs earlier, and where its latest such occurrence ends."""
    found, end = 0, len(text) - 1
    for length in _MATCH_PRIORS:
        start = text.rfind(text[-length:], 0, end)
        if start < 0:
            break
        found, end = length, start + length
    return found, end
