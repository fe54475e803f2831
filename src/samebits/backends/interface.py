"""What the engine asks of a backend: one kind of pass, for prefill, decode, scoring and verifying drafts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from samebits.numerics.order import PAGE
from samebits.program import Program
from samebits.program.ops import KeyValueState
from samebits.tensors import FLOAT_TYPES, Tensor

KV_DTYPES = ("float16", "float32")
MAX_LOGIT_BYTES = 64 << 20
FLOAT16_LIMIT = 65520.0  # from here on a key or value would round to infinity; it is stored as NaN instead


@dataclass(frozen=True)
class Plan:
    """A Program with the choices that decide its bits."""

    program: Program
    formats: dict[str, str]  # of each matrix: a float type or a quantiser
    kv_dtype: str

    def state_page_bytes(self, state: KeyValueState) -> int:
        return 2 * PAGE * state.heads * state.head_size * FLOAT_TYPES[self.kv_dtype].itemsize

    @cached_property
    def page_bytes(self) -> int:
        return sum(map(self.state_page_bytes, self.program.states))

    @property
    def max_wanted(self) -> int:
        """The most rows of logits in one pass, which bounds their memory."""
        return max(1, MAX_LOGIT_BYTES // (4 * self.program.vocabulary))


class Span(NamedTuple):
    """Rows for consecutive positions of one sequence. Each sees the positions before it and itself.

    Spans store their keys and values in order, so a branch may continue from the rows of an earlier span.
    """

    tokens: Sequence[int]
    position: int  # of the first token
    pages: Sequence[int]  # one for each PAGE positions, up to the last token
    copy_from: int  # a page to copy into the first token's page beforehand, or -1
    wanted: int  # how many of the last rows need results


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

    def run(self, spans: Sequence[Span], hidden: bool = False) -> PassResult: ...

    def exp(self, x: np.ndarray) -> np.ndarray: ...

    def gumbel(self, ids: np.ndarray, key: int) -> np.ndarray:
        """The sampling noise of each id."""

    def sibling(self, plan: Plan, workers: Any, max_rows: int, pages: int | None = None) -> "Backend":
        """A backend that shares the weights of the same name, and the pages too unless it is given its own."""

    def copy_weight(self, name: str, original: str) -> Iterator[None]:
        """In a sibling: writes a matrix from one of the parent's, a short piece at each step."""
