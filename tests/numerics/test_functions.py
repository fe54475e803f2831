"""Error bounds of the float32 functions, against float64."""

import numpy as np
import pytest
from scipy import stats

from samebits.native.float_mode import standard_floats
from samebits.numerics import functions
from samebits.numerics.arrays import ARRAYS


@pytest.fixture(autouse=True)
def quiet():
    with standard_floats():
        yield


def spread(low, high, count=400_000):
    """Evenly spaced among all the float32 values between two positive ones."""
    first, last = np.array([low, high], np.float32).view(np.uint32).tolist()
    return np.linspace(first, last, count).astype(np.uint32).view(np.float32)


def ulps(found, exact):
    assert found.dtype == np.float32
    return (abs(found - exact) / np.spacing(abs(exact).astype(np.float32))).max()


def test_exp(record_property):
    x = np.concatenate([np.linspace(-64, 88, 1_000_000, dtype=np.float32), spread(1e-45, 88), -spread(1e-45, 64)])
    error = ulps(functions.exp(ARRAYS, x), np.exp(x.astype(np.float64)))
    record_property("ulps", error)
    assert error < 1


def test_exp_at_its_edges():
    x = np.array([0, -0.0, -64.00001, -1e38, -np.inf, 88.00001, 1e38, np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(functions.exp(ARRAYS, x), [1, 1, 0, 0, 0, np.inf, np.inf, np.inf, np.nan])


def test_log(record_property):
    x = np.concatenate([spread(1.1754944e-38, 3.4e38), spread(0.5, 2, 1_000_000), spread(0.999, 1.001, 30_000)])
    error = ulps(functions.log(ARRAYS, x), np.log(x.astype(np.float64)))
    record_property("ulps", error)
    assert error < 2
    assert functions.log(ARRAYS, np.ones(1, np.float32)) == 0


def test_gated_silu(record_property):
    gate = np.concatenate([np.linspace(-80, 80, 500_000, dtype=np.float32), spread(1e-30, 1e30), -spread(1e-30, 80)])
    up = np.random.default_rng(0).uniform(0.5, 2, len(gate)).astype(np.float32)
    exact = gate / (1 + np.exp(-gate.astype(np.float64))) * up
    error = ulps(functions.gated_silu(ARRAYS, gate, up), exact)
    record_property("ulps", error)
    assert error < 5
    assert not functions.gated_silu(ARRAYS, -spread(88.1, 3e38, 100), np.float32(1)).any()


def test_random_bits_are_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # for the seed 1234567
    assert functions.random_bits(1234567, np.arange(1, 4, dtype=np.uint64)).tolist() == published


def gumbel_error(uniforms):
    exact = -np.log(-np.log1p(-(uniforms + 0.5) / 2.0**48))
    return abs(functions.gumbel(ARRAYS, uniforms << np.uint64(16)) - exact).max()


def test_gumbel_in_the_body_and_the_upper_tail(record_property):
    body = np.linspace(0, 0.99 * 2**48, 500_000).astype(np.uint64)
    tail = np.concatenate([np.arange(1000), np.geomspace(1000, 2**44, 500_000)]).astype(np.uint64)
    record_property("errors", (gumbel_error(body), gumbel_error(tail)))
    assert gumbel_error(body) < 2e-6
    assert gumbel_error(tail) < 3e-6  # values reach 34, where float32 steps by 3.8e-6


def test_gumbel_is_finite_at_both_ends():
    highest, lowest = functions.gumbel(ARRAYS, np.array([0, 2**64 - 1], np.uint64))
    assert highest == pytest.approx(49 * np.log(2)) and lowest == pytest.approx(-np.log(24 * np.log(2)))


def test_noise_has_the_gumbel_distribution():
    noise = functions.gumbel(ARRAYS, functions.random_bits(5, np.arange(300_000, dtype=np.uint64)))
    assert stats.kstest(noise, stats.gumbel_r.cdf).pvalue > 1e-3
