"""GPU memory for a Program's activations, taken when a pass first needs it."""

from typing import NamedTuple

import torch
from triton import cdiv

from samebits.backends.gpu.device import Device
from samebits.backends.gpu.formats import PANEL, UNIT
from samebits.backends.interface import Plan
from samebits.program import ops

_LEAST_WORKING_BYTES = 1 << 30
_FIXED_BYTES = 1 << 29  # logits, blocks of attention, graphs, and the pieces in which weights are loaded


def working_bytes(plan: Plan, max_rows: int) -> int:
    """What a model needs beside its weights and its state."""
    return max(_LEAST_WORKING_BYTES, _FIXED_BYTES + activation_bytes(plan, max_rows))


def activation_bytes(plan: Plan, max_rows: int) -> int:
    """At most, of what grows with the rows of a pass. Each power of two of rows has scratch of its own."""
    program = plan.program
    logits = {op.source for op in program.ops if isinstance(op, ops.LogSumExp)}
    named = sum(width + PANEL for name, width in program.widths.items() if name not in logits)
    inputs, experts = max((program.shapes[name][1] for name in program.matrices), default=0), 0
    for op in program.ops:
        if isinstance(op, ops.Experts):
            outer, inner = program.shapes[op.downs[0]]
            inputs = max(inputs, op.chosen * max(outer, inner))
            experts = max(experts, op.chosen * (2 * inner + outer + 3 * PANEL))
    return 4 * (max_rows * (named + 4 * (inputs + UNIT) + 3 * experts) + min(max_rows, plan.max_wanted) * named)


class Buffer(NamedTuple):
    """Fills two parameters of a kernel."""

    start: torch.Tensor
    stride: int


class Buffers:
    def __init__(self, plan: Plan, device: Device, max_rows: int) -> None:
        program = plan.program
        self._device, self.max_rows, self.max_wanted = device, max_rows, min(max_rows, plan.max_wanted)
        self._widths, self._kept = program.widths, dict[object, torch.Tensor]()
        # The targets of one Linear lie side by side, as its matrices do.
        self._neighbours = {name: op.targets for op in program.ops if isinstance(op, ops.Linear) for name in op.targets}
        self.logits = next((op.source for op in program.ops if isinstance(op, ops.LogSumExp)), None)

    def named(self, name: str, selected: bool) -> Buffer:
        """Rows before and after the Select lie apart. A row of logits ends with room for its summary."""
        names = self._neighbours.get(name, (name,))
        rooms = [cdiv(self._widths[each], PANEL) * PANEL for each in names]
        stride = sum(rooms) + PANEL * (name == self.logits)
        memory = self.scratch((names, selected), stride * (self.max_wanted if selected else self.max_rows))
        return Buffer(memory[sum(rooms[: names.index(name)]) :], stride)

    def scratch(self, key: object, count: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """The same memory for the same key and count. It stays, since graphs hold its address."""
        if (key, count) not in self._kept:
            self._kept[key, count] = self._device.zeros(count, dtype, "activations")
        return self._kept[key, count]
