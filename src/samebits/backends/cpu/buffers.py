"""Memory for a Program's activations. It is reserved for the widest pass, and costs nothing until touched."""

import numpy as np

from samebits import system
from samebits.backends.cpu.floats import PANEL
from samebits.backends.cpu.records import Buffer
from samebits.backends.interface import Plan
from samebits.native.lanes import CACHE_LINE, ceil_div
from samebits.numerics.order import BLOCK, CHAINS
from samebits.program import ops


def input_bytes(width: int) -> int:
    """Room for one row as a product reads it, in any format."""
    return 4 * ceil_div(width, BLOCK) * BLOCK


def _room(width: int) -> int:
    return 4 * ceil_div(width, PANEL) * PANEL


class Buffers:
    def __init__(self, plan: Plan, max_rows: int) -> None:
        program = plan.program
        self.arrays: dict[str, np.ndarray] = {}
        self._records: dict[str, Buffer] = {}
        self.logits = next((op.source for op in program.ops if isinstance(op, ops.LogSumExp)), "summary")
        # The targets of one Linear lie side by side, as its matrices do.
        linears = [op for op in program.ops if isinstance(op, ops.Linear)]
        for names in dict.fromkeys([*(op.targets for op in linears), *((name,) for name in program.widths)]):
            if names[0] not in self.arrays:
                rows = min(max_rows, plan.max_wanted) if self.logits in names else max_rows
                self._allocate({name: program.widths[name] for name in names}, rows)
        self._allocate({"summary": 3}, max_rows)
        self.max_rows = max_rows
        widest = max((program.widths[op.source] for op in linears), default=1)
        self.matmul_inputs = system.allocate(max_rows * input_bytes(widest))
        if mixture := next((op for op in program.ops if isinstance(op, ops.Experts)), None):  # all are alike
            (own, outer), (outputs, inner) = program.shapes[mixture.gates_and_ups[0]], program.shapes[mixture.downs[0]]
            slots = max_rows * mixture.chosen
            self._allocate({"expert gate": inner, "expert up": inner}, slots)
            if mixture.gather:
                self._allocate({"own expert gate": own, "own expert up": own}, slots)
            self._allocate({"expert output": outputs}, slots)
            self.expert_inputs = system.allocate(slots * input_bytes(max(inner, outer)))

    @property
    def row_bytes(self) -> int:
        """About what each row of a pass touches, logits aside."""
        arrays = (array for name, array in self.arrays.items() if name != self.logits)
        return (sum(array.nbytes for array in arrays) + self.matmul_inputs.nbytes) // self.max_rows

    def record(self, name: str) -> Buffer:
        return self._records[name]

    def with_next(self, name: str) -> np.ndarray:
        """[rows, 2, width]: a buffer and the one beside it, which is as wide."""
        first = self.arrays[name]
        rows, width = first.shape
        return np.lib.stride_tricks.as_strided(first, (rows, 2, width), (first.strides[0], _room(width), 4))

    def __getitem__(self, name: str) -> int:
        """The address of the Buffer record."""
        return self._records[name].address

    def _allocate(self, widths: dict[str, int], rows: int) -> None:
        rooms = list(map(_room, widths.values()))
        stride = sum(rooms) + CACHE_LINE  # an odd number of lines, so that rows do not compete for cache sets
        memory = system.allocate(rows * stride + 4 * CHAINS)  # masked reads may run past the last row
        table, offset = memory[: rows * stride].reshape(rows, stride), 0
        for (name, width), room in zip(widths.items(), rooms, strict=True):
            self.arrays[name] = table[:, offset : offset + 4 * width].view(np.float32)
            self._records[name] = Buffer(memory.ctypes.data + offset, stride, width)
            offset += room
