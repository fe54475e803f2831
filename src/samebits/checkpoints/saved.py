"""The tensors of a model that `samebits quantize` wrote. docs/quantization.md describes version 1.

Every later release must open it, so a change to the layout needs a new version beside it.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from samebits.errors import CheckpointError
from samebits.models.blocks import MOST_MLP_WIDTH
from samebits.models.config import Config
from samebits.numerics.formats import FACTOR_BITS, GROUPED_FORMATS, GroupedFormat
from samebits.numerics.order import BLOCK, GROUP
from samebits.tensors import FLOAT_TYPES, CodedTensor, Groups, Tensor, in_pieces

CONFIG_KEY, METHOD, VERSION = "quantization_config", "samebits", 1
GROUP_SIZES = (32, 64, 128, 256)


def is_saved(config: Mapping[str, Any]) -> bool:
    return isinstance(section := config.get(CONFIG_KEY), dict) and section.get("quant_method") == METHOD


def stored_parts(form: GroupedFormat, width: int, group_size: int) -> dict[str, tuple[int, np.dtype]]:
    """The length and the type of a row of each of a matrix's tensors."""
    groups, shared, byte = -(-width // GROUP), -(-width // group_size), np.dtype(np.uint8)
    scales = -(-width // BLOCK) if form.by_block else shared, FLOAT_TYPES[form.scale_type]
    parts = {"codes": (groups * GROUP * form.bits // 8, byte), "scales": scales}
    if form.has_offset:
        parts["offsets"] = scales
    if form.has_multipliers:
        parts["factors"] = 2 * groups, np.dtype(np.int8)
    elif form.by_block:
        parts["factors"] = -(-2 * shared // 8) * FACTOR_BITS, byte
    return parts


def stored_arrays(groups: Groups, group_size: int) -> dict[str, np.ndarray]:
    form, rows, repeats = GROUPED_FORMATS[groups.format], len(groups.codes), group_size // GROUP
    parts = {"codes": _packed(groups.codes.reshape(rows, -1).view(np.uint8) + np.uint8(-form.lowest), form.bits)}
    for part, values in (("scales", groups.stored_scales), ("offsets", groups.stored_offsets)):
        if values is not None:
            parts[part] = values[:, :: 1 if form.by_block else repeats].astype(FLOAT_TYPES[form.scale_type])
    if form.has_multipliers and groups.factors is not None:
        parts["factors"] = groups.factors.reshape(rows, -1)
    elif groups.factors is not None:
        parts["factors"] = _packed(groups.factors[:, ::repeats].reshape(rows, -1).view(np.uint8), FACTOR_BITS)
    return {part: np.ascontiguousarray(array) for part, array in parts.items()}


def _unpack(format_name: str, group_size: int, packed: np.ndarray, *others: np.ndarray) -> Groups:
    form, rows = GROUPED_FORMATS[format_name], len(packed)
    codes = (_unpacked(packed, form.bits) - np.uint8(-form.lowest)).view(np.int8).reshape(rows, -1, GROUP)

    def of_each_group(values: np.ndarray) -> np.ndarray:
        return np.repeat(values, group_size // GROUP, axis=1)[:, : codes.shape[1]]

    floats = [values.astype(np.float32) for values in others[: 1 + form.has_offset]]
    if not form.by_block:
        return Groups(format_name, codes, *map(of_each_group, floats))
    if form.has_multipliers:
        return Groups(format_name, codes, floats[0], None, others[-1].reshape(rows, -1, 2))
    factors = of_each_group(_unpacked(others[-1], FACTOR_BITS).view(np.int8).reshape(rows, -1, 2))
    return Groups(format_name, codes, floats[0], floats[1], factors)


def _packed(values: np.ndarray, bits: int) -> np.ndarray:
    """Each row as a stream of bits, lowest first, filled up to a multiple of eight values."""
    words = np.ascontiguousarray(in_pieces(values, 8)).view("<u8")
    dense = sum((words >> 8 * index & 0xFF) << bits * index for index in range(8))
    return np.asarray(dense, "<u8").view(np.uint8)[..., :bits].reshape(len(values), -1)


def _unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    if bits == 8:
        return packed
    room = np.zeros(packed.size + 8, np.uint8)  # each word is read with some of the next
    room[: packed.size] = packed.ravel()
    words = np.ndarray(packed.size // bits, "<u8", room, strides=(bits,))
    for count, every in ((4, 1), (2, 1 << 32 | 1), (1, 0x0001000100010001)):  # halves move apart until each has a byte
        mask = ((1 << bits * count) - 1) * every
        words = words & mask | (words >> bits * count & mask) << 8 * count
    return words.view(np.uint8).reshape(len(packed), -1)


def coded_tensors(config: Mapping[str, Any], tensors: Mapping[str, Tensor], file: str) -> dict[str, Tensor]:
    """Joins the parts of each quantised matrix."""
    section, found = Config(config, file=file).section(CONFIG_KEY), dict(tensors)
    if section.integer("version", most=1 << 30) != VERSION:
        section.reject("version", "needs a later release of samebits")
    for name in (matrices := section.section("matrices")).names():
        entry = matrices.section(name)
        format_name, width = entry.choice("format", GROUPED_FORMATS), entry.integer("width", most=MOST_MLP_WIDTH)
        if (group_size := entry.integer("group_size", most=BLOCK)) not in GROUP_SIZES:
            entry.reject("group_size", f"must be one of {GROUP_SIZES}")
        parts: list[Tensor] = []
        for part, (length, dtype) in stored_parts(GROUPED_FORMATS[format_name], width, group_size).items():
            tensor = found.pop(f"{name}.{part}", None)
            if not tensor or (tensor.shape, tensor.dtype) != ((*(parts or [tensor])[0].shape[:1], length), dtype):
                raise CheckpointError(f"tensor {name}.{part} is missing, or is not what {file} describes")
            parts.append(tensor)
        found[name] = CodedTensor(format_name, width, tuple(parts), partial(_unpack, format_name, group_size))
    return found
