"""One file that torch.save wrote. Only PyTorch's weights_only reader sees it, so it can run no code."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from samebits.checkpoints.file_tensor import FileTensor, file_version
from samebits.errors import CheckpointError, needs_extra
from samebits.tensors import FLOAT_TYPES, ArrayTensor, Tensor

_DTYPES = {**FLOAT_TYPES, **{name: np.dtype(name) for name in ("int8", "uint8", "int32", "int64", "float64", "bool")}}


def read_pickle(path: Path) -> dict[str, Tensor]:
    """Where the values lie plainly in the file, only their places are loaded."""
    with path.open("rb") as file:
        version = file_version(file.fileno())
    if _is_stored_plainly(path):
        places = _load(path, "meta")
        offsets = {name: getattr(each.untyped_storage(), "_checkpoint_offset", None) for name, each in places.items()}
        starts = {name: offset for name, offset in offsets.items() if offset and places[name].is_contiguous()}
        if len(starts) == len(places):
            return {
                name: FileTensor(
                    path,
                    version,
                    starts[name] + each.storage_offset() * each.element_size(),
                    tuple(each.shape),
                    _dtype(path, name, each),
                )
                for name, each in places.items()
            }
    return {name: _in_memory(each, _dtype(path, name, each)) for name, each in _load(path, "cpu").items()}


def _is_stored_plainly(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            orders = {archive.read(name) for name in archive.namelist() if name.endswith("/byteorder")}
            return orders <= {b"little"} and all(item.compress_type == zipfile.ZIP_STORED for item in archive.filelist)
    except zipfile.BadZipFile:
        return False


def _load(path: Path, device: str) -> dict[str, Any]:
    try:
        import torch
    except ImportError:
        raise CheckpointError(needs_extra(f"{path} is a pickle, and reading it safely", "torch")) from None
    if torch.__version__ < "2.6":  # compares as a version
        raise CheckpointError(f"{path} is a pickle, which PyTorch reads safely only from 2.6 on: upgrade it")
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location=device, weights_only=True)
    except Exception as error:  # of many kinds, and their advice is to turn the safety off
        raise CheckpointError(f"{path} is damaged, or holds more than tensors ({type(error).__name__})") from error
    for wrapper in ("model", "state_dict"):
        content = content.get(wrapper, content) if isinstance(content, dict) else content
    if not isinstance(content, dict) or not all(
        isinstance(name, str) and torch.is_tensor(x) for name, x in content.items()
    ):
        raise CheckpointError(f"{path} does not hold tensors by name")
    return content


def _dtype(path: Path, name: str, tensor: Any) -> np.dtype:
    dtype = _DTYPES.get(str(tensor.dtype).removeprefix("torch."))
    if dtype is None or tensor.is_sparse:
        raise CheckpointError(f"{path}: tensor {name} is {tensor.type()}, which is not supported")
    return dtype


def _in_memory(tensor: Any, dtype: np.dtype) -> Tensor:
    import torch

    return ArrayTensor(
        tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().view(dtype).reshape(tensor.shape)
    )
