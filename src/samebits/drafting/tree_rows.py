"""Feeds the nodes of one draft to a drafting model, and keeps track of where each one's keys and values are."""

from collections.abc import Sequence

from samebits.backends.interface import Span
from samebits.drafting.draft import Draft, Node
from samebits.drafting.memory import Branch, Memory
from samebits.state import SequenceState, Staged


class TreeRows:
    def __init__(self, draft: Draft, memory: Memory, state: SequenceState, vocabulary: int) -> None:
        self.draft, self._store, self._vocabulary = draft, memory.store, vocabulary
        self._settled = len(draft.tokens) - 1 if memory.settles else 0
        self._trunk = state
        self._chains: dict[SequenceState, list[Node]] = {state: []}  # the nodes that each state ends with
        self._staged: list[Staged] = []
        self.fed: dict[Node, SequenceState] = {}

    @property
    def behind(self) -> int:
        """How many tokens before the root the model has not seen."""
        return max(0, len(self.draft.tokens) - 1 - self._trunk.length)

    @property
    def branches(self) -> list[Branch]:
        return [(state, chain[-1].path if chain else []) for state, chain in self._chains.items()]

    def catch_up(self, most: int) -> list[Span]:
        tokens = self.draft.tokens[self._trunk.length :][: min(most, self.behind, self._store.most_rows)]
        return [self._stage(self._trunk, tokens, 0)] if self._store.has_room(self._trunk, len(tokens)) else []

    def feed(self, nodes: Sequence[Node]) -> tuple[list[Span], list[Node]]:
        """`nodes` are depth first. Gives their spans, and those of them that there was room for."""
        chains: list[list[Node]] = []
        for node in nodes:
            if not chains or node.parent is not chains[-1][-1]:
                chains.append([])
            chains[-1].append(node)
        spans, fed = [], []
        for chain in chains:
            parent = chain[0].parent
            if parent and parent not in self.fed:
                continue
            state = self._trunk
            if parent:
                state = self.fed[parent]
                if self._chains[state][-1] is not parent:
                    state = self._store.fork(state, len(self.draft.tokens) + parent.depth)
                    self._chains[state] = [parent]
            tokens = [*self.draft.tokens[state.length : -1], *(node.token for node in chain)]
            if self._store.has_room(state, len(tokens), unsettled=len(chain)):
                spans.append(self._stage(state, tokens, len(chain)))
                self._chains[state] += chain
                self.fed.update(dict.fromkeys(chain, state))
                fed += chain
        return spans, fed

    def commit(self) -> None:
        for staged in self._staged:
            self._store.commit(staged)
        self._staged = []

    def drop_dead_ends(self, least_reach: float) -> None:
        """So that the next rows can take their place, where a branch would have to copy a page."""
        for state, chain in self._chains.items():
            while len(chain) > 1 and chain[-1].reach < least_reach:
                node = chain.pop()
                node.chance = 0.0
                del self.fed[node]
                self._store.release(state, state.length - 1)

    def _stage(self, state: SequenceState, tokens: Sequence[int], wanted: int) -> Span:
        # The two models may have different numbers of padding rows.
        known = [token if token < self._vocabulary else 0 for token in tokens]
        self._staged.append(self._store.stage(state, known, wanted, settled=self._settled))
        return self._staged[-1].spans[0]
