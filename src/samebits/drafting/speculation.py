"""Asks the drafter, keeps the proposals that are worth their rows, and learns from the verdicts."""

import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from samebits.drafting.costs import Economy, best_count
from samebits.drafting.draft import Draft, Drafter, Node
from samebits.drafting.low_bit_copy import CopyDrafter
from samebits.drafting.odds import Odds

MOST_ROWS = 256  # of proposals in one pass
DEEPEST = 64
_LONGEST_REST = 7


@dataclass(frozen=True)
class Proposal:
    """The nodes of a draft that get a row, depth first."""

    draft: Draft
    nodes: list[Node]

    @property
    def tokens(self) -> list[int]:
        return [node.token for node in self.nodes]

    @property
    def parents(self) -> list[int]:
        rows: dict[Node | None, int] = {node: row for row, node in enumerate(self.nodes)}
        return [rows.get(node.parent, -1) for node in self.nodes]


class Speculation:
    def __init__(self, drafter: Drafter, economy: Economy, odds: Odds) -> None:
        self._drafter, self.economy, self._odds = drafter, economy, odds
        self._copy = drafter if isinstance(drafter, CopyDrafter) else None
        self.seconds = 0.0  # that the last proposals took
        self._empty_rounds = self._rest = 0

    def rests(self, batch: int) -> bool:
        """Where asking the drafter has long been in vain, a batch skips some rounds: asking takes time too."""
        self._rest -= 1
        return batch > 1 and self._rest >= 0

    def propose(self, drafts: Mapping[Hashable, Draft], batch: int, most_rows: int) -> dict[Hashable, Proposal]:
        """`batch` rows will be in the pass in any case."""
        economy = self.economy
        if self._copy:
            self._copy.prepare()
        started = time.perf_counter()
        if economy.fixed_tokens or economy.verify.has_timed(batch):  # or else this pass shows what a plain one costs
            self._drafter.propose(list(drafts.values()))
        trees = {key: draft.root.descendants() for key, draft in drafts.items()}
        # A node is never likelier than its parent and the sort is stable, so any number of the first form trees.
        ranked = sorted((node for nodes in trees.values() for node in nodes if node.reach), key=lambda n: -n.reach)
        del ranked[min(most_rows, MOST_ROWS) :]
        if not economy.fixed_tokens:
            worth = economy.token_seconds(batch)
            del ranked[best_count([node.reach * worth for node in ranked], economy.verify, batch)[0] :]
        kept = set(ranked)
        self._empty_rounds = 0 if kept else self._empty_rounds + 1
        self._rest = min(self._empty_rounds // 3, _LONGEST_REST)
        self.seconds = time.perf_counter() - started
        return {key: Proposal(drafts[key], [node for node in nodes if node in kept]) for key, nodes in trees.items()}

    def learn(self, draft: Draft, new_tokens: list[int]) -> None:
        node: Node | None = draft.root
        for token in new_tokens:
            if node:
                self._odds.learn(node, token)
                node = node.children.get(token)

    def use_idle_time(self) -> bool:
        return self._copy is not None and self._copy.use_idle_time()
