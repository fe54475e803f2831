"""The sizes that fix the order of every sum."""

from collections.abc import Sequence

from samebits.numerics.arithmetic import Lanes

BLOCK = 256  # inputs in one fma chain of a dot product
GROUP = 32  # quantised values that share a scale
GROUPS_PER_BLOCK = BLOCK // GROUP
CHAINS = 64  # strided chains in a norm or a log-sum-exp
PAGE = 64  # positions in an attention block, and so in a page of keys and values


def halving_sum(terms: Sequence[Lanes]) -> Lanes:
    """Adds the upper half onto the lower until one term is left. The count is a power of two."""
    while len(terms) > 1:
        half = len(terms) // 2
        terms = [low + high for low, high in zip(terms[:half], terms[half:], strict=True)]
    return terms[0]
