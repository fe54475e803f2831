"""Operations on vectors, each with the same result on every instruction set."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from samebits.native.values import (
    F16,
    F32,
    F64,
    I16,
    I32,
    I64,
    VOID,
    Value,
    alike,
    builder,
    constant,
    current_isa,
    intrinsic,
)
from samebits.numerics.functions import MAGNITUDE_BITS, ROUNDER, ROUNDER_BITS, fma_in_float64
from samebits.numerics.order import halving_sum

CACHE_LINE = 64


class _BFloat16(ir.Type):
    """llvmlite has no class for LLVM's type."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat16)


class NativeArithmetic:
    def fma(self, a: Any, b: Any, c: Any) -> Value:
        a, b, c = alike(a, b, c)
        if current_isa().family == "portable":  # LLVM would call the C library
            return fma_in_float64(self, a, b, c)
        return intrinsic("llvm.fma.{}", a.ir.type, a, b, c)

    def where(self, condition: Value, yes: Any, no: Any) -> Value:
        yes, no = alike(yes, no)
        lanes = max(condition.lanes, yes.lanes)
        return Value(builder().select(condition.ir, yes.broadcast(lanes).ir, no.broadcast(lanes).ir))

    def bits(self, x: Value) -> Value:
        return x.view(I32 if x.element == F32 else I64)

    def from_bits(self, x: Value) -> Value:
        return x.view(F32 if x.element == I32 else F64)

    def to_float32(self, x: Value) -> Value:
        return x.convert("fptrunc", F32) if x.is_float else x.convert("trunc", I32).convert("sitofp", F32)

    def to_float64(self, x: Value) -> Value:
        return x.convert("fpext", F64)


NATIVE = NativeArithmetic()
fma, where = NATIVE.fma, NATIVE.where


def minimum(a: Any, b: Any) -> Value:
    a, b = alike(a, b)
    return where(a < b, a, b)


def maximum(a: Any, b: Any) -> Value:
    a, b = alike(a, b)
    return where(a > b, a, b)


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def sqrt(x: Value) -> Value:
    return intrinsic("llvm.sqrt.{}", x.ir.type, x)


def zeros(lanes: int) -> Value:
    return constant(0.0, F32, lanes)


def lane_numbers(start: Value | int = 0) -> Value:
    """start, start + 1, ... as 32-bit integers."""
    lanes = current_isa().lanes
    return constant(list(range(lanes)), I32, lanes) + (
        start.convert("trunc", I32) if isinstance(start, Value) else start
    )


def lanes_below(start: Value | int, limit: Value) -> Value:
    """Which lanes of a vector that begins at index `start` lie before `limit`."""
    return lane_numbers(start) < limit.convert("trunc", I32)


def magnitude_bits(x: Value) -> Value:
    """Ordered as the magnitudes are, with NaN above infinity."""
    return x.view(I32) & MAGNITUDE_BITS


def nearest_integer(x: Value) -> Value:
    """For magnitudes under 2^22; any other input gives some integer, never undefined behaviour."""
    return (x + ROUNDER).view(I32) - ROUNDER_BITS


def fold_lanes(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    while x.lanes > 1:
        half = x.lanes // 2
        x = combine(x.pick(range(half)), x.pick(range(half, 2 * half)))
    return x


def tree_sum(vectors: Sequence[Value]) -> Value:
    """The halving tree over all lanes of consecutive vectors."""
    return fold_lanes(halving_sum(vectors), lambda low, high: low + high)


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Of as many vectors as each has lanes."""
    count = len(rows)
    half = count // 2
    zips = [[start + i // 2 + i % 2 * count for i in range(count)] for start in (0, half)]
    for _ in range(count.bit_length() - 1):
        rows = [rows[i].pick(order, rows[i + half]) for i in range(half) for order in zips]
    return list(rows)


def in_order(x: Value) -> Value:
    """The same vector, computed here. LLVM would otherwise finish one integer sum at a time, and spill its operands."""
    register = {"x86": "v", "arm": "w"}.get(current_isa().family)
    if register is None:
        return x
    return Value(builder().asm(ir.FunctionType(x.ir.type, [x.ir.type]), "", f"={register},0", [x.ir], True))


def add_pair_products(total: Value, a: Value, b: Value) -> Value:
    """Where `pair_dot`: an fma of the words' upper halves as bfloat16, then one of their lower halves."""
    halves = (Value(builder().bitcast(x.ir, ir.VectorType(_BFloat16(), 2 * x.lanes))) for x in (a, b))
    return intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", total.ir.type, total, *halves)


def prefetch(pointer: Value) -> None:
    intrinsic("llvm.prefetch.p0", VOID, pointer, *(constant(flag, I32) for flag in (0, 2, 1)))


def load_floats(pointer: Value, dtype: str, lanes: int) -> Value:
    """Consecutive values of a stored float type, widened exactly."""
    if dtype == "float32":
        return pointer.load(F32, lanes)
    if dtype == "float16" and current_isa().family != "portable":
        return pointer.load(F16, lanes).convert("fpext", F32)
    bits = pointer.load(I16, lanes).convert("zext", I32)
    if dtype == "bfloat16":
        return (bits << 16).view(F32)
    shifted = (bits & 0x7FFF) << 13
    rebiased = (shifted.view(F32) * float(1 << 112)).view(I32)
    return (where(shifted >= 0x0F800000, shifted | 0x7F800000, rebiased) | (bits & 0x8000) << 16).view(F32)


def to_float16(x: Value) -> Value:
    """Rounds to nearest even, and gives the bits."""
    if current_isa().family != "portable":
        return x.convert("fptrunc", F16).view(I16)
    size = magnitude_bits(x)
    denormal = (size.view(F32) + 0.5).view(I32) - 0x3F000000
    normal = (size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13
    special = where(size > 0x7F800000, constant(0x7E00, I32), 0x7C00)
    result = where(size >= 0x47800000, special, where(size < 0x38800000, denormal, normal))
    return (result | (x.view(I32) >> 16) & 0x8000).convert("trunc", I16)
