"""Sums of byte products for each instruction set. They are exact integers, so every way gives the same bits."""

from collections.abc import Sequence

from samebits.native.isa import Isa
from samebits.native.lanes import where
from samebits.native.values import I8, I16, I32, Value, constant, current_isa, intrinsic, vector

_SDOT = "llvm.aarch64.neon.sdot.v4i32.v16i8"


def stored_offset(isa: Isa, bits: int) -> int:
    """What is added to a weight's signed code in memory: nibbles, and VNNI's first operand, are unsigned."""
    return 1 << (bits - 1) if bits < 8 or (isa.family == "x86" and isa.byte_dot) else 0


class ByteDot:
    """Adds up, in each 32-bit lane, the products of four weight bytes and four activation bytes per step."""

    def __init__(self, start: Value, bits: int) -> None:
        self._total, self._bits = start, bits
        self._pairs: Value | None = None

    def add(self, weights: Value, activations: Value) -> None:
        isa = current_isa()
        weights, activations = weights.view(I8), activations.broadcast(isa.lanes).view(I8)
        if isa.byte_dot:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * isa.lanes}" if isa.family == "x86" else _SDOT
            self._total = intrinsic(name, self._total.ir.type, self._total, weights, activations)
        elif self._bits == 8:
            self._total += _widen_pairs(_pair_sums(weights, activations, signed=True))
        else:  # a whole group of nibbles stays within 16 bits: 16 * 15 * 127
            pairs = _pair_sums(weights, activations, signed=False)
            self._pairs = pairs if self._pairs is None else self._pairs + pairs

    def result(self) -> Value:
        return self._total if self._pairs is None else self._total + _widen_pairs(self._pairs)


def _neighbours(x: Value) -> Sequence[Value]:
    return [x.pick(range(first, x.lanes, 2)) for first in (0, 1)]


def _pair_sums(weights: Value, activations: Value, signed: bool) -> Value:
    """Adjacent products added in 16 bits. Activations are within 127, so even a weight of -128 fits."""
    isa = current_isa()
    if isa.family != "x86":
        even, odd = _neighbours(weights.convert("sext", I16) * activations.convert("sext", I16))
        return even + odd
    if signed:  # the instruction's first operand is unsigned, so the weight's sign moves to the activation
        if isa.lanes == 8:
            activations = intrinsic("llvm.x86.avx2.psign.b", weights.ir.type, activations, weights)
        else:
            activations = where(weights < 0, -activations, activations)
        weights = where(weights < 0, -weights, weights)
    name = "llvm.x86.avx2.pmadd.ub.sw" if isa.lanes == 8 else "llvm.x86.avx512.pmaddubs.w.512"
    return intrinsic(name, vector(I16, 2 * isa.lanes), weights, activations)


def _widen_pairs(pairs: Value) -> Value:
    isa = current_isa()
    if isa.family != "x86":
        even, odd = _neighbours(pairs.convert("sext", I32))
        return even + odd
    name = "llvm.x86.avx2.pmadd.wd" if isa.lanes == 8 else "llvm.x86.avx512.pmaddw.d.512"
    return intrinsic(name, vector(I32, isa.lanes), pairs, constant(1, I16, pairs.lanes))
