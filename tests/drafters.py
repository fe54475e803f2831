"""Drafters for tests, and the check that they change nothing."""

import random

from support import outcome


class Seer:
    """Knows the replies. With `mistakes`, it hides the right path in a tree of wrong ones, and sometimes loses it."""

    def __init__(self, outputs, mistakes=0.0):
        self.texts = [tuple(output.prompt_token_ids + output.token_ids) for output in outputs]
        self._mistakes, self._random = mistakes, random.Random(0)

    def propose(self, drafts):
        for draft in drafts:
            known = len(draft.tokens)
            text = next(text for text in self.texts if text[:known] == draft.tokens)
            node = draft.root
            for token in [*text[known:], 5, 6, 7][: draft.limit]:  # goes on past the reply's end
                while self._random.random() < self._mistakes:
                    draft.extend([self._random.randrange(256), token], node)
                node = draft.add(token ^ (self._random.random() < self._mistakes / 2), node)


class Babbler:
    def __init__(self):
        self._random = random.Random(0)

    def propose(self, drafts):
        for draft in drafts:
            nodes = [draft.root]
            for _ in range(12):
                nodes.append(draft.add(self._random.randrange(256), self._random.choice(nodes)) or draft.root)


class Failing:
    def __init__(self, error=ZeroDivisionError):
        self._error = error

    def propose(self, drafts):
        drafts[0].extend([1, 2])
        raise self._error


def assert_same_replies(found, expected):
    assert [outcome(output) for output in found] == [outcome(output) for output in expected]


def total(outputs, statistic):
    return sum(getattr(output.stats, statistic) for output in outputs)
