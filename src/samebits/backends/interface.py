"""What the engine asks of a backend: one kind of pass, for prefill, decode, scoring and verifying drafts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from samebits.backends.layout import Pools, StateLayout
from samebits.program import Program, ops
from samebits.tensors import Tensor

KV_DTYPES = ("float16", "float32")
MAX_LOGIT_BYTES = 64 << 20
FLOAT16_LIMIT = 65520.0  # from here on a key or value would round to infinity; it is stored as NaN instead
Gatherer = Callable[[ops.Gather, Any, Any], None]  # is given the live rows of the source and the target, as views


class _PartLayout(StateLayout):
    """Has as many units as the whole model's, so that their numbers mean the same on every rank."""

    def __init__(self, states: Sequence[ops.State], kv_dtype: str, whole: StateLayout) -> None:
        super().__init__(states, kv_dtype)
        self._whole = whole

    def pools(self, pages: int, idle: bool = False) -> Pools:
        return self._whole.pools(pages, idle)


@dataclass(frozen=True)
class Plan:
    """A Program with the choices that decide its bits."""

    program: Program
    formats: dict[str, str]  # of each matrix: a float type or a quantiser
    kv_dtype: str
    whole: StateLayout | None = None  # the model's, if this is one rank's part of it

    @cached_property
    def layout(self) -> StateLayout:
        if self.whole:
            return _PartLayout(self.program.states, self.kv_dtype, self.whole)
        return StateLayout(self.program.states, self.kv_dtype)

    @property
    def max_wanted(self) -> int:
        """The most rows of logits in one pass, which bounds their memory."""
        return max(1, MAX_LOGIT_BYTES // (4 * self.program.vocabulary))


class PageTable(NamedTuple):
    pages: Sequence[int]  # one for each PAGE positions, up to the last token; -1 behind a window
    copy_from: int = -1  # a page to copy into the first token's page beforehand


class Recurrence(NamedTuple):
    """Recurrent layers start from a snapshot, take a step for each record replayed, and then one for each row."""

    snapshot: int = -1  # or zeros
    replay: Sequence[int] = ()
    records: Sequence[int] = ()  # get the inputs of the span's last rows
    saved_after: int = 0  # this many steps, the state goes to the snapshot `saved_to`
    saved_to: int = -1


class Span(NamedTuple):
    """Rows for consecutive positions of one sequence. Each sees the positions before it and itself.

    Spans store their state in order, so a branch may continue from the rows of an earlier span.
    """

    tokens: Sequence[int]
    position: int  # of the first token
    tables: Sequence[PageTable]  # for each kind of page
    wanted: int  # how many of the last rows need results
    recurrence: Recurrence = Recurrence()


class PassResult(NamedTuple):
    """A row for each wanted row. The arrays are valid until the next pass."""

    logits: np.ndarray
    peaks: np.ndarray  # the largest logit, or NaN if any logit is not finite
    log_sums: np.ndarray  # log-prob = (logit - peak) - log_sum
    best: np.ndarray  # the lowest id with the largest logit
    hidden: np.ndarray | None  # [taps, rows, width]


class Backend(Protocol):
    name: str
    plan: Plan

    def write_weight(self, name: str, tensor: Tensor) -> None:
        """Reads each row once, in order. Different weights may be written from different threads at once."""

    def run(self, spans: Sequence[Span], hidden: bool = False, gather: Gatherer | None = None) -> PassResult:
        """Stops at each Gather to call `gather`. A Program with no LogSumExp gives only hidden states."""

    def exp(self, x: np.ndarray) -> np.ndarray: ...

    def gumbel(self, ids: np.ndarray, key: int) -> np.ndarray:
        """The sampling noise of each id."""

    def low_rank(self, tall: np.ndarray, wide: np.ndarray) -> np.ndarray:
        """The product of two float32 matrices, each element one ascending fma chain."""

    def sibling(self, plan: Plan, workers: Any, max_rows: int, pages: int | None = None) -> "Backend":
        """A backend that shares the weights of the same name, and the pages too unless it is given its own."""

    def copy_weight(self, name: str, original: str) -> Iterator[None]:
        """In a sibling: writes a matrix from one of the parent's, a short piece at each step."""
