"""Launches for Convolve and Scan."""

from typing import Any

from triton import cdiv

from samebits.backends.gpu.kernels import recurrences
from samebits.backends.gpu.lowering.launch_list import LaunchList, Rows
from samebits.program import ops

_MOST_LINEAGES_AT_ONCE = 64


def _recur(
    out: LaunchList, op: ops.Convolve | ops.Scan, kernel: Any, grid: tuple[int, ...], recorded: list[str], **named: Any
) -> None:
    parts, (_, offset, record_offset) = out.parts, out.context.layout.places[op.state]
    at, widths = record_offset // 4, out.program.widths
    for name in recorded:
        out.add_chunks(recurrences.record_rows, widths[name], records=(parts["records"], at), source=out.buffer(name))
        at += widths[name]
    out.add(
        kernel,
        grid,
        Rows(min(out.rows.most, _MOST_LINEAGES_AT_ONCE), parts["lineage count"]),
        lineages=(parts["lineages"], parts["spans"], out.record, offset // 4, record_offset // 4),
        source=out.buffer(op.source),
        target=out.buffer(op.target),
        width=widths[op.source],
        **named,
    )


def convolve(out: LaunchList, op: ops.Convolve) -> None:
    (channels, _, taps), kernel, tile = out.program.shapes[op.kernel], out.weights[op.kernel], out.tuning.channels
    bias = (out.weights[op.bias], True) if op.bias else (kernel, False)
    named = {"factors": (kernel, taps), "bias": bias, "silu": op.silu, "CHANNELS": tile, "STEPS": 16}
    _recur(out, op, recurrences.convolve, (cdiv(channels, tile),), [op.source], **named)


def scan(out: LaunchList, op: ops.Scan) -> None:
    state, room = out.program.states[op.state], out.context.scan_room
    assert isinstance(state, ops.ScanState)
    group_width, tile = state.channels // state.groups, out.tuning.channels // cdiv(room, 128)
    _recur(
        out,
        op,
        recurrences.scan,
        (cdiv(group_width, tile), state.groups),
        [op.source, op.steps, op.b],
        steps=(*out.buffer(op.steps), *out.buffer(op.b), *out.buffer(op.c)),
        group_width=group_width,
        size=state.size,
        log_rates=out.weights[op.log_rates],
        skip=out.weights[op.skip],
        head_size=state.channels // out.program.shapes[op.skip][0],
        BY_HEAD=len(out.program.shapes[op.log_rates]) == 1,
        CHANNELS=tile,
        SIZE=room,
    )
