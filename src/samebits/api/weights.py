"""Chooses each matrix's format, and moves weights into a backend while hashing them."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from blake3 import blake3

from samebits.backends.interface import Backend
from samebits.native.float_mode import standard_floats
from samebits.program import Program
from samebits.tensors import ArrayTensor, CodedTensor, Tensor, read_whole


def quantised_formats(program: Program, mode: str) -> dict[str, str]:
    """Four bits in the embedding and the head cost much quality and save little."""
    names = (name for name in program.matrices if name not in program.delicate_matrices)
    return {name: "int8" if mode == "int4" and name in program.vocabulary_matrices else mode for name in names}


def choose_formats(program: Program, dtypes: Mapping[str, np.dtype], quantize: str | None) -> dict[str, str]:
    formats = {name: dtypes[name].name for name in program.matrices}
    formats |= quantised_formats(program, quantize) if quantize else {}
    formats |= program.coded
    for names in program.products:
        if len({formats[name] for name in names}) > 1:
            formats.update(dict.fromkeys(names, "float32"))  # one product has one format, and this holds all
    return formats


class _Hashing:
    def __init__(self, tensor: Tensor, kind: str) -> None:
        self._tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype
        self.hash = blake3(kind.encode())

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self._tensor.read(start, stop)
        self.hash.update(rows.reshape(-1).view(np.uint8).data)
        return rows


def write_weights(backend: Backend, tensors: Mapping[str, Tensor], threads: int) -> dict[str, str]:
    """Returns the digest of each tensor, taken from the very bytes that were written."""

    @standard_floats()
    def write(name: str) -> tuple[str, str]:
        if isinstance(given := tensors[name], CodedTensor):
            tensor, small = _Hashing(given.parts[0], given.format), [read_whole(part) for part in given.parts[1:]]
            for array in small:
                tensor.hash.update(array.tobytes())
            backend.write_weight(name, replace(given, parts=(tensor, *map(ArrayTensor, small))))
        else:
            backend.write_weight(name, tensor := _Hashing(given, given.dtype.name))
        return name, tensor.hash.hexdigest()

    largest_first = sorted(tensors, key=lambda name: -math.prod(tensors[name].shape))
    with ThreadPoolExecutor(threads) as pool:
        return dict(pool.map(write, largest_first))
