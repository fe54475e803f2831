"""What a pass costs on this machine, and so what a proposal is worth."""

import bisect
import statistics
from collections import deque
from collections.abc import Sequence

_SAMPLES = 5
_STALE_STEPS = 400  # a width that was not tried for this long is tried again
_RATE_MEMORY = 0.95


class PassCost:
    """Seconds by rows. A width not yet timed gets a hopeful estimate, so that it is tried if it might pay."""

    def __init__(self) -> None:
        self._level = 1.0  # follows what slows all widths alike, such as a longer context or a busy machine
        self._samples: dict[int, deque[float]] = {}
        self._last_seen: dict[int, int] = {}
        self._step = 0
        self._widths: list[int] = []
        self._costs: list[float] = []

    def knows(self, rows: int) -> bool:
        at = bisect.bisect_right(self._widths, rows)
        return at > 0 and self._widths[at - 1] >= 0.8 * rows

    def __call__(self, rows: int) -> float:
        at = bisect.bisect_right(self._widths, rows)
        wider = at < len(self._widths)
        cost = self._costs[at] * (rows / self._widths[at]) if wider else 0.0
        if at:
            cost = max(cost, self._costs[at - 1] * (rows / self._widths[at - 1]) ** (0.05 if wider else 0.4))
        return self._level * cost

    def observe(self, rows: int, seconds: float) -> None:
        samples = self._samples.setdefault(rows, deque(maxlen=_SAMPLES))
        if len(samples) >= 3:
            self._level *= min(max(seconds / (self._level * statistics.median(samples)), 0.7), 1.4) ** 0.25
        samples.append(seconds / self._level)
        self._last_seen[rows] = self._step
        self._tabulate()

    def age(self) -> None:
        self._step += 1
        for rows in [rows for rows, step in self._last_seen.items() if self._step - step > _STALE_STEPS]:
            del self._samples[rows], self._last_seen[rows]
            self._tabulate()

    def _tabulate(self) -> None:
        self._widths = sorted(self._samples)
        self._costs = [statistics.median_low(self._samples[rows]) for rows in self._widths]
        for at in reversed(range(len(self._costs) - 1)):  # a pass cannot cost more than a wider one
            self._costs[at] = min(self._costs[at], self._costs[at + 1])


def best_count(values: Sequence[float], cost: PassCost, rows: int) -> tuple[int, float]:
    """How many of `values`, in seconds and descending, to add to a pass of `rows`, and the seconds that they gain."""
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
        self.verify.observe(rows, verify_seconds)
        plain, spent = self._recent.get(batch.bit_length(), (0.0, 0.0))
        self._recent[batch.bit_length()] = (
            plain * _RATE_MEMORY + tokens * self.verify(batch) / batch,
            spent * _RATE_MEMORY + draft_seconds + verify_seconds,
        )
