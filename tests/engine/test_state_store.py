"""StateStore against a model in which each slot of a page holds the whole path of tokens that computed it."""

import random

from hypothesis import given
from hypothesis import strategies as st
from properties import seeded

from samebits.numerics.order import PAGE
from samebits.state import StateStore, pages_for


class World:
    def __init__(self, pages, idle_allowance, generator):
        self.store, self.random = StateStore(pages, idle_allowance), generator
        self.memory = [[None] * PAGE for _ in range(pages)]
        self.live = {}  # each state's tokens
        self.history = [[]]

    def tokens(self, count):
        return self.random.choices([0, 1], [9, 1], k=count)  # so that sequences often agree

    def read(self, pages, length):
        return [self.memory[pages[position // PAGE]][position % PAGE] for position in range(length)]

    def open(self):
        earlier = self.random.choice(self.history)
        tokens = earlier[: self.random.randint(0, len(earlier))] + self.tokens(3)
        state = self.store.open(tokens)
        self.live[state] = tokens[: state.length]

    def fork(self, state):
        length = self.random.randint(0, state.length)
        self.live[self.store.fork(state, length)] = self.live[state][:length]

    def shorten(self, state):
        keep = self.random.randint(0, state.length)
        self.store.release(state, keep)
        del self.live[state][keep:]

    def close(self, state):
        self.store.release(state)
        del self.live[state]

    def step(self, states):
        """One pass for several sequences: all are staged, then run, then committed."""
        plans = [plan for state in states if (plan := self.stage(state))]
        for staged, _, expected in plans:
            assert [path for span in staged.spans for path in self.run(span)] == expected
        for staged, paths, _ in plans:
            row = self.random.randrange(-1, len(paths) - 1)
            self.store.commit(staged, row)
            self.live[staged.state] = list(paths[row])
            if self.random.random() < 0.7:
                self.store.publish(staged.state, paths[row])
                self.history.append(list(paths[row]))

    def stage(self, state):
        trunk = self.tokens(self.random.choice([1, 1, 2, 30, 61, 64, 70, PAGE - state.length % PAGE]))
        tree = self.tokens(self.random.choice([0, 0, 1, 4, 9]))
        parents = [self.random.choice([row - 1, self.random.randrange(-1, row)]) for row in range(len(tree))]
        whole = (*self.live[state], *trunk)
        paths = {-1: whole}
        for row, (token, parent) in enumerate(zip(tree, parents, strict=True)):
            paths[row] = (*paths[parent], token)
        branches = sum(parent != row - 1 for row, parent in enumerate(parents))
        if not self.store.has_room(state, max(map(len, paths.values())) - state.length, branches):
            return None
        wanted = self.random.randint(0, len(trunk))
        expected = [whole[:end] for end in range(len(whole) - wanted + 1, len(whole) + 1)]
        expected += [paths[row] for row in range(len(tree))]
        return self.store.stage(state, trunk, wanted, tree, parents), paths, expected

    def run(self, span):
        """What a backend does. Returns the path that each wanted row saw."""
        assert len(span.pages) >= pages_for(span.position + len(span.tokens))
        if span.copy_from >= 0:
            self.memory[span.pages[span.position // PAGE]] = list(self.memory[span.copy_from])
        seen = self.read(span.pages, span.position)
        path = seen[-1] if seen else ()
        assert seen == prefixes(path)
        for position, token in enumerate(span.tokens, span.position):
            path = (*path, token)
            self.memory[span.pages[position // PAGE]][position % PAGE] = path
        return prefixes(path)[len(path) - span.wanted :]

    def check(self):
        holders = {}
        for state, tokens in self.live.items():
            assert state.length == len(tokens) and len(state.pages) == pages_for(len(tokens))
            assert self.read(state.pages, state.length) == prefixes(tuple(tokens))
            for page in state.pages:
                holders.setdefault(page, set()).add(state)
        pool = self.store.pool
        assert pool.holders == holders
        assert sorted([*holders, *pool._idle, *pool._free]) == list(range(pool.touched))


def prefixes(path):
    return [path[: end + 1] for end in range(len(path))]


@seeded(80)
@given(pages=st.integers(2, 24), idle_allowance=st.integers(0, 24), seed=st.integers(0, 1 << 32))
def test_every_row_sees_exactly_its_ancestors_and_no_page_leaks(pages, idle_allowance, seed):
    generator = random.Random(seed)
    world = World(pages, idle_allowance, generator)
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
    assert world.store.pool.available == pages


def test_open_finds_the_longest_published_prefix():
    store, tokens = StateStore(8, 8), list(range(150))
    state = store.open()
    store.commit(store.stage(state, tokens, 1))
    assert store.open(tokens).length == 0
    store.publish(state, tokens)
    store.release(state)
    for length in (0, 1, 63, 64, 65, 128, 150):
        assert store.open([*tokens[:length], 999]).length == length
