"""Tensors that are another tensor's values in a different arrangement. They read nothing until they are read."""

from dataclasses import dataclass

import numpy as np

from samebits.tensors import View, read_whole


@dataclass
class Rows(View):
    first: int
    count: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.count, *self.source.shape[1:])

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.source.read(self.first + start, self.first + min(stop, self.count))


@dataclass
class Unpaired(View):
    """Puts each head's even rows before its odd ones, so RoPE on neighbours becomes RoPE on halves."""

    head_size: int

    def read(self, start: int, stop: int) -> np.ndarray:
        first = start - start % self.head_size
        heads = self.source.read(first, stop + -stop % self.head_size)
        halves = heads.reshape(-1, self.head_size // 2, 2, *self.shape[1:]).swapaxes(1, 2)
        return np.ascontiguousarray(halves.reshape(heads.shape)[start - first : stop - first])


@dataclass
class Transposed(View):
    _whole: np.ndarray | None = None  # kept until the last row has been read

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape[::-1]

    def read(self, start: int, stop: int) -> np.ndarray:
        whole = self._whole
        whole = read_whole(self.source).T if whole is None else whole
        self._whole = whole if stop < len(whole) else None
        return np.ascontiguousarray(whole[start:stop])
