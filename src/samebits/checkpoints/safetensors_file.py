"""One .safetensors file. The library validates it; plain reads fetch the data, as mapped pages would stay resident."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors

from samebits.errors import CheckpointError
from samebits.tensors import FLOAT_TYPES, Tensor

_DTYPES = {"BF16": FLOAT_TYPES["bfloat16"], "F16": FLOAT_TYPES["float16"], "F32": FLOAT_TYPES["float32"]}
_LENGTH_BYTES = 8
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class FileTensor:
    path: Path
    version: tuple[int, int]  # of the file when its header was read
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        rows = np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype)
        try:
            with self.path.open("rb") as file:  # opened per read, so that threads share no position
                file.seek(self.offset + start * math.prod(self.shape[1:]) * self.dtype.itemsize)
                count = file.readinto(rows.reshape(-1).view(np.uint8).data)
                version = _version(file.fileno())
        except OSError as error:
            raise CheckpointError(f"cannot read {self.path}: {error.strerror}") from error
        if count != rows.nbytes or version != self.version:
            raise CheckpointError(f"{self.path} changed while it was being read")
        return rows


def read_safetensors(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise CheckpointError(f"{path} is missing")
    with path.open("rb") as file:
        version = _version(file.fileno())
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


def _version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
