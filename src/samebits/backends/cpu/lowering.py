"""Turns a Program into stages."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from samebits import system
from samebits.backends.cpu.attention import AttentionArguments, define_attention
from samebits.backends.cpu.buffers import Buffers, input_bytes
from samebits.backends.cpu.experts import Busy, Choice, ExpertProduct, Routing, Slot, define_experts
from samebits.backends.cpu.extra_row_ops import define_extra_row_ops
from samebits.backends.cpu.matmul import MatMul, define_matmul
from samebits.backends.cpu.packing import define_packing
from samebits.backends.cpu.records import Buffer, Stage
from samebits.backends.cpu.recurrences import Recurring, define_recurrences
from samebits.backends.cpu.row_ops import define_row_ops
from samebits.backends.cpu.rows import RowArguments
from samebits.backends.cpu.stages import StageList
from samebits.backends.cpu.weights import PackedWeights, packed_bytes, panels_and_groups
from samebits.backends.interface import Plan
from samebits.backends.layout import CONVOLUTION_TILE
from samebits.backends.rope_table import RopeTable
from samebits.native.isa import Isa
from samebits.native.library import Library, load_library
from samebits.program import Rotation, ops

_NO_WINDOW = 1 << 40


class Pause(NamedTuple):
    """A Gather, which comes between two stages."""

    op: ops.Gather
    source: np.ndarray
    target: np.ndarray
    selected: bool
    each: int  # rows of the buffers for each row of the pass


class Lowering:
    """`stages` is the table to run and `labels` names each. `pools` are the addresses of the layout's pools."""

    def __init__(
        self, plan: Plan, isa: Isa, weights: PackedWeights, buffers: Buffers, pools: list[int], fuse: bool
    ) -> None:
        self._plan, self._isa, self._weights, self._buffers, self._pools = plan, isa, weights, buffers, pools
        self._list = StageList(load_library(define_row_ops, isa), fuse)
        self._routing_memory: list[Any] = []
        self.rope_tables: dict[Rotation, RopeTable] = {}
        self.pauses: list[tuple[int, Pause]] = []  # each with the number of stages before it
        for op in plan.program.ops:
            self._lower(op)
        self.stages, self.labels = self._list.table(), self._list.labels

    def _lower(self, op: ops.Op) -> None:
        buffer, weight, program, stages = self._buffers, self._weights.address, self._plan.program, self._list
        match op:
            case ops.Embed(table, target, by_position):
                groups = panels_and_groups(program.shapes[table])[1]
                library = load_library(define_packing, self._isa, self._plan.formats[table])
                arguments = MatMul(weights=weight(table), groups=groups, target=buffer[target])
                stages.step(library, "embed_position" if by_position else "embed_token", arguments)
            case ops.RmsNorm(source, gain, epsilon, target, group, offset):
                width = program.widths[source]
                step = 4 if program.shapes[gain] == (width,) else 0
                # Adding -0 changes no gain, not even a zero.
                numbers = {"epsilon": epsilon, "number": group or width, "step": step, "constant": offset or -0.0}
                self._row_op("rms_norm", source=buffer[source], table=weight(gain), target=buffer[target], **numbers)
            case ops.Center(source, target):
                self._extra_op("center", source=buffer[source], target=buffer[target])
            case ops.Scale(factor, target):
                self._extra_op("scale", constant=factor, target=buffer[target])
            case ops.Split(source, targets):
                for index, target in enumerate(targets):
                    start = sum(program.widths[earlier] for earlier in targets[:index])
                    self._extra_op("split", source=buffer[source], number=start, target=buffer[target])
            case ops.Linear():
                library, arguments = self._product(op)
                stages.step(library, "prepare_inputs", arguments)
                stages.stage(library, "matmul", arguments, label=f"matmul {'+'.join(op.targets)}")
            case ops.Refine(source, matrix, target):
                library, arguments = self._product(ops.Linear(source, (matrix,), (target,)))
                stages.step(library, "prepare_inputs", arguments)
                stages.step(library, "refine", arguments)
            case ops.AddBias(bias, target):
                self._row_op("add", source=stages.kept(Buffer(weight(bias))), target=buffer[target])
            case ops.Add(source, target):
                self._row_op("add", source=buffer[source], target=buffer[target])
            case ops.GatedSilu(gate, up, target):
                self._row_op("gated_silu", source=buffer[gate], other=buffer[up], target=buffer[target])
            case ops.Gelu(source, up, target):
                other = buffer[up] if up else stages.kept(Buffer(self._filled(program.widths[source], 1.0)))
                self._extra_op("gelu", source=buffer[source], other=other, target=buffer[target])
            case ops.Experts():
                self._experts(op)
            case ops.Rope(rotation, target, head_size):
                if rotation not in self.rope_tables:
                    self.rope_tables[rotation] = RopeTable(rotation, program.context)
                turns, half = self.rope_tables[rotation].rows.ctypes.data, len(rotation.frequencies)
                self._row_op("rope", table=turns, number=half, step=head_size or 2 * half, target=buffer[target])
            case ops.Attention():
                self._attention(op)
            case ops.Convolve(source, kernel, bias, silu):
                extra = weight(bias) if bias else self._filled(program.widths[source] + CONVOLUTION_TILE, 0.0)
                taps = program.shapes[kernel][2]
                self._recur(op, "convolve", [source], size=taps, weights=weight(kernel), extra=extra, silu=silu)
            case ops.StepSize(source, least, most, target):
                numbers = {"least": least, "most": most, "number": program.widths[target] // program.widths[source]}
                self._extra_op("step_size", source=buffer[source], target=buffer[target], **numbers)
            case ops.Scan(source, steps, b, c, log_rates, skip):
                state, (heads,) = program.states[op.state], program.shapes[skip]
                assert isinstance(state, ops.ScanState)
                kernel = "scan_channels" if len(program.shapes[log_rates]) > 1 else "scan_heads"
                sizes = {"size": state.size, "groups": state.groups, "head_size": state.channels // heads}
                self._recur(op, kernel, [source, steps, b], c, weights=weight(log_rates), extra=weight(skip), **sizes)
            case ops.Gather(source, target):
                self._pause(op, buffer.arrays[source], buffer.arrays[target], 1)
            case ops.Select(names):
                for name in names:
                    stages.stage(stages.row_ops, "select", RowArguments(target=buffer[name]))
                stages.end_steps()
                stages.selected = True
            case ops.Tap(source, index):
                self._row_op("tap", source=buffer[source], number=index, selected=stages.selected)
            case ops.LogSumExp(source):
                self._row_op("log_sum_exp", source=buffer[source], target=buffer["summary"])

    def _pause(self, op: ops.Gather, source: np.ndarray, target: np.ndarray, each: int) -> None:
        self._list.end_steps()
        self.pauses.append((len(self._list.labels), Pause(op, source, target, self._list.selected, each)))

    def _product(self, op: ops.Linear) -> tuple[Library, MatMul]:
        sizes = [panels_and_groups(self._plan.program.shapes[name]) for name in op.matrices]
        arguments = MatMul(
            source=self._buffers[op.source],
            inputs=self._buffers.matmul_inputs.ctypes.data,
            weights=self._weights.address(op.matrices[0]),
            panels=sum(panels for panels, _ in sizes),
            groups=sizes[0][1],
            target=self._buffers[op.targets[0]],
            selected=self._list.selected,
        )
        return load_library(define_matmul, self._isa, self._plan.formats[op.matrices[0]]), arguments

    def _experts(self, op: ops.Experts) -> None:
        buffer, stages, library = self._buffers, self._list, load_library(define_experts, self._isa)
        if not self._routing_memory:
            slots = buffer.max_rows * op.chosen
            self._routing_memory = [system.allocate(slots * ctypes.sizeof(kind)) for kind in (Choice, Slot, Busy)]
        places = buffer[op.scores], buffer["expert output"], buffer[op.target]
        tables = (table.ctypes.data for table in self._routing_memory)
        routing = Routing(*places, op.chosen, op.normalised, stages.selected, *tables)
        stages.step(library, "route", routing)
        stages.stage(library, "sort_slots", routing)
        gating = RowArguments(source=buffer["expert gate"], other=buffer["expert up"], target=buffer["expert gate"])
        activation = stages.kept(Stage(stages.row_ops.address("gated_silu"), None, stages.kept(gating)))
        for first_expert in (
            ops.Linear(op.source, op.gates_and_ups[:2], ("own expert gate" if op.gather else "expert gate",)),
            ops.Linear("expert gate", op.downs[:1], ("expert output",)),
        ):
            kernels, product = self._product(first_expert)
            product.inputs = buffer.expert_inputs.ctypes.data
            arguments = ExpertProduct(
                routing.address,
                stages.kept(product),
                sum(packed_bytes(self._plan, name) for name in first_expert.matrices),
                input_bytes(buffer.record(first_expert.source).width),
                first_expert.source != op.source,
                activation,
                *map(kernels.address, ("prepare_inputs", "matmul", "matmul_tasks")),
            )
            stages.stage(library, "expert_inputs", arguments)
            stages.stage(library, "expert_matmul", arguments)
            if op.gather and first_expert.source == op.source:
                self._pause(op.gather, buffer.with_next("own expert gate"), buffer.with_next("expert gate"), op.chosen)
        stages.step(library, "mix_experts", routing)

    def _attention(self, op: ops.Attention) -> None:
        plan, state, place = self._plan, self._plan.program.states[op.state], self._plan.layout.places[op.state]
        assert isinstance(state, ops.KeyValueState)
        arguments = AttentionArguments(
            *(self._buffers[name] for name in (op.queries, op.keys, op.values, op.target)),
            layer=self._pools[place.kind] + place.offset,
            page_bytes=plan.layout.page_bytes[place.kind],
            kind=place.kind,
            window=state.window or _NO_WINDOW,
            heads=state.heads,
            group=plan.program.widths[op.queries] // plan.program.widths[op.keys],
            size=state.head_size,
            scale=op.scale,
        )
        library = load_library(define_attention, self._isa, plan.kv_dtype)
        self._list.stage(library, "store", arguments)
        self._list.stage(library, "attend", arguments)

    def _recur(self, op: ops.Convolve | ops.Scan, kernel: str, inputs: list[str], *unrecorded: str, **own: Any) -> None:
        """The `unrecorded` inputs affect only the output, which a replay discards."""
        layout, widths, stages = self._plan.layout, self._plan.program.widths, self._list
        *_, snapshots, records = self._pools
        start, recorded = records + layout.places[op.state].record_offset, []
        for name in inputs:
            recorded.append(Buffer(start, layout.record_bytes, widths[name]))
            self._extra_op("record", source=self._buffers[name], target=stages.kept(recorded[-1]))
            start += 4 * widths[name]
        rows = [self._buffers.record(name) for name in (*inputs, *unrecorded)]
        arguments = Recurring(
            inputs=stages.kept((Buffer * len(rows))(*rows)),
            recorded=stages.kept((Buffer * len(rows))(*recorded, *recorded[-1:] * len(unrecorded))),
            target=self._buffers[op.target],
            snapshots=snapshots + layout.places[op.state].offset,
            snapshot_bytes=layout.snapshot_bytes,
            channels=widths[op.source],
            **own,
        )
        stages.stage(load_library(define_recurrences, self._isa), kernel, arguments)

    def _filled(self, count: int, value: float) -> int:
        return self._list.kept((ctypes.c_float * count)(*[value] * count))

    def _row_op(self, kernel: str, **fields: Any) -> None:
        self._list.step(self._list.row_ops, kernel, RowArguments(**fields))

    def _extra_op(self, kernel: str, **fields: Any) -> None:
        self._list.step(load_library(define_extra_row_ops, self._isa), kernel, RowArguments(**fields))
