"""What sequences remember between passes."""

from samebits.state.sequence import SequenceState, Staged
from samebits.state.store import StateStore, count_branches

__all__ = ["SequenceState", "Staged", "StateStore", "count_branches"]
