import hashlib

import mpmath
import numpy as np
import pytest

from samebits.numerics import binary64


def spread(low, high, count=2000):
    """Evenly scattered points, made without a random generator so that the digest below holds everywhere."""
    return low + (high - low) * (np.arange(1, count + 1) * 2654435761 % 4294967291 / 4294967291)


def errors(results, function, *arguments):
    with mpmath.workprec(120):
        exact = map(function, *(argument.tolist() for argument in arguments))
        return np.array([float(abs(result - value)) for result, value in zip(results.tolist(), exact, strict=True)])


@pytest.mark.parametrize("x", [spread(-700, 709), spread(-1, 1), spread(-1e-9, 1e-9)])
def test_exp_is_within_one_ulp(x):
    result = binary64.exp(x)
    assert np.all(errors(result, mpmath.exp, x) < np.spacing(result))


@pytest.mark.parametrize(
    "x", [np.ldexp(spread(1, 2), np.arange(-1070, 930)), spread(0.5, 2), spread(1 - 1e-9, 1 + 1e-9), spread(1, 1e308)]
)
def test_log_is_within_one_ulp(x):
    result = binary64.log(x)
    assert np.all(errors(result, mpmath.log, x) < np.spacing(abs(result)))


def test_power_loses_accuracy_only_with_the_size_of_its_logarithm():
    base, exponent = spread(1, 1e7), spread(-1, 1)[::-1]
    result = binary64.power(base, exponent)
    bound = (1 + 3 * abs(exponent * np.log(base))) * np.spacing(result)
    assert np.all(errors(result, mpmath.power, base, exponent) < bound)


@pytest.mark.parametrize(
    "x",
    [spread(-7, 7), spread(0, 2**24), spread(0, binary64.MAX_ANGLE), np.rint(spread(0, 2**26)) * (np.pi / 2)],
    ids=["small", "positions", "largest", "near zeros"],
)
def test_sin_and_cos_are_within_2_to_the_minus_52(x):
    sin, cos = binary64.sin_cos(x)
    assert errors(sin, mpmath.sin, x).max() < 2**-52
    assert errors(cos, mpmath.cos, x).max() < 2**-52


@pytest.mark.filterwarnings("error")
def test_special_values():
    inf, nan = np.inf, np.nan
    np.testing.assert_array_equal(binary64.exp([0, -inf, -800, 710, inf, nan]), [1, 0, 0, inf, inf, nan])
    np.testing.assert_array_equal(binary64.log([1, 0, -1, inf, nan]), [0, -inf, nan, inf, nan])
    assert binary64.power(10000, 0) == 1
    assert binary64.sin_cos(0) == (0, 1)


@pytest.mark.parametrize("angle", [2.0**28, np.inf, np.nan])
def test_angles_that_cannot_be_reduced_accurately_are_refused(angle):
    with pytest.raises(ValueError, match="angles"):
        binary64.sin_cos([1.0, angle])


def test_bits_are_the_same_on_every_machine():
    x = spread(1e-3, 600)
    results = [binary64.exp(x), binary64.log(x), binary64.power(x, -x / 600), *binary64.sin_cos(x * 20000)]
    assert hashlib.sha256(np.array(results, "<f8").tobytes()).hexdigest()[:16] == "af5ae1579f8ab11b"
