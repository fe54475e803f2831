"""Checks the arrays that `update_weights` is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from samebits.checkpoints.dialects import standard_tensors
from samebits.errors import CheckpointError, InputError
from samebits.program import Program
from samebits.tensors import CODE_TYPE, FLOAT_TYPES, ArrayTensor, Tensor, read_whole


def checked_updates(named_arrays: Any, program: Program, dtypes: Mapping[str, np.dtype]) -> dict[str, Tensor]:
    """Copies, rounded to the checkpoint's types. One bad array refuses the whole update."""
    try:
        arrays = dict(named_arrays)
    except (TypeError, ValueError):
        raise InputError("update_weights takes a mapping, or pairs, of names and arrays") from None
    given_tensors = {str(name): ArrayTensor(np.atleast_1d(_as_array(name, array))) for name, array in arrays.items()}
    try:
        arrays = {name: read_whole(tensor) for name, tensor in standard_tensors(given_tensors, program).items()}
    except CheckpointError as error:
        raise InputError(str(error)) from None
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
