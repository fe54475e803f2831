"""What a formula may use beyond Python's operators.

Formulas are written once against this, and run on NumPy arrays (`numerics.arrays`) or emit machine code
(`native.lanes`). `>>` is a logical shift.
"""

from typing import Any, Protocol

Lanes = Any  # a NumPy array or a native Value


class Arithmetic(Protocol):
    def fma(self, a: Lanes, b: Lanes, c: Lanes) -> Lanes: ...

    def where(self, condition: Lanes, yes: Lanes, no: Lanes) -> Lanes: ...

    def bits(self, x: Lanes) -> Lanes:
        """A float's bits, as an integer of the same width."""

    def from_bits(self, x: Lanes) -> Lanes: ...

    def to_float32(self, x: Lanes) -> Lanes:
        """Rounds a float64, or an integer in [0, 2^31)."""

    def to_float64(self, x: Lanes) -> Lanes: ...
