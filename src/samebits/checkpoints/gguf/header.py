"""The header of one GGUF file. The `gguf` package takes seconds for a vocabulary, and trusts every count."""

import contextlib
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from samebits.checkpoints.file_tensor import file_version
from samebits.errors import CheckpointError

MAGIC = b"GGUF"
_MOST_BYTES, _MOST_ITEMS, _MOST_ENTRIES = 1 << 27, 1 << 22, 1 << 16
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_FLOAT32, _STRING, _ARRAY = 6, 8, 9
_LENGTH = struct.Struct("<Q")


class Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]  # outermost first
    type: int
    offset: int  # in the file


@dataclass(frozen=True)
class Header:
    path: Path
    version: tuple[int, int]  # the file's size and time
    values: dict[str, Any]
    entries: list[Entry]
    alignment: int


def is_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def read_header(path: Path) -> Header:
    if not path.is_file():
        raise CheckpointError(f"{path} is missing")
    if not is_gguf(path):
        raise CheckpointError(f"{path} is not a GGUF file")
    with path.open("rb") as file, contextlib.closing(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)) as data:
        reader = _Reader(path, data)
        if (version := reader.number("I")) not in (2, 3):
            raise CheckpointError(f"{path} is GGUF version {version}; little-endian versions 2 and 3 are supported")
        tensors, keys = reader.count(_MOST_ENTRIES, "tensors"), reader.count(_MOST_ENTRIES, "keys")
        values = {reader.strings(1)[0]: reader.value(reader.number("I")) for _ in range(keys)}
        entries = [reader.entry() for _ in range(tensors)]
        alignment = values.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            raise reader.damaged("general.alignment is not a power of two")
        start = reader.position + -reader.position % alignment
        placed = [entry._replace(offset=start + entry.offset) for entry in entries]
        return Header(path, file_version(file.fileno()), values, placed, alignment)


class _Reader:
    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self._path, self._data, self._end = path, data, min(len(data), _MOST_BYTES)
        self.position, self._items_left = len(MAGIC), _MOST_ITEMS

    def damaged(self, reason: str) -> CheckpointError:
        return CheckpointError(f"{self._path} is cut off or damaged ({reason}): fetch it again")

    def _overrun(self) -> CheckpointError:
        is_long = self._end == _MOST_BYTES
        return self.damaged(f"its header is over {_MOST_BYTES >> 20} MiB" if is_long else "it ends within its header")

    def _take(self, size: int) -> bytes:
        if self.position + size > self._end:
            raise self._overrun()
        self.position += size
        return self._data[self.position - size : self.position]

    def number(self, code: str) -> Any:
        return struct.unpack("<" + code, self._take(struct.calcsize(code)))[0]

    def count(self, most: int, of: str, code: str = "Q") -> int:
        if (count := self.number(code)) > most:
            raise self.damaged(f"its header lists {count:,} {of}")
        return count

    def strings(self, count: int) -> list[str]:
        data, position, end, found = self._data, self.position, self._end, []
        for _ in range(count):
            start = position + _LENGTH.size
            if start > end or (position := start + _LENGTH.unpack_from(data, position)[0]) > end:
                raise self._overrun()
            found.append(data[start:position].decode(errors="replace"))
        self.position = position
        return found

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.strings(1)[0]
        if kind == _FLOAT32:  # as the config spelt it
            return float(str(np.float32(self.number("f"))))
        if kind != _ARRAY:
            return self.number(self._code(kind))
        kind, count = self.number("I"), self.count(self._items_left, "items in its arrays")
        self._items_left -= count
        if kind == _STRING:
            return self.strings(count)
        dtype = np.dtype("<" + self._code(kind))
        return np.frombuffer(self._take(count * dtype.itemsize), dtype).tolist()

    def entry(self) -> Entry:
        name = self.strings(1)[0]
        shape = [self.number("Q") for _ in range(self.count(4, "dimensions for a tensor", "I"))]
        if not (shape and all(shape)):
            raise self.damaged(f"tensor {name[:80]} is empty")
        return Entry(name, tuple(reversed(shape)), self.number("I"), self.number("Q"))

    def _code(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise self.damaged(f"a value has the unknown type {kind}")
        return _NUMBERS[kind]
