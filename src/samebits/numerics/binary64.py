"""Float64 functions for building tables, with the same bits on every machine.

libm and NumPy round transcendentals differently from one platform to the next. These use only operations
whose results IEEE 754 fixes, one NumPy call each, so nothing can be fused or reordered.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

MAX_ANGLE = 1 << 27

# Each constant is a sum of parts. All but the last are short enough that their whole multiples are exact.
_LN2_HIGH, _LN2_LOW = map(float.fromhex, ("0x1.62e42ff000000p-1", "-0x1.718432a1b0e26p-35"))
_HALF_PI_PARTS = tuple(
    map(
        float.fromhex,
        ("0x1.921fb58000000p+0", "-0x1.dde9740000000p-27", "0x1.1a62630000000p-54", "0x1.8a2e03707344ap-81"),
    )
)


def exp(x: ArrayLike) -> np.ndarray:
    """Within 1 ulp. Overflows to infinity, underflows to zero and passes NaN on."""
    x = np.asarray(x, np.float64)
    x = np.where(x > 710.0, 710.0, np.where(x < -746.0, -746.0, x))
    twos = np.rint(np.where(x == x, x, 0.0) / (_LN2_HIGH + _LN2_LOW))
    high, low = x - twos * _LN2_HIGH, twos * _LN2_LOW
    r = high - low
    tail = r * r * _polynomial(r, [1 / math.factorial(n) for n in range(2, 15)])
    with np.errstate(over="ignore", under="ignore"):
        return np.ldexp(1.0 + (high + (tail - low)), twos.astype(np.int32))


def log(x: ArrayLike) -> np.ndarray:
    """Within 1 ulp. Gives minus infinity at zero and NaN below it."""
    x = np.asarray(x, np.float64)
    regular = (x > 0.0) & (x < np.inf)
    mantissa, exponent = np.frexp(np.where(regular, x, 1.0))
    small = mantissa < math.sqrt(0.5)
    f = np.where(small, mantissa + mantissa, mantissa) - 1.0
    twos = (exponent - small).astype(np.float64)
    # log(1 + f) = 2 atanh(s), arranged as in fdlibm so that the largest term, f, is exact.
    s = f / (2.0 + f)
    tail = s * s * _polynomial(s * s, [2 / n for n in range(3, 25, 2)])
    half_square = 0.5 * f * f
    result = twos * _LN2_HIGH + (f - (half_square - (s * (half_square + tail) + twos * _LN2_LOW)))
    return np.where(regular, result, np.where(x == 0.0, -np.inf, np.where(x > 0.0, np.inf, np.nan)))


def power(base: ArrayLike, exponent: ArrayLike) -> np.ndarray:
    """For a positive base. Within 1 + 3 |exponent * log(base)| ulp."""
    return exp(np.asarray(exponent, np.float64) * log(base))


def sin_cos(x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """For |x| up to MAX_ANGLE. The absolute error is below 2^-52."""
    x = np.asarray(x, np.float64)
    if not np.all((x >= -MAX_ANGLE) & (x <= MAX_ANGLE)):
        raise ValueError(f"sin_cos needs angles of at most {MAX_ANGLE}")
    quarter_turns = np.rint(x / (math.pi / 2))
    first, second, third, fourth = (quarter_turns * part for part in _HALF_PI_PARTS)
    r = ((x - first) - second) - (third + fourth)
    square = r * r
    sin = r - r * square * _polynomial(-square, [1 / math.factorial(n) for n in range(3, 19, 2)])
    cos = 1.0 - square * _polynomial(-square, [1 / math.factorial(n) for n in range(2, 20, 2)])
    quadrant = quarter_turns.astype(np.int64) & 3
    return np.choose(quadrant, [sin, cos, -sin, -cos]), np.choose(quadrant, [cos, -sin, -cos, sin])


def _polynomial(x: np.ndarray, coefficients: list[float]) -> np.ndarray:
    """Horner's rule. The constant term comes first."""
    result = np.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result
