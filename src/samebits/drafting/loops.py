"""Finds replies that repeat themselves. Drafters predict a loop perfectly, so it says nothing about their speed."""

from collections.abc import Sequence

_LONGEST_PERIOD = 512


def ends_in_a_loop(tokens: Sequence[int]) -> bool:
    """Whether it ends with a passage three times running over 24 repeated tokens, or twice running over 48."""
    for period in range(1, min(len(tokens) // 2, _LONGEST_PERIOD) + 1):
        needed = min(max(2 * period, 24), max(period, 48))
        if needed + period <= len(tokens) and tokens[-needed:] == tokens[-needed - period : -period]:
            return True
    return False
