"""GGUF's quantised types that are cases of the grouped format. Unpacking them changes no value."""

import numpy as np

from samebits.numerics.formats import GROUPED_FORMATS
from samebits.numerics.order import BLOCK, GROUP
from samebits.tensors import Groups

# By GGUF's number: the format, and the bytes of the weights that are stored together.
CODED_TYPES = {
    2: ("q4_0", 18),
    3: ("q4_1", 20),
    6: ("q5_0", 22),
    7: ("q5_1", 24),
    8: ("q8_0", 34),
    12: ("q4_k", 144),
    13: ("q5_k", 176),
    14: ("q6_k", 210),
}
_EACH_BYTE = 0x0101010101010101


def stored_together(format_name: str) -> int:
    return BLOCK if GROUPED_FORMATS[format_name].by_block else GROUP


def unpack(format_name: str, size: int, rows: np.ndarray) -> Groups:
    form, blocks = GROUPED_FORMATS[format_name], rows.reshape(-1, size)

    def half(at: int) -> np.ndarray:
        return blocks[:, at : at + 2].view("<f2").astype(np.float32).reshape(len(rows), -1)

    offsets = factors = None
    if form.has_multipliers:
        scales, factors = half(208), blocks[:, 192:208]
        codes = _fields(blocks[:, :128], 64, 4) | _fields(blocks[:, 128:192], 32, 2) << 4
    elif form.by_block:
        scales, offsets, factors = half(0), -half(2), _six_bit_factors(blocks[:, 4:16])
        codes = _fields(blocks[:, -128:], 32, 4)
        if form.bits == 5:
            codes |= _fields(blocks[:, 16:48], 32, 1) << 4
    else:
        scales, offsets = half(0), half(2) if form.has_offset else None
        codes = blocks[:, 2:].copy() if form.bits == 8 else _fields(blocks[:, -16:], 16, 4)
        if form.bits == 5:
            codes |= np.unpackbits(blocks[:, -20:-16].ravel(), bitorder="little").view(np.uint64).reshape(-1, 4) << 4
    signed = codes.view(np.int8).reshape(len(rows), -1, GROUP)
    if form.bits < 8 and form.lowest:
        signed += np.int8(form.lowest)
    if factors is not None:
        factors = np.ascontiguousarray(factors).view(np.int8).reshape(len(rows), -1, 2)
    return Groups(format_name, signed, scales, offsets, factors)


def _fields(packed: np.ndarray, run: int, bits: int) -> np.ndarray:
    """For each run of bytes, the lowest bits of all, then the next bits of all. Gives a byte each, eight to a word."""
    words, whole_run = np.ascontiguousarray(packed).view(np.uint64).ravel(), f"V{run}"
    fields = [(words >> shift & ((1 << bits) - 1) * _EACH_BYTE).view(whole_run) for shift in range(0, 8, bits)]
    return np.stack(fields, axis=1).view(np.uint64).reshape(len(packed), -1)


def _six_bit_factors(packed: np.ndarray) -> np.ndarray:
    """The first four groups' factors lie whole in bytes. The last four have a nibble, and two bits above the others."""
    *wholes, nibbles = np.ascontiguousarray(packed).view(np.uint32).T
    factors = np.empty((len(packed), 8, 2), np.uint8)
    for which, whole in enumerate(wholes):
        last = nibbles >> 4 * which & 0x0F0F0F0F | whole >> 2 & 0x30303030
        factors.reshape(-1)[which::2] = np.stack([whole & 0x3F3F3F3F, last], axis=1).view(np.uint8).ravel()
    return factors
