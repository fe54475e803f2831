"""Chooses the scales, offsets and factors of a format that stores them by block."""

import numpy as np

from samebits.numerics.formats import FACTOR_BITS, GROUPED_FORMATS, GroupedFormat
from samebits.numerics.order import GROUP, GROUPS_PER_BLOCK
from samebits.tensors import Groups, in_pieces

_STRETCHES = (-0.6, -0.3, 0.0, 0.3, 0.6, 1.0)  # how many codes beyond the range a group's extremes may lie
_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)
_TINY = np.float32(1e-30)


def choose_scales(weights: np.ndarray, importance: np.ndarray, format_name: str, group_size: int) -> Groups:
    """Every code is zero. `importance` weighs each input's squared error."""
    form, groups = GROUPED_FORMATS[format_name], -(-weights.shape[1] // GROUP)
    size = GROUP // 2 if form.has_multipliers else group_size
    padded = in_pieces(weights, GROUP).reshape(len(weights), -1)
    members = np.ascontiguousarray(np.moveaxis(in_pieces(padded, size), -1, 0))
    shares = in_pieces(in_pieces(importance, GROUP).ravel(), size).T[:, None] + importance.min() * np.float32(1e-3)
    scales, offsets = _fit(members, shares / shares.sum(axis=0), form)
    codes = np.zeros((len(weights), groups, GROUP), np.int8)
    if form.has_multipliers:
        stored, factors = _by_block(scales, 2 * GROUPS_PER_BLOCK, -127, 127)
        return Groups(format_name, codes, stored, None, factors.reshape(-1, groups, 2))
    scales, offsets = (np.repeat(x, size // GROUP, axis=1)[:, :groups] for x in (scales, offsets))
    (stored, first), (negated, second) = (
        _by_block(x, GROUPS_PER_BLOCK, 0, (1 << FACTOR_BITS) - 1) for x in (scales, -offsets)
    )
    return Groups(format_name, codes, stored, -negated, np.stack([first, second], axis=-1))


def _fit(members: np.ndarray, shares: np.ndarray, form: GroupedFormat) -> tuple[np.ndarray, np.ndarray]:
    """Of each candidate's least-squares line through [member, row, group], the one with the least error."""

    def mean(x: np.ndarray) -> np.ndarray:
        return np.einsum("mrg,mg->rg", x, shares[:, 0])

    low, high = np.minimum(members.min(axis=0), 0), members.max(axis=0)
    centre = mean(members) * form.has_offset
    centred = members - centre
    best = None
    for stretch in _STRETCHES:
        if form.has_offset:
            codes = (members - low) * ((form.highest + stretch) / (high - low + _TINY)) - np.float32(stretch / 2)
        else:
            codes = members * ((form.lowest - stretch) / np.where(high > -low, high + _TINY, low - _TINY))
        np.clip(np.rint(codes, out=codes), form.lowest, form.highest, out=codes)
        middle = mean(codes) * form.has_offset
        agreement, energy = mean(codes * centred), mean(codes * codes) - middle * middle
        scale = np.where(energy > 1e-3, agreement / np.maximum(energy, 1e-3), high / form.highest * (low == 0))
        found = np.stack([scale * agreement, scale, np.minimum(centre - scale * middle, 0)])
        best = found if best is None else np.where(found[0] > best[0], found, best)
    assert best is not None
    return best[1], best[2]


def _by_block(values: np.ndarray, count: int, lowest: int, highest: int) -> tuple[np.ndarray, np.ndarray]:
    """A float16 for each `count` values, and each value as a whole multiple of it."""
    units = np.minimum(np.abs(in_pieces(values, count)).max(axis=-1) / highest, _LARGEST_FLOAT16)
    stored = units.astype(np.float16)
    stored = np.where(stored < units, np.nextafter(stored, np.float16(np.inf)), stored).astype(np.float32)
    multiples = values / (np.repeat(stored, count, axis=1)[:, : values.shape[1]] + _TINY)
    return stored, np.clip(np.rint(multiples), lowest, highest).astype(np.int8)
