"""What an audit finds."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

VERDICTS = IDENTICAL, ROUNDING, FAULT = "identical", "rounding", "fault"
# Two sound paths are each about one noise from the exact result. The rest is room for coarser kernels.
MOST_NOISES = 6.0


class NotRun(Exception):
    """A check does not apply, or cannot be made."""


@dataclass(frozen=True)
class Flip:
    prompt: int
    position: int
    tokens: tuple[int | str, int | str]  # each side's choice: ids, or a server's texts
    margin: float | None  # the log-prob by which the first side preferred its own


@dataclass(frozen=True)
class Check:
    name: str
    verdict: str | None = None  # None if it was not run
    not_run: str | None = None  # the reason
    largest_difference: float | None = None  # between finite log-probs
    kl: float | None = None  # the largest at one position, in nats
    first_flip: Flip | None = None
    prompt: int | None = None  # the one that differs most, which the fields below describe
    position: int | None = None  # the first that departs
    module: str | None = None  # the first whose output departs
    cause: str | None = None
    divergence: dict[str, list[float | None]] = field(default_factory=dict, repr=False)  # by layer and position


@dataclass(frozen=True)
class Report:
    subject: str
    checks: list[Check]
    noise: float  # the largest change of a log-prob that the subject's own rounding causes
    calibration: str | None  # what the noise was measured against; None if it is assumed

    @property
    def verdict(self) -> str:
        return max((check.verdict for check in self.checks if check.verdict), key=VERDICTS.index)

    @property
    def faults(self) -> list[Check]:
        return [check for check in self.checks if check.verdict == FAULT]

    def __getitem__(self, name: str) -> Check:
        return {check.name: check for check in self.checks}[name]

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON data."""
        return {"verdict": self.verdict, **dataclasses.asdict(self)}

    def plot(self, file: Any) -> None:
        """Draws divergence by layer and position, in the format that the file's name ends in."""
        from samebits.auditing.plot import draw

        draw(self, file)

    def __str__(self) -> str:
        rows = [["check", "verdict", "largest", "KL", "first flip", "departs at"], *map(_cells, self.checks)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        notes = [f"{check.name}: {note}" for check in self.checks if (note := check.cause or check.not_run)]
        source = f"measured against {self.calibration}" if self.calibration else "assumed, for want of higher precision"
        ending = [f"Rounding noise in log-probs: {self.noise:.2g}, {source}", f"Verdict: {self.verdict}"]
        return "\n".join([self.subject, *table, "", *notes, *ending])


def _cells(check: Check) -> list[str]:
    figures = ["-" if figure is None else f"{figure:.2g}" for figure in (check.largest_difference, check.kl)]
    flip, flipped = check.first_flip, "-"
    if flip:
        margin = "" if flip.margin is None else f", margin {flip.margin:.2g}"
        flipped = f"{flip.tokens[0]!r} > {flip.tokens[1]!r} at {flip.prompt}:{flip.position}{margin}"
    place = "-" if check.position is None else f"{check.prompt}:{check.position} {check.module or ''}"
    return [check.name, check.verdict or "not run", *figures, flipped, place]
