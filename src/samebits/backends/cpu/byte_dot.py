"""Sums of byte products for each instruction set. They are exact integers, so every way gives the same bits.

A word of weights holds four bytes for one output. It is used in one or two *layers*, each of which meets one word of
activations.
"""

from collections.abc import Sequence

from samebits.native.isa import Isa
from samebits.native.lanes import in_order
from samebits.native.values import I8, I16, I32, Value, constant, current_isa, intrinsic, vector
from samebits.numerics.formats import GroupedFormat

_SDOT = "llvm.aarch64.neon.sdot.v4i32.v16i8"


def stored_offset(isa: Isa, form: GroupedFormat) -> int:
    """What is added to a weight's code in memory: codes below a byte, and VNNI's first operand, are unsigned."""
    return -form.lowest if form.bits < 8 or (isa.family == "x86" and isa.byte_dot) else 0


def activation_bytes(isa: Isa, bits: int) -> int:
    """Without VNNI, x86's byte product saturates on whole bytes, so they are multiplied as 16-bit numbers."""
    return 2 if bits == 8 and isa.family == "x86" and not isa.byte_dot else 1


def stored_activations(codes: Value, bits: int) -> Value:
    if activation_bytes(current_isa(), bits) == 1:
        return codes.convert("trunc", I8)
    return codes.pick(four + i for four in range(0, codes.lanes, 4) for i in (0, 2, 1, 3)).convert("trunc", I16)


def layers_of(words: Value, bits: int) -> list[Value]:
    if activation_bytes(current_isa(), bits) == 2:  # the even bytes, then the odd, each times 256
        return [words.view(I16) << 8, words.view(I16) & 0xFF00]
    return [words]


class ByteDot:
    """Adds up products within one group in each 32-bit lane."""

    def __init__(self, correction: Value | None, bits: int) -> None:
        """`correction` points to the term that cancels the weights' stored offset, if they have one."""
        self._correction, self._bits = correction, bits
        self._total: Value | None = None
        self._narrow: list[Value] = []  # a running sum in 16 bits, after each of its terms

    def add(self, weights: Value, activations: Value) -> None:
        isa = current_isa()
        activations = activations.broadcast(isa.lanes)
        if isa.byte_dot:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * isa.lanes}" if isa.family == "x86" else _SDOT
            total = self._so_far()
            self._total = in_order(intrinsic(name, total.ir.type, total, weights.view(I8), activations.view(I8)))
        elif activation_bytes(isa, self._bits) == 2:
            self._total = in_order(self._so_far() + _wide_pair_sums(weights, activations.view(I16)))
        else:
            term = _pair_sums(weights.view(I8), activations.view(I8))
            self._narrow.append(in_order(self._narrow[-1] + term if self._narrow else term))
            if len(self._narrow) >= 128 >> self._bits:  # each term is below 2 * 127 * 2^bits
                self._total, self._narrow = self._so_far() + _widen_pairs(self._narrow[-1]), []

    def result(self) -> Value:
        assert self._total is not None and not self._narrow
        return self._total.signed_shift(8) if activation_bytes(current_isa(), self._bits) == 2 else self._total

    def _so_far(self) -> Value:
        if self._total is not None:
            return self._total
        start = constant(0, I32) if self._correction is None else self._correction.load(I32)
        return start.broadcast(current_isa().lanes)


def _neighbours(x: Value) -> Sequence[Value]:
    return [x.pick(range(first, x.lanes, 2)) for first in (0, 1)]


def _pair_sums(weights: Value, activations: Value) -> Value:
    """Adjacent products added in 16 bits. Activations are within 127, so even a weight of -128 fits."""
    isa = current_isa()
    if isa.family != "x86":
        even, odd = _neighbours(weights.convert("sext", I16) * activations.convert("sext", I16))
        return even + odd
    name = "llvm.x86.avx2.pmadd.ub.sw" if isa.lanes == 8 else "llvm.x86.avx512.pmaddubs.w.512"
    return intrinsic(name, vector(I16, 2 * isa.lanes), weights, activations)


def _wide_pair_sums(a: Value, b: Value) -> Value:
    name = "llvm.x86.avx2.pmadd.wd" if a.lanes == 16 else "llvm.x86.avx512.pmaddw.d.512"
    return intrinsic(name, vector(I32, a.lanes // 2), a, b)


def _widen_pairs(pairs: Value) -> Value:
    if current_isa().family == "x86":
        return _wide_pair_sums(pairs, constant(1, I16, pairs.lanes))
    even, odd = _neighbours(pairs.convert("sext", I32))
    return even + odd
