"""Operations that must be correctly rounded, even where there is no instruction for them."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from samebits.native.control import Module, strips
from samebits.native.float_mode import standard_floats
from samebits.native.isa import available_isas
from samebits.native.lanes import NATIVE, load_floats, to_float16
from samebits.native.library import Library, optimised_module, target_machine
from samebits.native.values import F32, I64, POINTER
from samebits.numerics import functions
from samebits.numerics.arrays import ARRAYS


def define_operations(module: Module):
    @module.function(POINTER, I64, POINTER, POINTER, POINTER)
    def fma(target, count, a, b, c):
        for i, lanes in strips(count):
            (target + 4 * i).store(NATIVE.fma(*((x + 4 * i).load(F32, lanes) for x in (a, b, c))))

    @module.function(POINTER, I64, POINTER)
    def narrow(target, count, source):
        for i, lanes in strips(count):
            (target + 2 * i).store(to_float16((source + 4 * i).load(F32, lanes)))

    @module.function(POINTER, I64, POINTER)
    def widen(target, count, source):
        for i, lanes in strips(count):
            (target + 4 * i).store(load_floats(source + 2 * i, "float16", lanes))

    @module.function(POINTER, I64, POINTER)
    def exp(target, count, source):
        for i, lanes in strips(count):
            (target + 4 * i).store(functions.exp(NATIVE, (source + 4 * i).load(F32, lanes)))

    @module.function(POINTER, I64, POINTER)
    def gumbel(target, count, source):
        for i, lanes in strips(count):
            (target + 4 * i).store(functions.gumbel(NATIVE, (source + 8 * i).load(I64, lanes)))


@pytest.fixture(autouse=True)
def quiet():
    with standard_floats():
        yield


@pytest.fixture(scope="module", params=available_isas(), ids=lambda isa: isa.name)
def native(request):
    machine = target_machine(request.param)  # not through the cache, which would not notice edits to this file
    library = Library(
        request.param, machine.emit_object(optimised_module(define_operations, request.param, (), machine))
    )

    def apply(name, *arrays, dtype=np.float32):
        result = np.empty(len(arrays[0]), dtype)
        library.function(name, 2 + len(arrays))(result.ctypes.data, len(result), *(x.ctypes.data for x in arrays))
        return result

    return apply


def exact_fma(a, b, c):
    if not np.isfinite([a, b, c]).all() or (total := Fraction(a) * Fraction(b) + Fraction(c)) == 0:
        return a * b + c  # float64 is exact here, and knows the sign of a zero
    exponent = abs(total.numerator).bit_length() - total.denominator.bit_length()  # the denominator is a power of two
    step = Fraction(2) ** max(exponent - 23, -149)
    return np.copysign(float(round(total / step) * step), float(total))


@pytest.fixture(scope="module")
def fma_cases():
    special = [0.0, -0.0, 1.0, -1.5, 1e-45, -1.1754942e-38, 1.1754944e-38, 3.4028235e38, -3.4028235e38, np.inf, np.nan]
    cases = list(itertools.product(special, repeat=3))
    # Products a hair under or over half a step of the addend, or exactly that: float64 would round all to a tie.
    pairs = [(1 + 2.0**-23, 1 - 2.0**-23), (641 / 512, 6700417 / 2**23), (1.0, 1.0)]
    for (a, b), step, sign in itertools.product(pairs, (-149, -148, -60, -23, 104), (1, -1)):
        for steps in (0, 1, 2, 2**22 + 1, 2**23 - 1, 2**23, 2**23 + 1, 2**23 + 2, 2**24 - 1):
            cases.append((a * 2.0 ** (step // 2), sign * b * 2.0 ** (step - step // 2 - 1), steps * 2.0**step))
    generator = np.random.default_rng(0)
    a, b = (generator.normal(size=(2, 3000)) * 2.0 ** generator.integers(-75, 10, (2, 3000))).astype(np.float32)
    cases += [*zip(a, b, -(a * b), strict=True), *zip(a, b, np.roll(a * b, 1), strict=True)]
    operands = np.array(cases, np.float32)
    with np.errstate(all="ignore"):
        return operands.T.copy(), np.array([exact_fma(*case) for case in operands.tolist()]).astype(np.float32)


def assert_same(found, expected):
    """Bit for bit, except that any NaN is as good as another."""
    found, expected = (np.where(np.isnan(x), np.nan, x).view(f"u{x.itemsize}") for x in (found, expected))
    np.testing.assert_array_equal(found, expected, strict=True)


def test_the_cases_defeat_plain_float64(fma_cases):
    (a, b, c), exact = fma_cases
    assert (np.isfinite(exact) & ((a.astype(np.float64) * b + c).astype(np.float32) != exact)).sum() > 20


def test_array_fma(fma_cases):
    operands, exact = fma_cases
    assert_same(ARRAYS.fma(*operands), exact)
    assert_same(functions.fma_in_float64(ARRAYS, *operands), exact)


def test_native_fma(native, fma_cases):
    operands, exact = fma_cases
    assert_same(native("fma", *operands), exact)


def test_every_float16_widens_exactly(native):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_same(native("widen", halves), halves.astype(np.float32))


def test_rounding_to_float16_at_and_around_every_tie(native):
    halves = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32), np.float32(65536))
    ties = (halves[:-1] + halves[1:]) / 2
    special = np.array([1e-45, 1e-30, 1e38, np.inf, np.nan], np.float32)
    x = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), special])
    x = np.concatenate([x, -x])
    assert_same(native("narrow", x, dtype=np.float16), x.astype(np.float16))


def test_native_functions_equal_the_array_ones(native):
    noise = functions.random_bits(1, np.arange(100_003, dtype=np.uint64))
    x = np.concatenate([noise.view(np.float32), np.linspace(-70, 90, 100_001, dtype=np.float32)])
    assert_same(native("exp", x), functions.exp(ARRAYS, x))
    noise = np.concatenate([noise, noise >> (noise & np.uint64(63)), ~(noise >> (noise & np.uint64(63)))])
    assert_same(native("gumbel", noise), functions.gumbel(ARRAYS, noise))
