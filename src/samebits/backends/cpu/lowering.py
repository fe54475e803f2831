"""Turns a Program into stages: kernel addresses with their arguments."""

import ctypes
from typing import Any

from samebits.backends.cpu.attention import AttentionArguments, define_attention
from samebits.backends.cpu.buffers import Buffers
from samebits.backends.cpu.matmul import MatMul, define_matmul
from samebits.backends.cpu.packing import define_packing
from samebits.backends.cpu.records import Buffer, Stage
from samebits.backends.cpu.row_ops import RowArguments, RowStage, define_row_ops
from samebits.backends.cpu.weights import PackedWeights, panels_and_groups
from samebits.backends.interface import Plan
from samebits.native.control import Record
from samebits.native.isa import Isa
from samebits.native.library import Library, load_library
from samebits.numerics.rope import RopeTable
from samebits.program import Rotation, ops


class Lowering:
    """`stages` is the table to run and `labels` names each. With `fuse`, neighbouring row ops share a stage."""

    def __init__(self, plan: Plan, isa: Isa, weights: PackedWeights, buffers: Buffers, pool: int, fuse: bool) -> None:
        self._plan, self._isa, self._weights, self._buffers, self._pool = plan, isa, weights, buffers, pool
        self._fuse = fuse
        self._row_ops = load_library(define_row_ops, isa)
        self._keep: list[Any] = []  # the stages hold only addresses
        self._stages: list[Stage] = []
        self._steps: list[tuple[str, Stage]] = []
        self._selected = False
        self.labels: list[str] = []
        self.rope_tables: dict[Rotation, RopeTable] = {}
        for op in plan.program.ops:
            self._lower(op)
        self._close_row_stage()
        self.stages = (Stage * len(self._stages))(*self._stages)

    def _lower(self, op: ops.Op) -> None:
        buffer, weight, program = self._buffers, self._weights.address, self._plan.program
        match op:
            case ops.Embed(table, target):
                groups = panels_and_groups(program.shapes[table])[1]
                library = load_library(define_packing, self._isa, self._plan.formats[table])
                self._step(library, "embed", MatMul(weights=weight(table), groups=groups, target=buffer[target]))
            case ops.RmsNorm(source, gain, epsilon, target):
                self._row_op(
                    "rms_norm", source=buffer[source], table=weight(gain), epsilon=epsilon, target=buffer[target]
                )
            case ops.Linear():
                self._stage(*self._product(op, "matmul"), label=f"matmul {'+'.join(op.targets)}")
            case ops.Refine(source, matrix, target):
                self._step(*self._product(ops.Linear(source, (matrix,), (target,)), "refine"))
            case ops.AddBias(bias, target):
                every_row = self._kept(Buffer(weight(bias), 0, program.widths[target]))
                self._row_op("add", source=every_row, target=buffer[target])
            case ops.Add(source, target):
                self._row_op("add", source=buffer[source], target=buffer[target])
            case ops.GatedSilu(gate, up, target):
                self._row_op("gated_silu", source=buffer[gate], other=buffer[up], target=buffer[target])
            case ops.Rope(rotation, target):
                if rotation not in self.rope_tables:
                    self.rope_tables[rotation] = RopeTable(rotation, program.context)
                turns = self.rope_tables[rotation].rows
                self._row_op("rope", table=turns.ctypes.data, number=turns.shape[2], target=buffer[target])
            case ops.Attention():
                self._attention(op)
            case ops.Select(names):
                for name in names:
                    self._stage(self._row_ops, "select", RowArguments(target=buffer[name]))
                self._selected = True
            case ops.Tap(source, index):
                self._row_op("tap", source=buffer[source], number=index, selected=self._selected)
            case ops.LogSumExp(source):
                self._row_op("log_sum_exp", source=buffer[source], target=buffer["summary"])

    def _product(self, op: ops.Linear, kernel: str) -> tuple[Library, str, MatMul]:
        """Prepares the inputs, and gives what `kernel` needs."""
        sizes = [panels_and_groups(self._plan.program.shapes[name]) for name in op.matrices]
        library = load_library(define_matmul, self._isa, self._plan.formats[op.matrices[0]])
        arguments = MatMul(
            source=self._buffers[op.source],
            inputs=self._buffers.matmul_inputs.ctypes.data,
            weights=self._weights.address(op.matrices[0]),
            panels=sum(panels for panels, _ in sizes),
            groups=sizes[0][1],
            target=self._buffers[op.targets[0]],
            selected=self._selected,
        )
        self._step(library, "prepare_inputs", arguments)
        return library, kernel, arguments

    def _attention(self, op: ops.Attention) -> None:
        plan, state = self._plan, self._plan.program.states[op.state]
        arguments = AttentionArguments(
            *(self._buffers[name] for name in (op.queries, op.keys, op.values, op.target)),
            layer=self._pool + sum(map(plan.state_page_bytes, plan.program.states[: op.state])),
            page_bytes=plan.page_bytes,
            heads=state.heads,
            group=plan.program.widths[op.queries] // plan.program.widths[op.keys],
            size=state.head_size,
            scale=op.scale,
        )
        library = load_library(define_attention, self._isa, plan.kv_dtype)
        self._stage(library, "store", arguments)
        self._stage(library, "attend", arguments)

    def _kept(self, record: Any) -> int:
        self._keep.append(record)
        return ctypes.addressof(record)

    def _row_op(self, kernel: str, **fields: Any) -> None:
        self._step(self._row_ops, kernel, RowArguments(**fields))

    def _step(self, library: Library, kernel: str, arguments: Record) -> None:
        self._steps.append((kernel, Stage(library.address(kernel), None, self._kept(arguments))))
        if not self._fuse:
            self._close_row_stage()

    def _close_row_stage(self) -> None:
        if self._steps:
            kernels, steps = zip(*self._steps, strict=True)
            self._steps = []
            arguments = RowStage(self._kept((Stage * len(steps))(*steps)), len(steps), self._selected)
            self._stage(self._row_ops, "row_stage", arguments, label="+".join(kernels))

    def _stage(self, library: Library, kernel: str, arguments: Record, label: str = "") -> None:
        self._close_row_stage()
        self._stages.append(Stage(library.address(kernel), library.address(f"{kernel}_tasks"), self._kept(arguments)))
        self.labels.append(label or kernel)
