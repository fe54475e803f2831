"""The keys and values that a drafting model starts from."""

from collections.abc import Sequence
from typing import Protocol

from samebits.drafting.draft import Draft
from samebits.numerics.order import PAGE
from samebits.state import SequenceState, StateStore
from samebits.state.prefixes import common_length

Branch = tuple[SequenceState, list[int]]  # a state, and the drafted tokens that lead to its end


class Memory(Protocol):
    store: StateStore
    settles: bool  # whether the drafter's passes advance the state for good, as far as the reply's tokens go

    def open(self, drafts: Sequence[Draft]) -> list[SequenceState]:
        """For each draft, a state for some start of its tokens that leaves out the last."""

    def close(self, draft: Draft, branches: list[Branch]) -> None:
        """Takes back the state that `open` gave, which comes first, and all that were forked from it."""


class TargetMemory:
    """The model's own. Drafted rows go to positions that nobody relies on, and verifying overwrites them."""

    settles = False

    def __init__(self, store: StateStore) -> None:
        self.store = store

    def open(self, drafts: Sequence[Draft]) -> list[SequenceState]:
        return [self.store.fork(draft.state, draft.state.length) for draft in drafts]

    def close(self, draft: Draft, branches: list[Branch]) -> None:
        for state, _ in branches:
            self.store.release(state)


class SeparateMemory:
    """A second model's. Branches are kept until the next draft shows which one the reply took."""

    settles = True

    def __init__(self, store: StateStore, prefix_cache: bool) -> None:
        self.store, self._prefix_cache = store, prefix_cache
        self._kept: dict[object, tuple[int, list[Branch]]] = {}  # by reply, with the length of its text at the time

    def open(self, drafts: Sequence[Draft]) -> list[SequenceState]:
        kept, self._kept = self._kept, {}
        states = []
        for draft in drafts:
            known = draft.tokens[:-1]
            if earlier := kept.get(draft.notes.setdefault(self, object())):
                start, branches = earlier
                usable = [
                    min(state.length, len(known), start + common_length(path, known[start:]))
                    for state, path in branches
                ]
                state = self.store.fork(branches[usable.index(max(usable))][0], max(usable))
                if self._prefix_cache:
                    self.store.publish(state, known, with_snapshot=len(state.keys) <= state.length // PAGE)
            else:
                state = self.store.open(known if self._prefix_cache else (), draft.cache_scope)
            states.append(state)
        for _, branches in kept.values():
            for state, _ in branches:
                self.store.release(state)
        return states

    def close(self, draft: Draft, branches: list[Branch]) -> None:
        self._kept[draft.notes[self]] = len(draft.tokens), branches
