"""Reads weights. A matrix is cut into panels of 32 outputs, and a panel into units of 64 inputs, in 32-bit words.

A *pair* is two numbers for each output: one line of 32 words at 16 bits, and two lines at 32. A unit of floats is 32
pairs. A unit of codes is [group, output, 32] bytes, or [output, 32] bytes whose low nibbles are the first group; then a
pair of scales; then a pair of offsets, or a line of four multipliers.
"""

import triton
import triton.language as tl

from samebits.backends.gpu.kernels.common import Value

PANEL = tl.constexpr(32)
_NIBBLES_PTX = tl.constexpr(
    (
        "and.b32 $0, $1, 0x0f0f0f0f;",
        "shr.b32 $0, $1, 4; and.b32 $0, $0, 0x0f0f0f0f;",
        "shl.b32 $0, $1, 4; and.b32 $0, $0, 0xf0f0f0f0;",
        "and.b32 $0, $1, 0xf0f0f0f0;",
    )
)


@triton.jit
def load_pair(words: Value, live: Value, TYPE: tl.constexpr) -> tuple[Value, Value]:
    word = tl.load(words, live, 0)
    if TYPE == "float32":
        return word.to(tl.float32, bitcast=True), tl.load(words + PANEL, live, 0).to(tl.float32, bitcast=True)
    elif TYPE == "bfloat16":
        return (word << 16).to(tl.float32, bitcast=True), (word & -65536).to(tl.float32, bitcast=True)
    else:
        low, high = word.to(tl.int16).to(tl.float16, bitcast=True), (word >> 16).to(tl.int16)
        return low.to(tl.float32), high.to(tl.float16, bitcast=True).to(tl.float32)


@triton.jit
def nibbles(packed: Value, GROUP: tl.constexpr, SIGNED: tl.constexpr, SM: tl.constexpr) -> Value:
    """One group's codes. Signed ones come times 16, which keeps their sign without extending it."""
    if SM:  # four bytes at once, which the compiler does not find
        return tl.inline_asm_elementwise(_NIBBLES_PTX[2 * SIGNED + GROUP], "=r,r", [packed], tl.int8, True, 4)
    elif SIGNED:
        return packed & -16 if GROUP else packed << 4
    else:
        return (packed >> 4 if GROUP else packed) & 15


@triton.jit
def multiplier(word: Value, index: Value) -> Value:
    return word << (24 - 8 * index) >> 24
