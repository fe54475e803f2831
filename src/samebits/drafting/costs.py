"""What a pass costs on this machine, and so what a proposal is worth."""

import bisect
import math
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

_SAMPLES = 5
# By the number of samples: after how many steps an unused timing is doubted. One slow pass must not rule a width out.
_TRUSTED_STEPS = (0, 3, 12, 30, 60, 60)
_DOUBT = 0.85
_RATE_MEMORY = 0.95


@dataclass
class _Timing:
    samples: deque[float] = field(default_factory=lambda: deque(maxlen=_SAMPLES))
    seconds: float = 0.0
    discount: float = 1.0
    steps_trusted: float = 0


class PassCost:
    """Seconds by rows. Widths that were not timed lately get hopeful estimates, to be tried if they might pay."""

    def __init__(self) -> None:
        self._timings: dict[int, _Timing] = {}
        self._widths: list[int] = []
        self._costs: list[float] = []

    def has_timed(self, rows: int) -> bool:
        return any(0.8 * rows <= width <= rows for width in self._widths)

    def __call__(self, rows: int) -> float:
        at = bisect.bisect_right(self._widths, rows)
        narrower, cost = (self._widths[at - 1], self._costs[at - 1]) if at else (0, 0.0)
        if rows == narrower:
            return cost
        if at < len(self._widths):  # costs rise in steps, so a narrower pass may cost a little less per row
            return max(cost, self._costs[at] * max(rows - 1, 0.8 * rows) / self._widths[at])
        return cost * max((rows / narrower) ** 0.3, rows / (narrower + 3)) if at else 0.0

    def observe(self, rows: int, seconds: float, is_plain: bool = False) -> None:
        """A plain pass is what drafting is compared with, so it is never doubted."""
        timing = self._timings.setdefault(rows, _Timing())
        timing.samples.append(seconds)
        timing.seconds, timing.discount = statistics.median_low(timing.samples), 1.0
        timing.steps_trusted = math.inf if is_plain else _TRUSTED_STEPS[len(timing.samples)]
        self._tabulate()

    def age(self) -> None:
        changed = False
        for timing in self._timings.values():
            timing.steps_trusted -= 1
            if timing.steps_trusted < 0:
                timing.steps_trusted, changed = _TRUSTED_STEPS[len(timing.samples)], True
                timing.discount *= _DOUBT
        if changed:
            self._tabulate()

    def _tabulate(self) -> None:
        """A pass costs no more than a wider one did, and is not hoped to cost less than a narrower one."""
        self._widths = sorted(self._timings)
        timings = [self._timings[width] for width in self._widths]
        ceilings = list(accumulate((timing.seconds for timing in reversed(timings)), min))[::-1]
        self._costs, least_per_row = [], min(t.seconds / width for width, t in self._timings.items())
        for width, timing, ceiling in zip(self._widths, timings, ceilings, strict=True):
            # Doubt lowers a cost to that of the cheapest rows seen, and only for the narrowest below that.
            floor = max(self._costs[-1], least_per_row * (width - 1)) if self._costs else 0.0
            self._costs.append(min(max(timing.seconds * timing.discount, floor), ceiling))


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

    def spare_rows(self, batch: int, most: int) -> int:
        """How many rows each reply can add at almost no cost."""
        affordable = 1.15 * self.verify(batch)
        return next((rows for rows in range(most) if self.verify(batch * (rows + 2)) > affordable), most)

    def observe(self, batch: int, rows: int, tokens: int, draft_seconds: float, verify_seconds: float) -> None:
        self.verify.age()
        self.verify.observe(rows, verify_seconds, is_plain=rows == batch)
        plain, spent = self._recent.get(batch.bit_length(), (0.0, 0.0))
        self._recent[batch.bit_length()] = (
            plain * _RATE_MEMORY + tokens * self.verify(batch) / batch,
            spent * _RATE_MEMORY + draft_seconds + verify_seconds,
        )
