"""The format of `quantize="bf16"`, in which both sides of a product are rounded to bfloat16.

The chains are those of any float format. Some processors take two of their steps in one instruction, which flushes
denormals, so operands are kept large enough that no product or sum is one.
"""

import math

from samebits.numerics.arithmetic import Arithmetic, Lanes
from samebits.numerics.functions import magnitude

BF16, BF16_VERSION = "bf16", 1
BFLOAT16_BITS = 0xFFFF0000
SMALLEST_OPERAND = 1 / (1 << 50)  # every product, and so every sum, is then a multiple of 2^-114


def to_operand(m: Arithmetic, x: Lanes) -> Lanes:
    """The nearest bfloat16, ties to even; zero if `x` is tiny and NaN if it is not finite."""
    bits = m.bits(x)
    nearest = m.from_bits((bits + ((bits >> 16) & 1) + 0x7FFF) & BFLOAT16_BITS)
    return m.where(x - x < 1.0, m.where(magnitude(m, x) < SMALLEST_OPERAND, 0.0, nearest), math.nan)
