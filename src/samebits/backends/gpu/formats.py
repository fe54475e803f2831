"""Puts weights into the units that `kernels/units.py` describes."""

import functools
from typing import NamedTuple

import torch

from samebits.numerics.bfloat16 import BF16
from samebits.numerics.formats import GROUPED_FORMATS
from samebits.numerics.order import GROUP

PANEL, UNIT = 32, 2 * GROUP


class Format(NamedTuple):
    """The constants of the kernels that read it."""

    UNIT_WORDS: int
    TYPE: str
    BITS: int = 0
    OFFSETS: bool = False
    MULTIPLIERS: bool = False

    def words(self, shape: tuple[int, ...]) -> int:
        return -(-shape[0] // PANEL) * -(-shape[1] // UNIT) * self.UNIT_WORDS


def _pair_words(type_name: str) -> int:
    return PANEL * getattr(torch, type_name).itemsize // 2


@functools.cache
def format_named(name: str) -> Format:
    """Codes of 5 and 6 bits take a byte, and two-level scales are multiplied out."""
    if name == BF16:
        return format_named("bfloat16")
    if name not in GROUPED_FORMATS:
        return Format(GROUP * _pair_words(name), name)
    grouped = GROUPED_FORMATS[name]
    bits = 4 if grouped.bits == 4 else 8
    type_name = "float32" if grouped.by_block and grouped.has_offset else grouped.scale_type
    words = 2 * PANEL * bits + _pair_words(type_name) * (1 + grouped.has_offset) + PANEL * grouped.has_multipliers
    return Format(words, type_name, bits, grouped.has_offset, grouped.has_multipliers)


def _in_units(values: torch.Tensor, each: int) -> torch.Tensor:
    """[outputs, ...] as [panel, unit, output, each], filled with zeros."""
    values = values.flatten(1)
    values = torch.nn.functional.pad(values, (0, -values.shape[1] % each, 0, -len(values) % PANEL))
    return values.unflatten(0, (-1, PANEL)).unflatten(2, (-1, each)).transpose(1, 2)


def _words(units: torch.Tensor) -> torch.Tensor:
    return units.contiguous().flatten(2).view(torch.int32)


def _pairs(values: torch.Tensor, each: int, type_name: str) -> torch.Tensor:
    pairs = _in_units(values.to(getattr(torch, type_name)), each).unflatten(3, (-1, 2))
    return _words(pairs.permute(0, 1, 3, 4, 2) if type_name == "float32" else pairs.transpose(2, 3))


def pack_floats(layout: Format, values: torch.Tensor) -> torch.Tensor:
    return _pairs(values, UNIT, layout.TYPE).flatten()


def pack_codes(
    layout: Format,
    codes: torch.Tensor,
    scales: torch.Tensor,
    offsets: torch.Tensor | None = None,
    multipliers: torch.Tensor | None = None,
) -> torch.Tensor:
    """Takes the arrays of a `Groups`."""
    first, second = _in_units(codes, UNIT).split(GROUP, dim=3)
    parts = [_words(first & 15 | second << 4)] if layout.BITS == 4 else [_words(first), _words(second)]
    parts += [_pairs(numbers, 2, layout.TYPE) for numbers in (scales, offsets) if numbers is not None]
    if multipliers is not None:
        parts.append(_words(_in_units(multipliers, 4)))
    return torch.cat(parts, dim=2).flatten()
