"""Launches for Rope and Attention."""

from typing import Any

import triton.language as tl
from triton import cdiv

from samebits.backends.gpu.kernels import attention
from samebits.backends.gpu.launches import launch
from samebits.backends.gpu.lowering.launch_list import PROGRAMS_PER_PROCESSOR, LaunchList
from samebits.backends.gpu.passes import BLOCK_FLOATS
from samebits.program import Rotation, ops

_NO_WINDOW = 1 << 30


def rope(out: LaunchList, op: ops.Rope) -> None:
    match out.next(), out.next(2):
        case ops.Rope(rotation, keys, head_size), ops.Attention() as following if out.context.fuse and (
            (rotation, head_size, op.target, keys) == (op.rotation, op.head_size, following.queries, following.keys)
        ):
            del out.ahead[-2:]
            attend(out, following, rotation)
        case _:
            size = op.head_size or 2 * len(op.rotation.frequencies)
            _turn_and_store(out, op.rotation, size, op.target, 0, (op.target, op.target), (out.record, 0))


def _turn_and_store(
    out: LaunchList, rotation: Rotation | None, size: int, queries: str, heads: int, stored: tuple[str, str], homes: Any
) -> None:
    query_heads = out.program.widths[queries] // size if rotation else 0
    out.add(
        attention.turn_and_store,
        (query_heads + heads,),
        warps=2,
        positions=out.parts["positions"],
        turns=(out.context.turns[rotation], len(rotation.frequencies)) if rotation else (out.no_inputs.memory, 0),
        size=size,
        queries=(*out.buffer(queries), query_heads),
        keys=(*out.buffer(stored[0]), *out.buffer(stored[1])),
        record=out.record,
        homes=homes,
        KV=getattr(tl, out.context.plan.kv_dtype),
        HEAD=out.context.head_room,
    )


def attend(out: LaunchList, op: ops.Attention, rotation: Rotation | None) -> None:
    context, shape, parts = out.context, out.shape, out.parts
    state, (kind, offset, _) = out.program.states[op.state], context.layout.places[op.state]
    assert isinstance(state, ops.KeyValueState)
    width, size, target = out.program.widths[op.queries], state.head_size, out.buffer(op.target)
    homes, group = (parts[f"homes {kind}"], offset // 16), width // size // state.heads
    _turn_and_store(out, rotation, size, op.queries, state.heads, (op.keys, op.values), homes)
    blocks = context.buffers.scratch("blocks", BLOCK_FLOATS) if shape.apart else None
    common = {"sizes": parts[f"sizes {kind}"], "size": size, "window": state.window or _NO_WINDOW}
    out.launches.append(
        launch(
            attention.attend,
            (PROGRAMS_PER_PROCESSOR * context.device.processors,),
            warps=out.tuning.attention_warps,
            STEP=min(context.head_room, out.tuning.few_step) if shape.queries == out.tuning.few_queries else 16,
            runs=parts[f"runs {kind}"],
            record=out.record,
            queries=out.buffer(op.queries),
            target=target if blocks is None else (blocks, 0),
            offset=(offset // 16, state.heads, group),
            scale=float(op.scale),
            KV=getattr(tl, context.plan.kv_dtype),
            HEAD=context.head_room,
            QUERIES=shape.queries,
            APART=shape.apart,
            **common,
        )
    )
    if blocks is not None:
        chunk = out.tuning.folded_at_once
        out.add(
            attention.fold_blocks,
            (cdiv(width, chunk),),
            positions=parts["positions"],
            blocks=blocks,
            target=target,
            width=width,
            inputs=out.inputs_after(op.target),
            CHUNK=chunk,
            UNROLL=out.tuning.fold_unroll,
            **common,
        )
