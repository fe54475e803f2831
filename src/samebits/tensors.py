"""Weights as checkpoints hand them to backends: read piece by piece, so loading needs no second copy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Protocol

import ml_dtypes
import numpy as np

from samebits.numerics.formats import GROUPED_FORMATS
from samebits.numerics.order import GROUP, GROUPS_PER_BLOCK

FLOAT_TYPES: dict[str, np.dtype] = {
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float16": np.dtype(np.float16),
    "float32": np.dtype(np.float32),
}
CODE_TYPE = np.dtype(np.int8)


class Tensor(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype:
        """One of FLOAT_TYPES, if a backend is to take it, or CODE_TYPE for a CodedTensor."""

    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows start to stop, C-contiguous. Safe to call from several threads."""


@dataclass(frozen=True)
class ArrayTensor:
    """A tensor that is already in memory."""

    array: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.ascontiguousarray(self.array[start:stop])


@dataclass
class View:
    """A tensor made from another, with its shape and type unless it says otherwise."""

    source: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype


@dataclass(frozen=True)
class Groups:
    """Rows of a quantised matrix. `codes`, `scales`, `offsets` and `multipliers` are all that arithmetic needs.

    The other fields are the compact form, which `GroupedFormat` describes.
    """

    format: str
    codes: np.ndarray  # int8 [rows, groups, GROUP]; any past the matrix's width meet only zeros
    stored_scales: np.ndarray  # float32 [rows, groups], or [rows, blocks]
    stored_offsets: np.ndarray | None = None
    factors: np.ndarray | None = None  # int8 [rows, groups, 2]

    @cached_property
    def scales(self) -> np.ndarray:
        """float32 [rows, groups]"""
        return self._of_each_group(self.stored_scales, 0)

    @cached_property
    def offsets(self) -> np.ndarray | None:
        """float32 [rows, groups]"""
        return None if self.stored_offsets is None else self._of_each_group(self.stored_offsets, 1)

    @property
    def multipliers(self) -> np.ndarray | None:
        """int8 [rows, groups, 2]"""
        return self.factors if GROUPED_FORMATS[self.format].has_multipliers else None

    def multiplied_codes(self) -> np.ndarray:
        codes = self.codes.astype(np.int32)
        return codes if self.multipliers is None else codes * np.repeat(self.multipliers, GROUP // 2, axis=2)

    def values(self, width: int) -> np.ndarray:
        """float32 [rows, width]. Only adding the offset can round."""
        values = self.multiplied_codes().astype(np.float32) * self.scales[..., None]
        if self.offsets is not None:
            values += self.offsets[..., None]
        return np.ascontiguousarray(values.reshape(-1, self.codes.shape[1] * GROUP)[:, :width])

    def arrays(self) -> dict[str, Any]:
        """The fields that this format has."""
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in found.items() if isinstance(array, np.ndarray)}

    def __getitem__(self, rows: slice | np.ndarray) -> "Groups":
        return replace(self, **{name: array[rows] for name, array in self.arrays().items()})

    def _of_each_group(self, stored: np.ndarray, factor: int) -> np.ndarray:
        if self.factors is None:
            return stored
        repeated = np.repeat(stored, GROUPS_PER_BLOCK, axis=1)[:, : self.codes.shape[1]]
        return repeated * self.factors[..., factor] if self.multipliers is None else repeated


@dataclass(frozen=True)
class CodedTensor:
    """A matrix that comes quantised. Backends take it through `read_groups`, and `read` gives float32 values."""

    format: str  # one of GROUPED_FORMATS
    width: int
    parts: tuple[Tensor, ...]  # as stored, each with a row for each output; the first holds the codes
    unpack: Callable[..., Groups]  # given the same rows of each part
    in_blocks: bool = False  # the one part is GGUF's blocks, which a backend may read without `unpack`

    @classmethod
    def holding(cls, groups: Groups, width: int) -> "CodedTensor":
        parts = tuple(map(ArrayTensor, groups.arrays().values()))
        names = list(groups.arrays())
        return cls(groups.format, width, parts, lambda *rows: replace(groups, **dict(zip(names, rows, strict=True))))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts[0].shape[0], self.width

    @property
    def dtype(self) -> np.dtype:
        return CODE_TYPE

    def read_groups(self, start: int, stop: int) -> Groups:
        return self.unpack(*(part.read(start, stop) for part in self.parts))

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.read_groups(start, stop).values(self.width)

    def rearranged(self, view: Callable[[Tensor], Tensor]) -> "CodedTensor":
        """`view` picks or reorders rows."""
        return replace(self, parts=tuple(map(view, self.parts)))


@dataclass
class Widened(View):
    """The float32 values of a CodedTensor."""

    @property
    def dtype(self) -> np.dtype:
        return FLOAT_TYPES["float32"]

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.source.read(start, stop)


def read_whole(tensor: Tensor) -> np.ndarray:
    return tensor.read(0, tensor.shape[0])


def joined(pieces: Sequence[Groups]) -> Groups:
    """The rows of each, one after another."""
    arrays = {name: np.concatenate([getattr(piece, name) for piece in pieces]) for name in pieces[0].arrays()}
    return replace(pieces[0], **arrays)


def in_pieces(x: np.ndarray, size: int) -> np.ndarray:
    """Splits the last axis into pieces of this size, filling the last piece with zeros."""
    if x.shape[-1] % size:
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % size)])
    return x.reshape(*x.shape[:-1], x.shape[-1] // size, size)
