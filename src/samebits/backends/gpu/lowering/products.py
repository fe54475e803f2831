"""Launches for Linear and Experts."""

import torch
from triton import cdiv

from samebits.backends.gpu.buffers import Buffer
from samebits.backends.gpu.formats import PANEL, UNIT, format_named
from samebits.backends.gpu.kernels import experts, product, rows
from samebits.backends.gpu.launches import launch
from samebits.backends.gpu.lowering.gathers import gather_gates
from samebits.backends.gpu.lowering.launch_list import PROGRAMS_PER_PROCESSOR, Inputs, LaunchList, Rows
from samebits.backends.gpu.lowering.rows import map_buffer
from samebits.backends.gpu.tuning import Tile
from samebits.numerics.order import BLOCK
from samebits.program import flow, ops


def linear(out: LaunchList, source: str, matrices: tuple[str, ...], target: str) -> None:
    tile = out.tile(matrices[0], out.rows.most)
    found = out.inputs(matrices[0], tile, out.rows.most)
    if out.prepared != (source, found[1:]):
        map_buffer(out, rows.ONLY_INPUTS, out.buffer(source), out.program.widths[source], inputs=found)
    out.prepared, adds = (source, found[1:]), False
    match out.next():
        case ops.Add(update, total) if out.context.fuse and (update, len(matrices)) == (target, 1):
            if adds := total != source and _is_overwritten(out, update):
                out.ahead.pop()
                target = total
    _product(out, matrices, tile, found, out.buffer(target), out.rows, adds, (out.record, 0))


def _is_overwritten(out: LaunchList, name: str) -> bool:
    """Whether, after the next op, a product writes this buffer before anything else mentions it."""
    for op in reversed(out.ahead[:-1]):
        if name in flow.reads(op) + flow.writes(op):
            return isinstance(op, ops.Linear | ops.Experts) and op.source != name
    return True


def _product(
    out: LaunchList,
    matrices: tuple[str, ...],
    tile: Tile,
    found: Inputs,
    target: Buffer,
    over: Rows,
    adds: bool,
    routing: tuple[torch.Tensor, int],
) -> None:
    shapes, layout = (
        [out.program.shapes[name] for name in matrices],
        format_named(out.context.plan.formats[matrices[0]]),
    )
    panels, row_tiles = sum(cdiv(outputs, PANEL) for outputs, _ in shapes), cdiv(over.most, tile.rows)
    resident = min(panels, PROGRAMS_PER_PROCESSOR * out.context.device.processors)
    blocks = resident * min(tile.splits, cdiv(shapes[0][1], BLOCK))
    ahead = min(out.tuning.read_ahead_bytes // blocks // 128 * 128, 4 * layout.UNIT_WORDS * BLOCK // UNIT)
    out.launches.append(
        launch(
            product.product,
            (row_tiles * cdiv(panels * PANEL, tile.columns),),
            warps=tile.warps,
            count=over.count,
            inputs=found.memory,
            weights=out.weights[matrices[0]],
            target=target,
            adds=adds,
            panels=panels,
            units=cdiv(shapes[0][1], UNIT),
            row_tiles=row_tiles,
            experts=routing,
            ahead=ahead if tile.columns == PANEL and not routing[1] else 0,
            **layout._asdict(),
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            SPLITS=tile.splits,
            UNROLL=tile.unroll,
            STAGES=tile.stages,
        )
    )


def mixture(out: LaunchList, op: ops.Experts) -> None:
    scratch, count, total = out.context.buffers.scratch, len(op.downs), out.rows.most * op.chosen
    inner, outer = out.program.shapes[op.gates_and_ups[0]]
    tiles = [out.tile(name, cdiv(total, count)) for name in (op.gates_and_ups[0], op.downs[0])]
    rows_in_tile = max(tile.rows for tile in tiles)
    most = (total // rows_in_tile + min(count, total)) * rows_in_tile
    choices, places, place_rows, tile_experts, used = (
        scratch((name, out.selected), most, torch.int64)
        for name in ("choices", "places", "place rows", "tile experts", "used")
    )
    shares, placed, sizes = (
        scratch("shares", 2 * total),
        Rows(most, used, True),
        {"experts": count, "chosen": op.chosen},
    )
    routing = {"scores": out.buffer(op.scores), "normalised": op.normalised, "choices": choices, "shares": shares}
    out.add(experts.route, (), **routing, **sizes)
    results = (places, place_rows, tile_experts, used)
    out.add(
        experts.place_choices, (), Rows(1, out.rows.count), choices=choices, tile=rows_in_tile, places=results, **sizes
    )
    inner_room, outer_room = (cdiv(width, PANEL) * PANEL for width in (inner, outer))
    gates = Buffer(scratch("gates", most * 2 * inner_room), 2 * inner_room)
    outputs = Buffer(scratch("expert outputs", most * outer_room), outer_room)
    found = out.inputs(op.gates_and_ups[0], tiles[0], most)
    map_buffer(out, rows.ONLY_INPUTS, out.buffer(op.source), outer, placed, picks=(place_rows, True), inputs=found)
    _product(out, op.gates_and_ups[:2], tiles[0], found, gates, placed, False, (tile_experts, rows_in_tile))
    gates = gather_gates(out, op, gates, places, most) if op.gather else gates
    found, ups = out.inputs(op.downs[0], tiles[1], most), Buffer(gates.start[gates.stride // 2 :], gates.stride)
    map_buffer(out, rows.GATED_SILU, gates, out.program.shapes[op.downs[0]][1], placed, other=ups, inputs=found)
    _product(out, op.downs[:1], tiles[1], found, outputs, placed, False, (tile_experts, rows_in_tile))
    mixed = {"places": places, "shares": shares, "chosen": op.chosen, "outputs": outputs}
    out.add_chunks(experts.mix, out.program.widths[op.target], target=out.buffer(op.target), **mixed)
