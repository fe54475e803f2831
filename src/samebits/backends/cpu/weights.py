"""Holds a model's weights in the layouts that the kernels read."""

import math
from collections.abc import Callable, Container, Iterator

import numpy as np

from samebits import system
from samebits.backends.cpu.coded import Arranger
from samebits.backends.cpu.floats import PANEL
from samebits.backends.cpu.formats import FORMATS
from samebits.backends.cpu.packing import SOURCE_TYPES, SQUARE_BYTES, Recode, define_packing
from samebits.backends.cpu.records import Stage
from samebits.backends.cpu.workers import Workers
from samebits.backends.interface import Plan
from samebits.native.isa import Isa
from samebits.native.lanes import CACHE_LINE, ceil_div
from samebits.native.library import load_library
from samebits.numerics.order import GROUP
from samebits.tensors import CodedTensor, Tensor, read_whole

_READ_BYTES = 1 << 20  # a piece is read, hashed and packed while it stays in cache
_SLACK = 4 * PANEL  # a tile of channels may read past the last table
_COPY_GROUPS = 2048  # a few milliseconds of work
_Writer = Callable[[int, int, int], None]  # puts the rows from the first to the second at an address


def panels_and_groups(shape: tuple[int, ...]) -> tuple[int, int]:
    return ceil_div(shape[0], PANEL), ceil_div(shape[1], GROUP)


def packed_bytes(plan: Plan, name: str) -> int:
    shape = plan.program.shapes[name]
    if name not in plan.formats:
        return ceil_div(4 * math.prod(shape), CACHE_LINE) * CACHE_LINE
    panels, groups = panels_and_groups(shape)
    return panels * FORMATS[plan.formats[name]].bytes_of(groups)


def weight_bytes(plan: Plan, without: Container[str] = ()) -> int:
    return sum(packed_bytes(plan, name) for name in plan.program.shapes if name not in without)


class PackedWeights:
    """Weights that `parent` has under the same name are the parent's."""

    def __init__(self, plan: Plan, isa: Isa, parent: "PackedWeights | None" = None) -> None:
        self._plan, self._isa, self._parent = plan, isa, parent
        borrowed = parent._plan.program.shapes if parent else {}
        self._memory = system.allocate(weight_bytes(plan, without=borrowed) + _SLACK)
        # Matrices lie in the order of use, so those of one Linear are one matrix and prefetches run on into the next.
        used = [name for names in plan.program.products for name in names]
        self._offsets: dict[str, int] = {}
        offset = 0
        for name in dict.fromkeys([*used, *plan.program.shapes]):
            if name not in borrowed:
                self._offsets[name] = offset
                offset += packed_bytes(plan, name)

    def address(self, name: str) -> int:
        if self._parent and name not in self._offsets:
            return self._parent.address(name)
        return self._memory.ctypes.data + self._offsets[name]

    def copy(self, name: str, original: str, workers: Workers) -> Iterator[None]:
        assert self._parent
        old, new = self._parent._plan.formats[original], self._plan.formats[name]
        decode = load_library(define_packing, self._isa, old).address("decode")
        library = load_library(define_packing, self._isa, new)
        panels, groups = panels_and_groups(self._plan.program.shapes[name])
        source, target = self._parent.address(original), self.address(name)
        for first in range(0, panels * groups, _COPY_GROUPS):
            stop = min(first + _COPY_GROUPS, panels * groups)
            piece = Recode(source, FORMATS[old].bytes_of(groups), decode, target, groups, first, stop)
            stage = Stage(library.address("recode"), library.address("recode_tasks"), piece.address)
            workers.run(stage.address, 1, 0)
            yield

    def write(self, name: str, tensor: Tensor) -> None:
        outputs = tensor.shape[0]
        if name not in self._plan.formats:  # channels go last, since they are the lanes
            values = read_whole(tensor).reshape(outputs, -1).T.ravel()
            self._memory[self._offsets[name] :][: 4 * len(values)].view(np.float32)[:] = values
            return
        format_name, (_, groups) = self._plan.formats[name], panels_and_groups(tensor.shape)
        place = self._coded_writer(tensor) if isinstance(tensor, CodedTensor) else self._packer(tensor, format_name)
        step = max(1, _READ_BYTES // (PANEL * groups * GROUP * tensor.dtype.itemsize)) * PANEL
        for first in range(0, outputs, step):
            target = self.address(name) + first // PANEL * FORMATS[format_name].bytes_of(groups)
            place(first, min(first + step, outputs), target)

    def _coded_writer(self, tensor: CodedTensor) -> _Writer:
        arranger = Arranger(self._isa, tensor.format)
        if tensor.in_blocks:
            return lambda first, stop, target: arranger.place_blocks(tensor.parts[0].read(first, stop), target)
        return lambda first, stop, target: arranger.place_groups(tensor.read_groups(first, stop), target)

    def _packer(self, tensor: Tensor, format_name: str) -> _Writer:
        pack = load_library(define_packing, self._isa, format_name).function("pack", 6)
        square = np.empty(SQUARE_BYTES, np.uint8)

        def place(first: int, stop: int, target: int) -> None:
            rows = tensor.read(first, stop)
            if len(rows) % PANEL or rows.shape[1] % GROUP:
                rows = np.pad(rows, [(0, -len(rows) % PANEL), (0, -rows.shape[1] % GROUP)])
            source = rows.ctypes.data, SOURCE_TYPES.index(rows.dtype)
            pack(*source, *panels_and_groups(rows.shape), target, square.ctypes.data)

        return place
