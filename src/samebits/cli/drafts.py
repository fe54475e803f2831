"""Shows who proposed each token, and how the drafts fared."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from samebits.cli import terminal

if TYPE_CHECKING:
    from samebits.engine.stats import Stats

_COLOURS = {
    "lookup": "yellow",
    "self": "green",
    "draft model": "cyan",
    "jacobi": "magenta",
    "lookahead": "blue",
    "grammar": "red",
}


def colour(proposer: str) -> str | None:
    """A token that nobody foresaw has none."""
    return _COLOURS.get(proposer)


def histogram(counts: Sequence[int]) -> str:
    return ", ".join(f"{accepted}: {passes:,}" for accepted, passes in enumerate(counts) if passes) or "none"


def explain(stats: "Stats") -> None:
    counts = Counter(stats.proposers).most_common()
    terminal.note("tokens from " + ", ".join(f"{name} ({colour(name) or 'plain'}) {count:,}" for name, count in counts))
    terminal.note(f"passes by drafts accepted: {histogram(stats.accepted_histogram)}")
    terminal.note(
        f"{stats.accepted_tokens:,} of {stats.drafted_tokens:,} drafts accepted, {stats.mean_accepted:.2f} a pass; "
        f"{stats.draft_seconds:.2f} s drafting, {stats.verify_seconds:.2f} s verifying"
    )
