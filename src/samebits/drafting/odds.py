"""Learns how often each kind of proposal turns out right."""

from collections.abc import Hashable

from samebits.drafting.draft import Node

_PRIOR_WEIGHT = 4.0  # in observations
_MEMORY = 100.0  # observations of one kind that still count


class Odds:
    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[float, float]] = {}  # chance and weight

    def judge(self, node: Node, evidence: Hashable, prior: float) -> None:
        node.evidence = evidence
        node.chance = self._known.setdefault(evidence, (prior, _PRIOR_WEIGHT))[0]

    def learn(self, parent: Node, token: int) -> None:
        """`token` followed `parent`. Children that were never verified count too, so low odds can recover."""
        for child in parent.children.values():
            if child.evidence is not None:
                chance, weight = self._known[child.evidence]
                weight = min(weight + 1, _MEMORY)
                self._known[child.evidence] = chance + ((child.token == token) - chance) / weight, weight
