"""How far quantised weights and activations may be from the originals."""

import numpy as np
import pytest

from samebits.backends import reference_ops
from samebits.native.float_mode import standard_floats
from samebits.numerics.order import GROUP
from samebits.numerics.quantize import QUANTIZERS

GENERATOR = np.random.default_rng(0)
SAMPLES = {
    "normal": GENERATOR.normal(size=(2000, GROUP)).astype(np.float32),
    "heavy tails": GENERATOR.standard_t(3, size=(2000, GROUP)).astype(np.float32),
}


@standard_floats()
def restored(groups, mode):
    stored = reference_ops.quantize(groups, mode)
    half = 1 << (QUANTIZERS[mode].bits - 1)
    assert -half <= stored.codes.min() and stored.codes.max() < half
    return (stored.codes * stored.scales[..., None].astype(np.float64)).reshape(groups.shape)


def rms_error(found, groups):
    return np.linalg.norm(found - groups) / np.linalg.norm(groups)


@pytest.mark.parametrize("sample", SAMPLES)
def test_int8_is_within_half_a_step(sample, record_property):
    groups = SAMPLES[sample]
    step = abs(groups).max(axis=1, keepdims=True) / 127 * (1 + 2**-7)  # the scale is rounded up to a bfloat16
    record_property("rms", rms_error(restored(groups, "int8"), groups))
    assert (abs(restored(groups, "int8") - groups) <= step / 2 * (1 + 1e-4)).all()


@pytest.mark.parametrize("sample", SAMPLES)
def test_int4_beats_plain_rounding(sample, record_property):
    groups = SAMPLES[sample]
    step = np.take_along_axis(groups, abs(groups).argmax(axis=1)[:, None], axis=1) / -8
    found, plain = restored(groups, "int4"), np.clip(np.rint(groups / step), -8, 7) * step
    record_property("rms", (rms_error(found, groups), rms_error(plain, groups)))
    assert rms_error(found, groups) < rms_error(plain, groups)
    assert (abs(found - groups) <= 2 * abs(step)).all()


@pytest.mark.parametrize("mode", QUANTIZERS)
@pytest.mark.parametrize("factor", [2.0**-90, 2.0**100])
def test_magnitude_does_not_matter(mode, factor):
    groups = SAMPLES["normal"][:100]
    np.testing.assert_array_equal(restored(groups * np.float32(factor), mode), restored(groups, mode) * factor)


@pytest.mark.parametrize("mode", QUANTIZERS)
def test_negligible_groups_vanish_and_non_finite_ones_do_not(mode):
    groups = np.zeros((5, GROUP), np.float32)
    groups[:, 7] = [0, 1e-35, np.inf, -np.inf, np.nan]
    found = restored(groups, mode)
    assert not found[:2].any() and np.isnan(found[2:]).all()


@pytest.mark.parametrize("mode", QUANTIZERS)
@standard_floats()
def test_a_product_errs_only_by_the_rounding_of_its_activations(mode):
    weights, x = SAMPLES["normal"].reshape(-1, 10 * GROUP), SAMPLES["heavy tails"][:50]
    exact = restored(weights, mode)
    half_steps = np.broadcast_to(abs(x).max(axis=1, keepdims=True) / 254, x.shape).reshape(5, -1)
    x = x.reshape(5, -1)
    error = reference_ops.linear(x, reference_ops.quantize(weights, mode)) - x @ exact.T
    assert (abs(error) <= half_steps @ abs(exact).T).all()
    uniform_rounding = np.sqrt((half_steps**2 @ (exact**2).T / 3).mean())
    assert error.std() == pytest.approx(uniform_rounding, rel=0.15)
