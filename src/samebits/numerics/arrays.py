"""`Arithmetic` on NumPy arrays. Callers silence NumPy's warnings: overflow and NaN are defined results here."""

import numpy as np

from samebits.numerics.arithmetic import Lanes
from samebits.numerics.functions import fma_in_float64

_BELOW_FLOAT32 = (1 << 29) - 1  # the bits of a float64 that rounding to a normal float32 drops
_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


class ArrayArithmetic:
    def fma(self, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        a, b, c = (np.asarray(x, np.float32) for x in (a, b, c))
        total = self.to_float64(a) * self.to_float64(b) + c
        result = total.astype(np.float32)
        # Rounding twice can only go wrong on a tie, whose bit pattern differs among the denormals.
        doubtful = (self.bits(total) & _BELOW_FLOAT32 == 1 << 28) | (np.abs(result) <= _SMALLEST_NORMAL)
        doubtful &= total != 0  # which is exact, and common in padding
        if doubtful.any():
            at = np.nonzero(doubtful)
            result[at] = fma_in_float64(self, *(np.broadcast_to(x, result.shape)[at] for x in (a, b, c)))
        return result

    def where(self, condition: Lanes, yes: Lanes, no: Lanes) -> Lanes:
        return np.where(condition, yes, no)

    def bits(self, x: Lanes) -> Lanes:
        return x.view(f"u{x.itemsize}")

    def from_bits(self, x: Lanes) -> Lanes:
        return x.view(f"f{x.itemsize}")

    def to_float32(self, x: Lanes) -> Lanes:
        return x.astype(np.float32)

    def to_float64(self, x: Lanes) -> Lanes:
        return x.astype(np.float64)


ARRAYS = ArrayArithmetic()
