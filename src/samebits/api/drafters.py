"""From the `draft` option to a drafter, with the memory that it needs."""

import os
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from samebits.api import memory
from samebits.api.model import Model
from samebits.api.source import Source
from samebits.backends.choice import Home
from samebits.backends.cpu.workers import Workers
from samebits.backends.interface import Backend, Plan
from samebits.drafting.costs import Economy
from samebits.drafting.custom import CustomDrafter
from samebits.drafting.draft import Drafter
from samebits.drafting.jacobi import Jacobi, JacobiGuesses
from samebits.drafting.lookahead import Lookahead
from samebits.drafting.lookup import Lookup
from samebits.drafting.low_bit_copy import CopyDrafter, copy_plan
from samebits.drafting.memory import SeparateMemory, TargetMemory
from samebits.drafting.model import MAX_ROWS, ModelDrafter
from samebits.drafting.odds import Odds
from samebits.drafting.speculation import Speculation
from samebits.errors import CheckpointError, InputError, MemoryLimitError, describe_size
from samebits.state import StateStore
from samebits.text import Tokenizer

NAMES = ("auto", "lookup", "self", "jacobi", "lookahead")
ITSELF: Any = object()  # the model as its own draft model, which shares its weights
_WORTHWHILE_SHARE = 0.6  # of the model's bytes, beyond which a copy saves too little


def names_a_model(draft: Any) -> bool:
    """Raises if `draft` is nothing that can draft."""
    if draft is None or isinstance(draft, Model | Drafter) or (isinstance(draft, str) and draft in NAMES):
        if isinstance(draft, type):
            raise InputError(f"draft is the class {draft.__name__}: pass an instance of it")
        return False
    is_name = isinstance(draft, str) and (
        "/" in draft or draft.startswith(("ollama:", "jacobi:")) or os.path.exists(draft)
    )
    if is_name or isinstance(draft, Source | os.PathLike):
        return True
    raise InputError(
        f"draft must be None, {', '.join(map(repr, NAMES))}, a model, its hub id or path, "
        f"or an object with a propose method, not {reprlib.repr(draft)}"
    )


def require_same_vocabulary(name: str, tokenizer: Tokenizer, target: Source) -> None:
    ours, theirs = target.tokenizer.vocabulary(), tokenizer.vocabulary()
    if ours == theirs:
        return
    for token in sorted(ours.keys() & theirs.keys()):
        if ours[token] != theirs[token] and target.tokenizer.spelling[token] != tokenizer.spelling[token]:
            raise CheckpointError(
                f"{name} cannot draft for {target.name}: their vocabularies differ "
                f"(token {token} is {theirs[token]!r} in the first and {ours[token]!r} in the second)"
            )


@dataclass
class DraftPlan:
    """Is made before the model's pages are counted, since a drafter takes some of the memory."""

    draft: Any
    fixed_tokens: int | None
    prefix_cache: bool
    by_jacobi: bool = False
    bytes: int = 0
    _copy: Plan | None = None
    _pages: tuple[int, int] = (0, 0)  # of a separate model

    def reserve(self, plan: Plan, spare: int, max_batch: int, home: Home) -> None:
        if isinstance(self.draft, Model) or self.draft is ITSELF:
            theirs = plan if self.draft is ITSELF else self.draft.runtime.backend.plan
            theirs_needs, ours_needs = (each.layout.bytes_for(64) for each in (theirs, plan))
            share = theirs_needs / (theirs_needs + ours_needs)
            self._pages = memory.page_budget(theirs, int(spare * share), None, max_batch)
            self.bytes = theirs.layout.bytes_for(self._pages[0])
        elif isinstance(self.draft, str) and self.draft in ("auto", "self"):
            copy = copy_plan(plan)
            size = home.weight_bytes(copy, without=plan.program.shapes)
            pays = home.name != "reference" and size <= min(_WORTHWHILE_SHARE * home.weight_bytes(plan), spare // 3)
            if self.draft == "self" and size > spare:
                raise MemoryLimitError(
                    f'draft="self" needs {describe_size(size)}, but the model leaves {describe_size(spare)}'
                )
            if self.draft == "self" or pays:
                self._copy, self.bytes = copy, size

    def open(self, target: Backend, workers: Workers) -> Callable[[StateStore], Speculation | None]:
        """Gives what starts drafting afresh, as the engine does whenever it drops its state."""
        backend = target.sibling(self._copy, workers, MAX_ROWS) if self._copy else None
        if isinstance(self.draft, Model) or self.draft is ITSELF:
            theirs = target if self.draft is ITSELF else self.draft.runtime.backend
            backend, self.draft = theirs.sibling(theirs.plan, workers, MAX_ROWS, self._pages[0]), "model"
        return lambda store: None if self.draft is None else self._start(backend, store)

    def _start(self, backend: Backend | None, store: StateStore) -> Speculation:
        economy, odds = Economy(self.fixed_tokens), Odds()
        lookup = Lookup(economy, odds, across_requests=self.prefix_cache)
        drafter: Drafter
        if not isinstance(self.draft, str):
            drafter = CustomDrafter(self.draft, odds)
        elif backend is None:
            schemes: dict[str, Drafter] = {"jacobi": Jacobi(economy), "lookahead": Lookahead(economy)}
            drafter = schemes.get(self.draft, lookup)
        elif self._copy:
            is_auto = self.draft == "auto"
            with_copy = ModelDrafter(backend, TargetMemory(store), lookup, economy, odds, "self", is_auto)
            drafter = CopyDrafter(backend, with_copy, lookup if is_auto else None, economy)
        else:
            separate = SeparateMemory(StateStore(backend.plan.layout, *self._pages), self.prefix_cache)
            guesser = JacobiGuesses() if self.by_jacobi else lookup
            drafter = ModelDrafter(backend, separate, guesser, economy, odds, "draft model", False)
        return Speculation(drafter, economy, odds)
