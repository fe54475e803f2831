"""A tensor that lies row by row in a file. Plain reads fetch it, as mapped pages would stay resident."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from samebits.errors import CheckpointError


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
                version = file_version(file.fileno())
        except OSError as error:
            raise CheckpointError(f"cannot read {self.path}: {error.strerror}") from error
        if count != rows.nbytes or version != self.version:
            raise CheckpointError(f"{self.path} changed while it was being read")
        return rows


def file_version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns
