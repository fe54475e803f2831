"""The cases of the one grouped format. A name in `Plan.formats` is one of these, or a float type.

A weight is `code * multiplier * scale + offset`. A group of 32 inputs shares its scale and its offset, and each half
of a group shares a multiplier.
"""

from dataclasses import dataclass

FACTOR_BITS = 6  # in a format with offsets


@dataclass(frozen=True)
class GroupedFormat:
    """If `by_block`, a scale and an offset are stored once for each 256 inputs, and each group has two int8 *factors*.

    With an offset, the factors multiply the block's scale and its offset. Without one, they are the multipliers.
    """

    bits: int
    scale_type: str  # holds every stored scale and offset exactly
    has_offset: bool = False
    by_block: bool = False

    @property
    def has_multipliers(self) -> bool:
        return self.by_block and not self.has_offset

    @property
    def lowest(self) -> int:
        """Of the codes."""
        return 0 if self.has_offset else -(1 << (self.bits - 1))

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1


GROUPED_FORMATS = {
    "int8": GroupedFormat(8, "bfloat16"),
    "int4": GroupedFormat(4, "bfloat16"),
    "q8_0": GroupedFormat(8, "float16"),
    "q4_0": GroupedFormat(4, "float16"),
    "q5_0": GroupedFormat(5, "float16"),
    "q4_1": GroupedFormat(4, "float16", has_offset=True),
    "q5_1": GroupedFormat(5, "float16", has_offset=True),
    "q4_k": GroupedFormat(4, "float16", has_offset=True, by_block=True),
    "q5_k": GroupedFormat(5, "float16", has_offset=True, by_block=True),
    "q6_k": GroupedFormat(6, "float16", by_block=True),
}
