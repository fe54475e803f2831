"""What sequences remember between passes."""

from samebits.state.store import SPARE_PAGES, SequenceState, Staged, StateStore, count_branches, pages_for

__all__ = ["SPARE_PAGES", "SequenceState", "Staged", "StateStore", "count_branches", "pages_for"]
