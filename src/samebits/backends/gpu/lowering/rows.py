"""Launches for the ops that work on one row at a time."""

from typing import Any

from triton import cdiv

from samebits.backends.gpu.buffers import Buffer
from samebits.backends.gpu.kernels import rows
from samebits.backends.gpu.lowering.launch_list import LaunchList, Rows


def map_buffer(
    out: LaunchList, action: Any, source: Buffer, width: int, over: Rows | None = None, /, **named: Any
) -> None:
    defaults = {
        "is_late": bool(over and over.is_late),
        "skipped": 0,
        "picks": (out.record, False),
        "other": (source.start, -1),
        "target": source,
        "repeats": 1,
        "inputs": out.no_inputs,
        "second_number": 0.0,
        "first_number": 0.0,
    }
    out.add_chunks(rows.map_rows, width, over, action=action.value, source=source, **defaults | named)


def map_named(out: LaunchList, action: Any, source: str, target: str, **named: Any) -> None:
    places = {"target": out.buffer(target), "inputs": out.inputs_after(target)}
    map_buffer(out, action, out.buffer(source), out.program.widths[target], **places, **named)


def copy_wanted(out: LaunchList, name: str, target: Buffer) -> None:
    wanted, picks = Rows(out.shape.wanted, out.parts["wanted"]), (out.parts["wanted rows"], not out.selected)
    map_buffer(out, rows.COPY, out.buffer(name), out.program.widths[name], wanted, target=target, picks=picks)


def normalize(out: LaunchList, source: str, target: str, group: int, centers: bool, gains: tuple[Any, ...]) -> None:
    whole, chunk = out.program.widths[source], out.tuning.chunk
    width = group or whole
    share = chunk if source != target and out.rows.most <= 16 else width
    out.add(
        rows.normalize,
        (whole // width, cdiv(width, share)),
        centers=centers,
        source=out.buffer(source),
        target=out.buffer(target),
        width=width,
        share=share,
        gains=gains,
        inputs=out.inputs_after(target) if width == whole else out.no_inputs,
        CHUNK=chunk,
        UNROLL=out.tuning.norm_unroll,
    )
