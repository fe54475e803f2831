"""One .safetensors file. The library validates it."""

import json
from pathlib import Path

import numpy as np
import safetensors

from samebits.checkpoints.file_tensor import FileTensor, file_version
from samebits.errors import CheckpointError
from samebits.tensors import CODE_TYPE, FLOAT_TYPES, Tensor

_DTYPES = {"BF16": FLOAT_TYPES["bfloat16"], "F16": FLOAT_TYPES["float16"], "F32": FLOAT_TYPES["float32"]}
_DTYPES |= {"I8": CODE_TYPE, "U8": np.dtype(np.uint8), "BOOL": np.dtype(bool)}  # codes, and masks that go unused
_LENGTH_BYTES = 8
_LFS_POINTER = b"version https://git-lfs"


def read_safetensors(path: Path) -> dict[str, Tensor]:
    with path.open("rb") as file:
        version = file_version(file.fileno())
        opening = file.read(len(_LFS_POINTER))
        if opening == _LFS_POINTER:
            raise CheckpointError(f"{path} is a Git LFS pointer, not the weights: run `git lfs pull`")
        try:
            with safetensors.safe_open(path, framework="numpy"):
                pass
        except safetensors.SafetensorError as error:
            raise CheckpointError(f"{path} is cut off or damaged ({error}): fetch it again") from error
        header_size = int.from_bytes(opening[:_LENGTH_BYTES], "little")
        file.seek(_LENGTH_BYTES)
        header = json.loads(file.read(header_size))  # the library does not tell the offsets
    header.pop("__metadata__", None)
    tensors: dict[str, Tensor] = {}
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPES:
            raise CheckpointError(
                f"{path}: tensor {name} has dtype {entry['dtype']}, which is not supported"
                f" (supported: {', '.join(_DTYPES)})"
            )
        offset = _LENGTH_BYTES + header_size + entry["data_offsets"][0]
        tensors[name] = FileTensor(path, version, offset, tuple(entry["shape"]), _DTYPES[entry["dtype"]])
    return tensors
