"""GGUF's quantised types that are cases of the grouped format: where each part lies in a block of weights.

Unpacking them changes no value.
"""

from typing import Any, NamedTuple

import numpy as np

from samebits.numerics.formats import GROUPED_FORMATS
from samebits.numerics.order import BLOCK, GROUP, GROUPS_PER_BLOCK

_EACH_BYTE = 0x0101010101010101


class Field(NamedTuple):
    """Some bits of every code. A run of bytes has the first codes in its lowest bits, then the next ones, and so on."""

    start: int
    bits: int
    run: int

    def place(self, code: int) -> tuple[int, int]:
        """The byte and the bit."""
        runs, within = divmod(code, self.run * 8 // self.bits)
        return self.start + runs * self.run + within % self.run, within // self.run * self.bits


class Block(NamedTuple):
    size: int  # in bytes
    fields: tuple[Field, ...]  # the low bits first
    scale_at: int = 0  # a float16; any offset follows it, negated if there are factors
    factors_at: int = 0


BLOCKS = {
    "q4_0": Block(18, (Field(2, 4, 16),)),
    "q4_1": Block(20, (Field(4, 4, 16),)),
    "q5_0": Block(22, (Field(6, 4, 16), Field(2, 1, 1))),
    "q5_1": Block(24, (Field(8, 4, 16), Field(4, 1, 1))),
    "q8_0": Block(34, (Field(2, 8, 32),)),
    "q4_k": Block(144, (Field(16, 4, 32),), factors_at=4),
    "q5_k": Block(176, (Field(48, 4, 32), Field(16, 1, 32)), factors_at=4),
    "q6_k": Block(210, (Field(0, 4, 64), Field(128, 2, 32)), scale_at=208, factors_at=192),
}


def weights_in_block(format_name: str) -> int:
    return BLOCK if GROUPED_FORMATS[format_name].by_block else GROUP


def six_bit_factors(words: Any, which: int) -> tuple[Any, Any]:
    """From a block's three words of factors, a byte for each group's first or second, in two words.

    The first four groups' factors lie whole in bytes. The last four have a nibble, and two bits above the others.
    """
    return words[which] & 0x3F3F3F3F, words[2] >> 4 * which & 0x0F0F0F0F | words[which] >> 2 & 0x30303030


def unpack(format_name: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The arrays of a `Groups`, from rows of whole blocks."""
    form, block = GROUPED_FORMATS[format_name], BLOCKS[format_name]
    blocks = rows.reshape(-1, block.size)

    def half(at: int) -> np.ndarray:
        return blocks[:, at : at + 2].view("<f2").astype(np.float32).reshape(len(rows), -1)

    low, *higher = (_read_field(blocks, field, weights_in_block(format_name)) for field in block.fields)
    for bits in higher:
        low |= bits << block.fields[0].bits
    codes = low.view(np.int8).reshape(len(rows), -1, GROUP)
    if form.bits < 8 and form.lowest:
        codes += np.int8(form.lowest)
    offsets = half(block.scale_at + 2) if form.has_offset else None
    if not form.by_block:
        return codes, half(block.scale_at), offsets, None
    factors = np.ascontiguousarray(blocks[:, block.factors_at :][:, : 2 * GROUPS_PER_BLOCK])
    if offsets is not None:
        offsets, words = -offsets, factors.view(np.uint32).T
        factors = np.stack([np.stack(six_bit_factors(words, i), axis=1).view(np.uint8) for i in (0, 1)], axis=2)
    return codes, half(block.scale_at), offsets, factors.view(np.int8).reshape(len(rows), -1, 2)


def _read_field(blocks: np.ndarray, field: Field, count: int) -> np.ndarray:
    """A byte for each code, eight to a word."""
    packed = blocks[:, field.start : field.start + count * field.bits // 8].copy()
    if field.bits == 8:
        return packed.view(np.uint64).ravel()
    if field.run == 1:
        return np.unpackbits(packed, bitorder="little").view(np.uint64)
    words, mask = packed.view(np.uint64).ravel(), ((1 << field.bits) - 1) * _EACH_BYTE
    runs = [(words >> shift & mask).view(f"V{field.run}") for shift in range(0, 8, field.bits)]
    return np.stack(runs, axis=1).view(np.uint64).ravel()
