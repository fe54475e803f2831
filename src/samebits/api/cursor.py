"""A position in a text, for callers' own decoding loops."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from samebits.api import checks
from samebits.api.runtime import Runtime
from samebits.backends.interface import PassResult
from samebits.engine import rows
from samebits.engine.jobs import ReadJob


class Cursor:
    """Holds only tokens. Their keys and values wait in the prefix cache, so a cursor pins no memory."""

    def __init__(self, runtime: Callable[[], Runtime], tokens: Sequence[int] = ()) -> None:
        self._runtime, self._tokens = runtime, list(tokens)

    @property
    def token_ids(self) -> list[int]:
        return list(self._tokens)

    def __len__(self) -> int:
        return len(self._tokens)

    def extend(self, ids: Sequence[int]) -> Self:
        runtime = self._runtime()
        tokens = self._tokens + runtime.ids("ids", ids)
        if tokens:
            runtime.require_fit("the extended cursor", tokens)
        self._tokens = tokens
        return self

    def rollback(self, n: int) -> Self:
        """Forgets the last `n` tokens."""
        del self._tokens[len(self._tokens) - checks.integer("n", n, 0, len(self._tokens)) :]
        return self

    def fork(self) -> "Cursor":
        return Cursor(self._runtime, self._tokens)

    def logprobs(self) -> np.ndarray:
        """Of every possible next token, as float32 [vocabulary]."""
        runtime = self._runtime()
        runtime.require_fit("the cursor", self._tokens)
        found = []

        def read(result: PassResult, row: int, _: int) -> None:
            found.append(rows.logprobs(result, row))

        runtime.engine.run_one(ReadJob(self._tokens, len(self._tokens) - 1, read, always_reuses=True))
        return found[0]
