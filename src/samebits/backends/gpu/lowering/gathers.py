"""Pauses for a Gather. What lies between two of them is one graph."""

import torch
from triton import cdiv

from samebits.backends.gpu.buffers import Buffer
from samebits.backends.gpu.formats import PANEL
from samebits.backends.gpu.lowering.launch_list import LaunchList
from samebits.backends.interface import Gatherer
from samebits.program import ops


def gather(out: LaunchList, op: ops.Gather) -> None:
    source, target = (
        out.buffer(name).start.as_strided((out.rows.most, out.program.widths[name]), (out.buffer(name).stride, 1))
        for name in (op.source, op.target)
    )
    out.pause(lambda gatherer, rows: gatherer(op, source[:rows], target[:rows]))


def gather_gates(out: LaunchList, op: ops.Experts, own: Buffer, places: torch.Tensor, most: int) -> Buffer:
    """They travel in the order of the choices, since their places depend on a GPU's tiles."""
    own_width, width = out.program.shapes[op.gates_and_ups[0]][0], out.program.shapes[op.downs[0]][1]
    room = cdiv(width, PANEL) * PANEL
    whole = out.context.buffers.scratch("gathered gates", most * 2 * room)
    source, target = own.start.view(most, 2, -1)[..., :own_width], whole.view(most, 2, -1)[..., :width]

    def exchange(gatherer: Gatherer, rows: int) -> None:
        assert op.gather
        used = places[: rows * op.chosen]
        gatherer(op.gather, source[used], found := target.new_empty((len(used), 2, width)))
        target[used] = found

    out.pause(exchange)
    return Buffer(whole, 2 * room)
