"""The metadata and the tensors of a GGUF file, or of all the parts of a split one."""

import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from samebits.checkpoints.file_tensor import FileTensor
from samebits.checkpoints.gguf.header import Entry, Header, read_header
from samebits.errors import CheckpointError, needs_extra
from samebits.numerics.blocks import BLOCKS, unpack, weights_in_block
from samebits.tensors import FLOAT_TYPES, CodedTensor, Groups, Tensor, Widened

PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
_FLOATS = {0: "float32", 1: "float16", 30: "bfloat16"}
_CODED = {2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0", 12: "q4_k", 13: "q5_k", 14: "q6_k"}
_BYTE = np.dtype(np.uint8)


def parts_of(file: str) -> list[str]:
    """Naming one part means the whole model."""
    count = int(match[1]) if (match := PART.search(file)) else 0
    return [PART.sub(f"-{part:05}-of-{count:05}", file) for part in range(1, count + 1)] or [file]


def read_gguf(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A stack of matrices comes as one, with all their rows."""
    headers = [read_header(path.with_name(part)) for part in parts_of(path.name)]
    tensors: dict[str, Tensor] = {}
    for index, header in enumerate(headers):
        place = header.values.get("split.no", 0), header.values.get("split.count") or 1
        if place != (index, len(headers)):
            raise CheckpointError(
                f"{header.path} has split.no {place[0]} and split.count {place[1]}, which its name does not match: "
                "the parts of a split model end in -00001-of-0000N.gguf and so on"
            )
        tensors |= _tensors(header)
    values, listed = headers[0].values, sum(len(header.entries) for header in headers)
    if not len(tensors) == listed == values.get("split.tensors.count", listed):
        raise CheckpointError(f"{path} repeats or lacks a tensor: is it damaged, or are its parts of different models?")
    if widened := [tensor for tensor in tensors.values() if isinstance(tensor, _Decoded)]:
        sizes = (sum(math.prod(t.source.shape) for t in widened), sum(4 * math.prod(t.shape) for t in widened))
        warnings.warn(
            f"{path.name} has {', '.join(sorted({tensor.type_name for tensor in widened}))} tensors, which have no "
            f"kernels and are widened to float32: their {sizes[0] / 1e6:,.1f} MB take {sizes[1] / 1e6:,.1f} MB",
            stacklevel=2,
        )
    return values, tensors


def _tensors(header: Header) -> dict[str, Tensor]:
    """Each tensor must fill the room up to the next, which shows a wrong type or shape."""
    entries, file_size = sorted(header.entries, key=lambda entry: entry.offset), header.version[0]
    found = {}
    for entry, following in zip(entries, [*(entry.offset for entry in entries[1:]), file_size], strict=False):
        found[entry.name], size = _tensor(header, entry)
        if entry.offset + size > file_size:
            raise CheckpointError(f"{header.path} is cut off within tensor {entry.name}: fetch it again")
        if not 0 <= following - entry.offset - size < header.alignment:
            raise CheckpointError(
                f"{header.path} is damaged: the type and shape of tensor {entry.name} need {size:,} bytes, "
                f"but it has {following - entry.offset:,}"
            )
    return found


def _tensor(header: Header, entry: Entry) -> tuple[Tensor, int]:
    """With its size in the file."""
    *outer, width = entry.shape
    rows, stored = math.prod(outer), partial(FileTensor, header.path, header.version, entry.offset)
    if entry.type in _FLOATS:
        dtype = FLOAT_TYPES[_FLOATS[entry.type]]
        return stored((rows, width) if outer else (width,), dtype), rows * width * dtype.itemsize

    def raw(weights: int, size: int) -> FileTensor:
        if width % weights or not outer:
            raise CheckpointError(f"{header.path} is damaged: the shape of tensor {entry.name} does not suit its type")
        return stored((rows, width // weights * size), _BYTE)

    if name := _CODED.get(entry.type):
        source = raw(weights_in_block(name), BLOCKS[name].size)
        coded = CodedTensor(name, width, (source,), partial(_groups, name), in_blocks=True)
        return coded, math.prod(source.shape)
    what = f"{header.path}: tensor {entry.name} has GGUF type {entry.type}"
    try:
        import gguf
    except ImportError:
        raise CheckpointError(needs_extra(f"{what}, which", "gguf")) from None
    try:
        kind = gguf.GGMLQuantizationType(entry.type)
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        gguf.dequantize(np.zeros((1, size), _BYTE), kind)
    except (ValueError, KeyError, NotImplementedError):
        raise CheckpointError(f"{what}, which the gguf package cannot decode") from None
    source = raw(weights, size)
    return _Decoded(source, width, kind.name, partial(gguf.dequantize, qtype=kind)), math.prod(source.shape)


def _groups(format_name: str, rows: np.ndarray) -> Groups:
    return Groups(format_name, *unpack(format_name, rows))


@dataclass
class _Decoded(Widened):
    width: int
    type_name: str
    decode: Callable[[np.ndarray], np.ndarray]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape[0], self.width

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.ascontiguousarray(self.decode(self.source.read(start, stop)), np.float32)
