"""The float32 functions of the specification, from correctly rounded operations only."""

import math

from samebits.numerics.arithmetic import Arithmetic, Lanes

ROUNDER = 12582912.0  # 1.5 * 2^23: adding it leaves the nearest integer in the low bits
ROUNDER_BITS = 0x4B400000
MAGNITUDE_BITS = 0x7FFFFFFF
NEGLIGIBLE = 1 / (1 << 100)

_LOG2_E = 1.4426950408889634
_LN2_HIGH = 0.693359375  # nine bits, so its products with exponents are exact
_LN2_LOW = -2.1219444005469057e-4
_SQRT_HALF_BITS = 0x3F3504F3
_ONE_BITS = 0x3F800000
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_STEP = 1 / (1 << 24)


def fma_in_float64(m: Arithmetic, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """A correctly rounded float32 a * b + c where there is no such instruction: exact product, sum rounded to odd."""
    product, addend = m.to_float64(a) * m.to_float64(b), m.to_float64(c)
    total = product + addend
    share = total - product
    error = (product - (total - share)) + (addend - share)  # NaN when the total is not finite
    bits = m.bits(total)
    odd = (bits - ((bits ^ m.bits(error)) >> 63)) | 1
    return m.to_float32(m.from_bits(m.where((error < 0) | (error > 0), odd, bits)))


def magnitude(m: Arithmetic, x: Lanes) -> Lanes:
    return m.from_bits(m.bits(x) & MAGNITUDE_BITS)


def exp(m: Arithmetic, x: Lanes) -> Lanes:
    """0 below -64, infinite above 88, NaN for NaN."""
    clamped = m.where(x < -64.0, -64.0, x)  # keeps denormals, which are slow, out of the discarded lanes
    shifted = m.fma(clamped, _LOG2_E, ROUNDER)
    n = shifted - ROUNDER
    r = m.fma(n, -_LN2_LOW, m.fma(n, -_LN2_HIGH, clamped))
    series = m.fma(r, 1 / 5040, 1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = m.fma(series, r, coefficient)
    power = m.from_bits((m.bits(shifted) << 23) + _ONE_BITS)
    return m.where(x < -64.0, 0.0, m.where(x > 88.0, math.inf, series * power))


def log(m: Arithmetic, x: Lanes) -> Lanes:
    """For positive normal x."""
    moved = m.bits(x) + (_ONE_BITS - _SQRT_HALF_BITS)
    exponent = m.to_float32(moved >> 23) - 127.0
    f = m.from_bits((moved & 0x7FFFFF) + _SQRT_HALF_BITS) - 1.0
    s = f / (f + 2.0)
    square = s * s
    series = m.fma(m.fma(m.fma(square, 2 / 9, 2 / 7), square, 2 / 5), square, 2 / 3)
    fraction = m.fma(s, m.fma(series, square, -f), f)  # 2 atanh(s), using 2s = f - s f
    return m.fma(exponent, _LN2_HIGH, m.fma(exponent, _LN2_LOW, fraction))


def gated_silu(m: Arithmetic, gate: Lanes, up: Lanes) -> Lanes:
    return gate / (exp(m, -gate) + 1.0) * up


def gelu(m: Arithmetic, x: Lanes) -> Lanes:
    """The tanh form, as x * sigmoid(2 sqrt(2 / pi) (x + 0.044715 x^3))."""
    return x / (exp(m, x * m.fma(x * x, -0.07135481627260025, -1.5957691216057308)) + 1.0)


def step_size(m: Arithmetic, x: Lanes, least: Lanes, most: Lanes) -> Lanes:
    """log(1 + exp(x)), clamped."""
    small = exp(m, m.where(x > 0.0, -x, x))
    one_more = small + 1.0
    rounded = one_more - 1.0  # the ratio below puts back what rounding lost
    step = m.where(x > 0.0, x, 0.0) + m.where(rounded > 0.0, log(m, one_more) * (small / rounded), small)
    return m.where(step < least, least, m.where(step > most, most, step))


def advance(m: Arithmetic, state: Lanes, decay: Lanes, push: Lanes, b: Lanes) -> Lanes:
    """One token of a recurrence."""
    return unless_faded(m, decay_and_push(m, state, decay, push, b))


def decay_and_push(m: Arithmetic, state: Lanes, decay: Lanes, push: Lanes, b: Lanes) -> Lanes:
    return m.fma(push, b, state * decay)


def unless_faded(m: Arithmetic, state: Lanes) -> Lanes:
    """Clears a state before it turns into slow denormals."""
    return m.where(magnitude(m, state) < NEGLIGIBLE, 0.0, state)


def random_bits(key: Lanes, counter: Lanes) -> Lanes:
    """Output `counter` of SplitMix64 started at `key`, on 64-bit unsigned lanes."""
    z = counter * _GOLDEN_RATIO + key
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def gumbel(m: Arithmetic, bits: Lanes) -> Lanes:
    """-log(-log(1 - v)) for a uniform v of 48 bits. Small v is the upper tail, where float32 is finest."""
    low = (m.to_float32((bits >> 16) & 0xFFFFFF) + 0.5) * _STEP
    v = (m.to_float32(bits >> 40) + low) * _STEP
    v = m.where(v < 1.0, v, 1.0 - _STEP)
    u = 1.0 - v
    rounded = 1.0 - u  # the v that u stands for; the ratio below puts back what rounding u lost
    return -log(m, m.where(rounded > 0.0, -log(m, u) * (v / rounded), v))
