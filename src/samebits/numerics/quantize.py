"""Quantisers. A group of weights is a list of its 32 members, and each lane holds a different group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from samebits.numerics.arithmetic import Arithmetic, Lanes
from samebits.numerics.bfloat16 import BF16, BF16_VERSION, BFLOAT16_BITS
from samebits.numerics.functions import MAGNITUDE_BITS, NEGLIGIBLE, ROUNDER, magnitude

# The codes that int4 tries for a group's largest weight. Beyond -8 it is clipped, and the others get finer steps.
_PEAK_CODES = (-8.0, -8.75, -8.5, -8.25, -7.75, -7.5, -7.25, -7.0)


def activation_scale(m: Arithmetic, largest: Lanes) -> tuple[Lanes, Lanes]:
    """The multiplier that makes codes of a group with this largest magnitude, and the group's scale."""
    zero_or_nan = largest - largest  # so that an infinity cannot vanish into the codes
    usable = largest > NEGLIGIBLE
    return m.where(usable, 127.0 / largest, 0.0), m.where(usable, largest / 127.0, 0.0) + zero_or_nan


def nearest_code(m: Arithmetic, x: Lanes, lowest: float, highest: float) -> Lanes:
    """Rounds to an integer in the range, ties to even. NaN gives the lowest."""
    x = m.where(x > lowest, x, lowest)
    return (m.where(x < highest, x, highest) + ROUNDER) - ROUNDER


def _peak(m: Arithmetic, weights: Sequence[Lanes]) -> Lanes:
    """The first weight of largest magnitude; NaN counts as the largest."""
    peak = weights[0]
    for weight in weights[1:]:
        peak = m.where((m.bits(weight) & MAGNITUDE_BITS) > (m.bits(peak) & MAGNITUDE_BITS), weight, peak)
    return peak


def _stored_scale(m: Arithmetic, scale: Lanes, peak: Lanes, rounding: int) -> Lanes:
    """The scale as a bfloat16: zero for a negligible group and NaN for one that is not finite."""
    stored = m.where(magnitude(m, peak) > NEGLIGIBLE, m.from_bits((m.bits(scale) + rounding) & BFLOAT16_BITS), 0.0)
    return m.where(peak - peak < 1.0, stored, float("nan"))


def _int8_scale(m: Arithmetic, weights: Sequence[Lanes]) -> Lanes:
    peak = _peak(m, weights)
    return _stored_scale(m, magnitude(m, peak) / 127.0, peak, rounding=0xFFFF)  # upwards, so nothing is clipped


def _int4_scale(m: Arithmetic, weights: Sequence[Lanes]) -> Lanes:
    """Of the candidates' least-squares scales, the one with the least error, large weights counting more."""
    peak = _peak(m, weights)
    inverse = 1.0 / peak
    units = [weight * inverse for weight in weights]
    importance = [magnitude(m, unit) + 0.25 for unit in units]
    best_fit = best_step = None
    for peak_code in _PEAK_CODES:
        agreement = energy = 0.0
        for unit, weight in zip(units, importance, strict=True):
            code = nearest_code(m, unit * peak_code, -8.0, 7.0)
            weighted = code * weight
            agreement, energy = weighted * unit + agreement, weighted * code + energy
        step = agreement / energy
        fit = step * agreement
        if best_fit is not None:
            step, fit = m.where(fit > best_fit, step, best_step), m.where(fit > best_fit, fit, best_fit)
        best_step, best_fit = step, fit
    return _stored_scale(m, best_step * peak, peak, rounding=0x8000)


@dataclass(frozen=True)
class Quantizer:
    version: int  # part of the fingerprint: any change to a code or a scale needs a new one
    bits: int
    choose_scale: Callable[[Arithmetic, Sequence[Lanes]], Lanes]

    def __call__(self, m: Arithmetic, weights: Sequence[Lanes]) -> tuple[list[Lanes], Lanes]:
        """The signed codes, as floats, and the scale."""
        scale = self.choose_scale(m, weights)
        inverse = m.where(magnitude(m, scale) > 0.0, 1.0 / scale, 0.0)
        half = float(1 << (self.bits - 1))
        return [nearest_code(m, weight * inverse, -half, half - 1.0) for weight in weights], scale


QUANTIZERS = {"int8": Quantizer(1, 8, _int8_scale), "int4": Quantizer(1, 4, _int4_scale)}
# What `quantize=` takes, from the most precise, each with its version.
LOAD_MODES = {BF16: BF16_VERSION} | {name: quantizer.version for name, quantizer in QUANTIZERS.items()}
