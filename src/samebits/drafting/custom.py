"""Runs a caller's drafter so that nothing it does can reach a reply."""

import logging
from collections.abc import Sequence

from samebits.drafting.draft import Draft, Drafter
from samebits.drafting.odds import Odds
from samebits.native.float_mode import standard_floats

logger = logging.getLogger("samebits")
_PRIOR = 0.7


class CustomDrafter:
    def __init__(self, drafter: Drafter, odds: Odds) -> None:
        self._drafter, self._odds = drafter, odds
        self._has_failed = False

    def propose(self, drafts: Sequence[Draft]) -> None:
        try:
            with standard_floats():  # restores the mode if the drafter changes it
                self._drafter.propose(tuple(drafts))
        except BaseException as error:  # even SystemExit, which would end the engine's thread
            if not self._has_failed:
                logger.warning("the drafter raised %r; replies are unaffected, and this is reported once", error)
            self._has_failed = True
        for draft in drafts:
            for parent in (draft.root, *draft.root.descendants()):
                for rank, node in enumerate(parent.children.values()):
                    self._odds.judge(node, ("custom", min(node.depth, 4), min(rank, 3)), _PRIOR / (1 + 3 * rank))
