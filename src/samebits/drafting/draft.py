"""What a drafter is given, and how it answers."""

import numbers
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

from samebits.errors import InputError
from samebits.sampling.sampler import Sampler
from samebits.state import SequenceState

MOST_NODES = 1024


class Node:
    """A proposed token, which follows its parent's. The root stands for the reply's last token."""

    __slots__ = ("chance", "children", "depth", "evidence", "parent", "prediction", "proposer", "token")

    def __init__(self, token: int, parent: "Node | None" = None, proposer: str = "") -> None:
        self.token, self.parent, self.proposer = token, parent, proposer
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[int, Node] = {}
        self.chance = 1.0  # of being right if the parent is
        self.evidence: Hashable = None  # what the chance was judged from
        self.prediction: int | None = None  # the model's likeliest next token, once it has seen this one

    @property
    def reach(self) -> float:
        """The chance of being accepted."""
        return self.chance * self.parent.reach if self.parent else 1.0

    @property
    def path(self) -> list[int]:
        """The tokens after the root, down to this one."""
        return [*self.parent.path, self.token] if self.parent else []

    def descendants(self) -> list["Node"]:
        """Depth first, and the likelier child first."""
        children = sorted(self.children.values(), key=lambda child: -child.chance)
        return [node for child in children for node in (child, *child.descendants())]


class Draft:
    """A tree of proposals for one reply, for one pass."""

    def __init__(
        self,
        tokens: Sequence[int],
        limit: int,
        vocabulary: int,
        sampler: Sampler,
        state: SequenceState,
        previous: "Draft | None",
    ) -> None:
        self.tokens = tuple(tokens)  # the prompt and the reply so far
        self.limit = limit  # proposals deeper than this are dropped
        self.root = Node(self.tokens[-1])
        self.previous = previous  # this reply's last draft, with the model's predictions
        self.notes: dict[Any, Any] = previous.notes if previous else {}  # the drafter's own, kept with the reply
        if previous:
            previous.previous = None
        # The rest is for the built-in drafters.
        self.vocabulary, self.sampler, self.state = vocabulary, sampler, state
        self.remaining = limit  # tokens that the reply may still get
        self.size, self.cache_scope = 0, b""

    def add(self, token: int, parent: Node | None = None, proposer: str = "custom") -> Node | None:
        """Proposes `token` after `parent`, by default as the next token. Gives None if there is no room for it."""
        if not (isinstance(token, int | numbers.Integral) and 0 <= token < self.vocabulary):
            raise InputError(f"a drafted token must be an id from 0 to {self.vocabulary - 1:,}, not {token!r}")
        token, parent = int(token), parent or self.root
        if token not in parent.children:
            if parent.depth >= self.limit or self.size >= MOST_NODES:
                return None
            parent.children[token] = Node(token, parent, proposer)
            self.size += 1
        return parent.children[token]

    def extend(self, tokens: Iterable[int], parent: Node | None = None, proposer: str = "custom") -> list[Node]:
        """Proposes a chain, as far as there is room for it."""
        chain: list[Node] = []
        for token in tokens:
            if (parent := self.add(token, parent, proposer)) is None:
                break
            chain.append(parent)
        return chain


@runtime_checkable
class Drafter(Protocol):
    def propose(self, drafts: Sequence[Draft]) -> None:
        """Adds proposals to the draft of each reply in the next pass. It runs on the engine's thread."""
