"""Turns a Program into the launches of one shape of pass."""

from collections.abc import Mapping

import torch
from triton import cdiv

from samebits.backends.gpu.buffers import Buffer
from samebits.backends.gpu.formats import PANEL
from samebits.backends.gpu.kernels.rows import ADD, COPY, GATED_SILU, GELU, SCALE, STEP_SIZE, log_sum_exp
from samebits.backends.gpu.lowering.attention import attend, rope
from samebits.backends.gpu.lowering.gathers import gather
from samebits.backends.gpu.lowering.launch_list import Context, LaunchList, Rows
from samebits.backends.gpu.lowering.products import linear, mixture
from samebits.backends.gpu.lowering.recurrences import convolve, scan
from samebits.backends.gpu.lowering.rows import copy_wanted, map_named, normalize
from samebits.backends.gpu.passes import Shape
from samebits.numerics.order import CHAINS
from samebits.program import ops


def lower(context: Context, shape: Shape, record: torch.Tensor, offsets: Mapping[str, int]) -> LaunchList:
    out = LaunchList(context, shape, record, offsets)
    while out.ahead and out.rows.most:
        op = out.ahead.pop()
        if not isinstance(op, ops.Linear | ops.Refine | ops.Tap):
            out.prepared = None
        _lower(out, op)
    return out


def _lower(out: LaunchList, op: ops.Op) -> None:
    buffer, weights, widths, parts = out.buffer, out.weights, out.program.widths, out.parts
    match op:
        case ops.Embed(table, target, by_position):
            ids = parts["positions" if by_position else "tokens"]
            out.launches.append(weights.look_up(table, out.rows.count, ids, out.rows.most, buffer(target)))
        case ops.RmsNorm(source, gain, epsilon, target, group, offset):
            step = group if out.program.shapes[gain] == (widths[source],) else 0
            normalize(out, source, target, group, False, (weights[gain], step, float(offset), float(epsilon)))
        case ops.Center(source, target):
            normalize(out, source, target, 0, True, (out.no_inputs.memory, 0, 0.0, 0.0))
        case ops.Scale(factor, target):
            map_named(out, SCALE, target, target, first_number=float(factor))
        case ops.Split(source, targets):
            for index, target in enumerate(targets):
                map_named(out, COPY, source, target, skipped=sum(widths[name] for name in targets[:index]))
        case ops.Linear(source, matrices, targets):
            if not isinstance(out.next(), ops.Refine):  # a whole head costs a GPU little more than a part
                linear(out, source, matrices, targets[0])
        case ops.Refine(source, matrix, target):
            linear(out, source, (matrix,), target)
        case ops.AddBias(bias, target):
            map_named(out, ADD, target, target, other=Buffer(weights[bias], 0))
        case ops.Add(source, target):
            map_named(out, ADD, target, target, other=buffer(source))
        case ops.GatedSilu(gate, up, target):
            map_named(out, GATED_SILU, gate, target, other=buffer(up))
        case ops.Gelu(source, up, target):
            map_named(out, GELU, source, target, **({"other": buffer(up)} if up else {}))
        case ops.Experts():
            mixture(out, op)
        case ops.Rope():
            rope(out, op)
        case ops.Attention():
            attend(out, op, None)
        case ops.Convolve():
            convolve(out, op)
        case ops.StepSize(source, least, most, target):
            limits, repeats = (float(least), float(most)), widths[target] // widths[source]
            map_named(out, STEP_SIZE, source, target, repeats=repeats, first_number=limits)
        case ops.Scan():
            scan(out, op)
        case ops.Gather():
            gather(out, op)
        case ops.Select(names):
            for name in names if out.shape.wanted else ():
                copy_wanted(out, name, out.context.buffers.named(name, True))
            out.rows, out.selected = Rows(out.shape.wanted, parts["wanted"]), True
        case ops.Tap(source, index) if out.shape.wanted:
            stride, count = cdiv(widths[source], PANEL) * PANEL, len(out.program.taps)
            memory = out.context.buffers.scratch("taps", count * out.shape.wanted * stride)
            out.taps = memory.view(count, -1, stride)
            copy_wanted(out, source, Buffer(out.taps[index], stride))
        case ops.LogSumExp(source):
            named = {"logits": buffer(source), "width": widths[source], "CHUNK": CHAINS * CHAINS}
            out.add(log_sum_exp, (), warps=8, **named)
