"""What a pass costs on this machine, and so what a proposal is worth."""

import bisect
import math
import statistics
from collections import deque
from collections.abc import Sequence
from itertools import accumulate

_SAMPLES = 5
# By the number of samples: for how many steps a timing is believed. One slow pass must not rule a width out.
_TRUSTED_STEPS = (0, 10, 40, 100, 200, 200)
_USUAL_KNEE = 4  # about the rows at which arithmetic overtakes reading the weights
_RATE_MEMORY = 0.95


class PassCost:
    """Seconds by rows, from recent timings."""

    def __init__(self) -> None:
        self._samples: dict[int, deque[float]] = {}
        self._trusted: dict[int, tuple[float, float]] = {}  # seconds, and the last step at which they count
        self._step = 0
        self._widths: list[int] = []
        self._costs: list[float] = []

    def has_timed(self, rows: int) -> bool:
        return any(0.8 * rows <= width <= rows for width in self._widths)

    def __call__(self, rows: int) -> float:
        """Zero until something is timed, so that a first pass is always tried."""
        widths, costs = self._widths, self._costs
        if not (rows and widths):
            return 0.0
        at = bisect.bisect_left(widths, rows)
        if 0 < at < len(widths):
            return costs[at] - (costs[at] - costs[at - 1]) * (widths[at] - rows) / (widths[at] - widths[at - 1])
        nearest = min(at, len(widths) - 1)
        return costs[nearest] * math.hypot(rows, _USUAL_KNEE) / math.hypot(widths[nearest], _USUAL_KNEE)

    def observe(self, rows: int, seconds: float, is_plain: bool = False) -> None:
        """A plain pass is what drafting is compared with, so its timing stands until there is a newer one."""
        samples = self._samples.setdefault(rows, deque(maxlen=_SAMPLES))
        samples.append(seconds)
        until = math.inf if is_plain else self._step + _TRUSTED_STEPS[len(samples)]
        self._trusted[rows] = statistics.median_low(samples), until
        self._tabulate()

    def age(self) -> None:
        self._step += 1
        if stale := [rows for rows, (_, until) in self._trusted.items() if until < self._step]:
            for rows in stale:
                del self._trusted[rows]
            self._tabulate()

    def _tabulate(self) -> None:
        self._widths = sorted(self._trusted)
        # A pass costs no more than a wider one did.
        self._costs = list(accumulate((self._trusted[rows][0] for rows in reversed(self._widths)), min))[::-1]


def best_count(values: Sequence[float], cost: PassCost, rows: int) -> tuple[int, float]:
    """How many of `values`, in seconds and in order, to add to a pass of `rows`, and the seconds that they gain."""
    count, best, total = 0, 0.0, cost(rows)
    for index, value in enumerate(values, 1):
        total += value
        if (gain := total - cost(rows + index)) > best:
            count, best = index, gain
    return count, best


class Economy:
    """A proposal pays if its chance, times the time that a token now takes, exceeds the time that it adds."""

    def __init__(self, fixed_tokens: int | None) -> None:
        self.fixed_tokens = fixed_tokens  # the caller's draft length, which is used whether it pays or not
        self.verify = PassCost()
        self._recent: dict[int, tuple[float, float]] = {}  # by size of batch: seconds without drafts, and with

    def token_seconds(self, batch: int) -> float:
        plain, spent = self._recent.get(batch.bit_length(), (1.0, 1.0))
        return self.verify(batch) / batch * min(spent / plain, 1.0)

    def row_seconds(self, rows: int) -> float:
        """Of one more row in a pass of `rows`."""
        return (self.verify(rows + 2) - self.verify(rows)) / 2

    def least_reach(self, batch: int) -> float:
        """Below this chance of being accepted, a proposal does not pay for even the cheapest row."""
        token = self.token_seconds(batch)
        return min(self.row_seconds(batch), self.verify(batch + 1) - self.verify(batch)) / token if token else 0.0

    def spare_rows(self, batch: int, most: int) -> int:
        """How many rows each reply can add at almost no cost."""
        affordable = 1.25 * self.verify(batch)
        return next((rows for rows in range(most) if self.verify(batch * (rows + 2)) > affordable), most)

    def observe(self, batch: int, rows: int, tokens: int, draft_seconds: float, verify_seconds: float) -> None:
        self.verify.age()
        self.verify.observe(rows, verify_seconds, is_plain=rows == batch)
        plain, spent = self._recent.get(batch.bit_length(), (0.0, 0.0))
        self._recent[batch.bit_length()] = (
            plain * _RATE_MEMORY + tokens * self.verify(batch) / batch,
            spent * _RATE_MEMORY + draft_seconds + verify_seconds,
        )
