"""Holds a model's weights in the layouts that the kernels read."""

import numpy as np

from samebits import system
from samebits.backends.cpu.formats import FORMATS, PANEL
from samebits.backends.cpu.packing import SOURCE_TYPES, SQUARE_BYTES, define_packing
from samebits.backends.interface import Plan
from samebits.native.isa import Isa
from samebits.native.lanes import CACHE_LINE, ceil_div
from samebits.native.library import load_library
from samebits.numerics.order import GROUP
from samebits.program import ops
from samebits.tensors import Tensor

_READ_BYTES = 1 << 19  # a piece is read, hashed and packed while it stays in cache


def panels_and_groups(shape: tuple[int, ...]) -> tuple[int, int]:
    return ceil_div(shape[0], PANEL), ceil_div(shape[1], GROUP)


def _packed_bytes(plan: Plan, name: str) -> int:
    shape = plan.program.shapes[name]
    if len(shape) == 1:
        return ceil_div(4 * shape[0], CACHE_LINE) * CACHE_LINE
    panels, groups = panels_and_groups(shape)
    return panels * groups * FORMATS[plan.formats[name]].group_bytes


def weight_bytes(plan: Plan) -> int:
    return sum(_packed_bytes(plan, name) for name in plan.program.shapes)


class PackedWeights:
    def __init__(self, plan: Plan, isa: Isa) -> None:
        self._plan, self._isa = plan, isa
        self._memory = system.allocate(weight_bytes(plan))
        # Matrices lie in the order of use, so those of one Linear are one matrix and prefetches run on into the next.
        used = [name for op in plan.program.ops if isinstance(op, ops.Linear) for name in op.matrices]
        self._offsets: dict[str, int] = {}
        offset = 0
        for name in dict.fromkeys([*used, *plan.program.shapes]):
            self._offsets[name] = offset
            offset += _packed_bytes(plan, name)

    def address(self, name: str) -> int:
        return self._memory.ctypes.data + self._offsets[name]

    def write(self, name: str, tensor: Tensor) -> None:
        outputs = tensor.shape[0]
        if len(tensor.shape) == 1:
            self._memory[self._offsets[name] :][: 4 * outputs].view(np.float32)[:] = tensor.read(0, outputs)
            return
        format_name, (_, groups) = self._plan.formats[name], panels_and_groups(tensor.shape)
        pack = load_library(define_packing, self._isa, format_name).function("pack", 6)
        square, source_type = np.empty(SQUARE_BYTES, np.uint8), SOURCE_TYPES.index(tensor.dtype)
        step = max(1, _READ_BYTES // (PANEL * groups * GROUP * tensor.dtype.itemsize)) * PANEL
        for first in range(0, outputs, step):
            rows = tensor.read(first, min(first + step, outputs))
            if len(rows) % PANEL or rows.shape[1] % GROUP:
                rows = np.pad(rows, [(0, -len(rows) % PANEL), (0, -rows.shape[1] % GROUP)])
            target = self.address(name) + first // PANEL * groups * FORMATS[format_name].group_bytes
            pack(rows.ctypes.data, source_type, len(rows) // PANEL, groups, target, square.ctypes.data)
