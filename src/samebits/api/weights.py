"""Chooses each matrix's format, and moves weights into a backend while hashing them."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
from blake3 import blake3

from samebits.backends.interface import Backend
from samebits.checkpoints.dialects import standard_tensors
from samebits.errors import InputError
from samebits.native.float_mode import standard_floats
from samebits.program import Program
from samebits.tensors import CODE_TYPE, FLOAT_TYPES, ArrayTensor, CodedTensor, Tensor, read_whole


def quantised_formats(program: Program, mode: str) -> dict[str, str]:
    """Four bits in the embedding and the head cost much quality and save little."""
    names = (name for name in program.matrices if name not in program.delicate_matrices)
    return {name: "int8" if name in program.vocabulary_matrices else mode for name in names}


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


def checked_updates(named_arrays: Any, program: Program, dtypes: Mapping[str, np.dtype]) -> dict[str, Tensor]:
    """Copies, rounded to the checkpoint's types. One bad array refuses the whole update."""
    try:
        arrays = dict(named_arrays)
    except (TypeError, ValueError):
        raise InputError("update_weights takes a mapping, or pairs, of names and arrays") from None
    given_tensors = {str(name): ArrayTensor(np.atleast_1d(_as_array(name, array))) for name, array in arrays.items()}
    arrays = {name: read_whole(tensor) for name, tensor in standard_tensors(given_tensors, program).items()}
    updates: dict[str, Tensor] = {}
    for alias in arrays.keys() & program.aliases.keys():  # a state dict lists a tied matrix under both names
        name, array = program.aliases[alias], arrays.pop(alias)
        if not np.array_equal(arrays.setdefault(name, array), array, equal_nan=True):
            raise InputError(f"{alias} and {name} are tied in this model, but the update gives them different values")
    for name, given in arrays.items():
        if name not in program.shapes:
            raise InputError(f"the model has no weight named {name!r}")
        if dtypes[name] == CODE_TYPE:
            raise InputError(f"{name} was quantised in the checkpoint, so it cannot be updated")
        array = given.astype(dtypes[name])
        if array.shape != program.shapes[name]:
            raise InputError(f"{name} has shape {program.shapes[name]}, but the update has {array.shape}")
        if not np.isfinite(array).all():
            raise InputError(f"the update of {name} has values that are not finite in {dtypes[name].name}")
        updates[name] = ArrayTensor(array)
    return updates


def _as_array(name: str, value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a PyTorch tensor, whose bfloat16 NumPy cannot take
        value = value.detach().cpu().float().numpy()
    if not isinstance(value, np.ndarray) or not (value.dtype.kind == "f" or value.dtype in FLOAT_TYPES.values()):
        raise InputError(f"the update of {name} must be an array of floats")
    return value
