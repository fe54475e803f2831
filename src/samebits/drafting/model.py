"""Drafts with a cheaper model. Each of its passes extends the likeliest places of the tree, and checks guesses
below them, from lookup or Jacobi iteration, so one pass often yields several tokens."""

import bisect
import math
import time
from collections.abc import Sequence

import numpy as np

from samebits.backends.interface import Backend, PassResult
from samebits.drafting.costs import Economy, PassCost, best_count
from samebits.drafting.draft import Draft, Node
from samebits.drafting.jacobi import JacobiGuesses
from samebits.drafting.lookup import Lookup
from samebits.drafting.memory import Memory
from samebits.drafting.odds import Odds
from samebits.drafting.tree_rows import TreeRows
from samebits.sampling.sampler import RIVAL_RANGE

MAX_ROWS = 256
_GUESSES_PER_PASS = 4
_LEAST_REACH = 0.03
_MARGINS = (0.1, 0.25, 0.5, 0.8, 1.2, 1.7, 2.5, RIVAL_RANGE)  # in logits
_HOPEFUL_HIT_RATE = 0.85


class ModelDrafter:
    def __init__(
        self,
        backend: Backend,
        memory: Memory,
        guesser: Lookup | JacobiGuesses,
        economy: Economy,
        odds: Odds,
        name: str,
        keeps_guesses: bool,
    ) -> None:
        """With `keeps_guesses`, guesses are proposed even where the model has not checked them."""
        self._backend, self._memory, self._guesser, self._economy, self._odds = backend, memory, guesser, economy, odds
        self._name, self._keeps_guesses = name, keeps_guesses
        self._cost = PassCost()
        self._hit_rate = _HOPEFUL_HIT_RATE  # of the model's first choices
        self._most_rows = min(MAX_ROWS // 2, backend.plan.max_wanted)

    def propose(self, drafts: Sequence[Draft]) -> None:
        store, program = self._memory.store, self._backend.plan.program
        for draft in drafts:
            self._guesser.catch_up(draft)
        self._cost.age()
        self._hit_rate += (_HOPEFUL_HIT_RATE - self._hit_rate) / 200  # so that a drafter that was dropped is retried
        states = self._memory.open(drafts)
        pairs = zip(drafts, states, strict=True)
        trees = [TreeRows(draft, self._memory, state, program.vocabulary) for draft, state in pairs]
        fitting = [tree for tree in trees if len(tree.draft.tokens) < min(program.context, store.capacity)]
        while self._extend(fitting, len(drafts)):
            pass
        least = self._economy.least_reach(len(drafts))
        for tree in trees:
            self._memory.close(tree.draft, tree.branches)
            unchecked = [node for node in _frontier(tree) if node not in tree.fed]
            if self._keeps_guesses and not self._economy.fixed_tokens:
                self._guesser.grow(tree.draft, unchecked, max(2, 12 // len(drafts)), least)
            else:
                for node in unchecked:
                    node.children.clear()

    def _extend(self, trees: list[TreeRows], batch: int) -> bool:
        """Runs one more pass, if it pays."""
        started = time.perf_counter()
        chosen = self._choose(trees, batch)
        trees = [tree for tree in trees if tree in chosen]
        if sum(tree.behind for tree in trees) > MAX_ROWS // 2:
            self._catch_up(trees)
            started = time.perf_counter()
        spans, rows = [], []
        for tree in trees:
            if tree.behind <= MAX_ROWS // 2:
                nodes = [node for node in (tree.draft.root, *tree.draft.root.descendants()) if node in chosen[tree]]
                tree_spans, fed = tree.feed(nodes)
                spans += tree_spans
                rows += [(tree, node) for node in fed]
        if not spans:
            return False
        result = self._backend.run(spans)
        for row, (tree, node) in enumerate(rows):
            self._read(tree.draft, node, result, row)
        for tree in trees:
            tree.commit()
            tree.drop_dead_ends(0.0 if self._economy.fixed_tokens else _LEAST_REACH)
        if (count := sum(len(span.tokens) for span in spans)) <= 2 * len(rows) + batch:
            self._cost.observe(count, time.perf_counter() - started)
        return True

    def _catch_up(self, trees: list[TreeRows]) -> None:
        for tree in list(trees):
            while tree.behind and (spans := tree.catch_up(MAX_ROWS)):
                self._backend.run(spans)
                tree.commit()
            if tree.behind:
                trees.remove(tree)

    def _choose(self, trees: list[TreeRows], batch: int) -> dict[TreeRows, set[Node]]:
        economy, context = self._economy, self._backend.plan.program.context
        if not economy.fixed_tokens and economy.least_reach(batch) > 0.75 * self._hit_rate:
            return {}  # verifying is bound by arithmetic, so a cheaper model has too little to save
        places: list[tuple[float, float, TreeRows, Node]] = []  # with the reach of the node, and of its tip
        likely = 0
        for tree in trees:
            draft = tree.draft
            tips = [node for node in _frontier(tree) if node not in tree.fed]
            self._guesser.grow(draft, tips, _GUESSES_PER_PASS if batch < 3 else 1)
            deepest = min(draft.limit - 1, context - len(draft.tokens))
            for tip in tips:
                below = (node for node in (tip, *tip.descendants()) if node.depth <= deepest)
                places += [(node.reach, tip.reach, tree, node) for node in below]
            likely += sum(node.reach > 0.3 for node in tree.fed) + 1
        places = sorted(places, key=lambda place: -place[0])[: self._most_rows]
        if not economy.fixed_tokens:
            token, row = economy.token_seconds(batch), economy.row_seconds(likely)

            def worth(reach: float, tip_reach: float, _: TreeRows, node: Node) -> float:
                """A new child pays for a row only if the guesses that lead to it hold up."""
                guessed = max((child.chance for child in node.children.values()), default=0.0) * self._keeps_guesses
                return reach * (self._hit_rate * token - row / tip_reach) - max(reach * guessed * token - row, 0.0)

            values = [worth(*place) for place in places if place[0] > _LEAST_REACH]
            del places[best_count(values, self._cost, 0)[0] :]
        chosen: dict[TreeRows, set[Node]] = {}
        for _, _, tree, node in places:
            chosen.setdefault(tree, set()).add(node)
        return chosen

    def _read(self, draft: Draft, node: Node, result: PassResult, row: int) -> None:
        """Gives `node` the children that the model names, and judges anew those that were guessed."""
        fixed, best = self._economy.fixed_tokens, int(result.best[row])
        if best < draft.vocabulary:
            self._guesser.remember(draft, node, best)
        guessed = {token: child.chance > 0.5 for token, child in node.children.items()}
        for child in node.children.values():
            child.chance, child.evidence = 0.0, None
        if math.isnan(result.peaks[row]) or (node.reach < _LEAST_REACH and not fixed):
            return
        logits = result.logits[row, : draft.vocabulary]
        if len(logits) < draft.vocabulary:
            logits = _padded(logits, draft.vocabulary)
        contenders = draft.sampler.contenders(logits, best if best < len(logits) else int(logits.argmax()), node.path)
        lead = contenders[1][1] if len(contenders) > 1 else RIVAL_RANGE
        for rank, (token, lag) in enumerate(contenders[: 1 if fixed else None]):
            if named := draft.add(token, node, self._name):
                margin = lag if rank else lead
                evidence = self._name, min(rank, 2), bisect.bisect(_MARGINS, margin), guessed.get(token)
                upset = 0.45 * math.exp(-margin / 0.8)
                self._odds.judge(named, evidence, upset / rank**2 if rank else 0.99 - upset)
                if not rank:
                    self._hit_rate += (named.chance - self._hit_rate) / 50


def _frontier(tree: TreeRows) -> list[Node]:
    """The root, and the living children of nodes that the model has seen."""
    return [tree.draft.root, *(child for node in tree.fed for child in node.children.values() if child.reach)]


def _padded(logits: np.ndarray, length: int) -> np.ndarray:
    return np.concatenate([logits, np.full(length - len(logits), -np.inf, np.float32)])
