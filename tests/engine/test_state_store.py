"""StateStore against a model in which each slot, snapshot and record holds the whole path of tokens that made it."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties import seeded

from samebits.backends.layout import StateLayout, pages_for
from samebits.numerics.order import PAGE
from samebits.program.ops import KeyValueState, ScanState
from samebits.state import StateStore, count_branches

FULL, SCAN = KeyValueState(1, 2), ScanState(1, 1, 1)
LAYOUTS = {
    "full": [FULL],
    "window": [KeyValueState(1, 2, 70)],
    "recurrent": [SCAN],
    "all": [FULL, KeyValueState(1, 2, 1), KeyValueState(1, 2, 64), SCAN],
}


def new_store(name, pages, idle):
    return StateStore(StateLayout(LAYOUTS[name], "float16"), pages, idle)


class World:
    def __init__(self, name, pages, idle_allowance, generator):
        self.store, self.random = new_store(name, pages, idle_allowance), generator
        self.windows, self.recurs = StateLayout(LAYOUTS[name], "float16").windows, SCAN in LAYOUTS[name]
        self.forgets = name != "full"
        self.memory, self.snapshots, self.records = {}, {-1: ()}, {}
        self.live, self.settled = {}, {}  # each state's tokens, and how many cannot be taken back
        self.history = [[]]

    def tokens(self, count):
        return self.random.choices([0, 1], [9, 1], k=count)  # so that sequences often agree

    def some_length(self, state):
        return self.random.randint(self.settled[state] * self.forgets, state.length)

    def open(self):
        earlier = self.random.choice(self.history)
        tokens = earlier[: self.random.choice([len(earlier), self.random.randint(0, len(earlier))])] + self.tokens(3)
        state = self.store.open(tokens)
        self.live[state], self.settled[state] = tokens[: state.length], state.length

    def fork(self, state):
        fork = self.store.fork(state, self.some_length(state))
        self.live[fork], self.settled[fork] = self.live[state][: fork.length], self.settled[state]

    def shorten(self, state):
        self.store.release(state, self.some_length(state))
        del self.live[state][state.length :]

    def close(self, state):
        self.store.publish(state, self.live.pop(state))
        self.store.release(state)

    def step(self, states):
        """One pass for several sequences: all are staged, then run, then committed."""
        plans = [plan for state in states if (plan := self.stage(state))]
        for staged, _, expected, _ in plans:
            assert [path for span in staged.spans for path in self.run(span)] == expected
        for staged, paths, _, publishes in plans:
            row = self.random.randrange(-1, len(paths) - 1)
            self.store.commit(staged, row, paths[row] if publishes else None)
            self.live[staged.state] = list(paths[row])
            settled = len(paths[row]) if staged.settled == staged.trunk_end else staged.settled
            self.settled[staged.state] = max(self.settled[staged.state], settled)
            self.history += [list(paths[row])] * publishes

    def stage(self, state):
        """Some trunks are a drafter's, which are not all settled and have no tree."""
        trunk = self.tokens(self.random.choice([1, 1, 2, 30, 61, 64, 70, PAGE - state.length % PAGE]))
        end = state.length + len(trunk)
        settled = self.random.choice([end, end, end, 0, max(0, end - 3)])
        tree = self.tokens(self.random.choice([0, 0, 1, 4, 9]) * (settled == end))
        parents = [self.random.choice([row - 1, self.random.randrange(-1, row)]) for row in range(len(tree))]
        whole = (*self.live[state], *trunk)
        paths = {-1: whole}
        for row, (token, parent) in enumerate(zip(tree, parents, strict=True)):
            paths[row] = (*paths[parent], token)
        rows, unsettled = max(map(len, paths.values())) - state.length, len(tree) + min(len(trunk), end - settled)
        if not self.store.has_room(state, rows, count_branches(parents), unsettled=unsettled):
            return None
        wanted, publishes = self.random.randint(bool(tree), len(trunk)), self.random.random() < 0.7
        expected = [whole[:end] for end in range(len(whole) - wanted + 1, len(whole) + 1)]
        expected += [paths[row] for row in range(len(tree))]
        staged = self.store.stage(state, trunk, wanted, tree, parents, settled, publishes and settled == end)
        return staged, paths, expected, publishes

    def seen(self, kind, pages, length):
        """The path before position `length`, after checking every slot that the next token sees."""
        first = max(0, length - self.windows[kind] + 1) if self.windows[kind] else 0
        slots = [self.memory[kind, pages[position // PAGE]][position % PAGE] for position in range(first, length)]
        assert slots == (prefixes(slots[-1])[first:] if slots else [])
        return slots[-1] if slots else None

    def replayed(self, snapshot, records):
        paths = [self.snapshots[snapshot]]
        for record in records:
            assert self.records[record][:-1] == paths[-1]
            paths.append(self.records[record])
        return paths

    def run(self, span):
        """What a backend does. Returns the path that each wanted row saw."""
        for kind, (pages, copy_from) in enumerate(span.tables):
            assert len(pages) >= pages_for(span.position + len(span.tokens))
            if copy_from >= 0:
                self.memory[kind, pages[span.position // PAGE]] = list(self.memory[kind, copy_from])
        path = self.seen(0, span.tables[0].pages, span.position) or ()
        paths = prefixes((*path, *span.tokens))[len(path) :]
        for kind, (pages, _) in enumerate(span.tables):
            assert self.seen(kind, pages, span.position) in (path, None)
            for position, each in enumerate(paths, span.position):
                self.memory.setdefault((kind, pages[position // PAGE]), [None] * PAGE)[position % PAGE] = each
        if self.recurs:
            snapshot, replay, records, saved_after, saved_to = span.recurrence
            earlier = self.replayed(snapshot, replay)
            assert earlier[-1] == path
            self.records.update(zip(reversed(records), reversed(paths), strict=False))
            self.snapshots.update({saved_to: [*earlier, *paths][saved_after]} if saved_after else {})
        return paths[len(paths) - span.wanted :]

    def check(self):
        holders = [{} for _ in self.store.pools]
        for state, tokens in self.live.items():
            assert state.length == len(tokens) and {len(pages) for pages in state.tables} == {pages_for(len(tokens))}
            for kind, pages in enumerate(state.tables):
                assert self.seen(kind, pages, state.length) in (tuple(tokens), None)
            assert not self.recurs or self.replayed(state.snapshot, state.records)[-1] == tuple(tokens)
            for held, units in zip(holders, [*state.tables, [state.snapshot], state.records], strict=False):
                for unit in set(units) - {-1}:
                    held.setdefault(unit, set()).add(state)
        for pool, held in zip(self.store.pools, holders, strict=True):
            assert pool.holders == held
            assert sorted([*held, *pool._idle, *pool._free]) == list(range(pool.touched))


def prefixes(path):
    return [path[: end + 1] for end in range(len(path))]


@pytest.mark.parametrize("name", LAYOUTS)
@seeded(80)
@given(pages=st.integers(2, 24), idle_allowance=st.integers(0, 24), seed=st.integers(0, 1 << 32))
def test_every_row_sees_exactly_its_ancestors_and_nothing_leaks(name, pages, idle_allowance, seed):
    generator = random.Random(seed)
    world = World(name, pages, idle_allowance, generator)
    for _ in range(50):
        states = generator.sample(list(world.live), min(len(world.live), generator.randint(1, 3)))
        action = generator.choice(["step"] * 4 + ["open", "fork", "shorten", "close"]) if states else "open"
        if action == "open":
            world.open()
        else:
            getattr(world, action)(states if action == "step" else states[0])
        world.check()
    for state in list(world.live):
        world.close(state)
    assert not any(pool.holders for pool in world.store.pools)


def test_open_finds_the_longest_published_prefix():
    store, tokens = new_store("full", 8, 8), list(range(150))
    state = store.open()
    store.commit(store.stage(state, tokens, 1))
    assert store.open(tokens).length == 0
    store.publish(state, tokens)
    store.release(state)
    for length in (0, 1, 63, 64, 65, 128, 150):
        assert store.open([*tokens[:length], 999]).length == length
