"""What a replay finds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mismatch:
    part: str  # "model", the field that differs, or "result" for one that cannot be run
    message: str
    token: int | None = None  # counted from 0 at the start of the reply, or of the scored text
    where: str = ""  # which result, if there may be several

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message


@dataclass(frozen=True)
class Verdict:
    """True only if every result replays."""

    results: int
    mismatches: list[Mismatch]  # the first of each result that has one
    error_rows: int = 0  # of a batch, which hold nothing to check

    @property
    def ok(self) -> bool:
        return not self.mismatches

    def __bool__(self) -> bool:
        return self.ok
