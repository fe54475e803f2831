"""Small Programs that use every op and tile shape, and the digest of what each op gives.

`python -m samebits.backends.probe` prints the reference's digests, which ship as probe_digests.json.
"""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from samebits.backends.interface import KV_DTYPES, Backend, PageTable, Plan, Recurrence, Span
from samebits.backends.reference import ReferenceBackend
from samebits.models.synthetic import synthetic_coded_tensors, synthetic_tensors
from samebits.native.float_mode import standard_floats
from samebits.numerics.bfloat16 import BF16
from samebits.numerics.formats import GROUPED_FORMATS
from samebits.numerics.quantize import LOAD_MODES
from samebits.program import Program, ProgramBuilder, Rotation
from samebits.tensors import FLOAT_TYPES

PAGES = 3
MAX_ROWS = 32
_WIDTH, _HEAD, _WIDE, _VOCABULARY = 108, 36, 1060, 75  # no vector, panel, group or block divides them
_PASS_ROWS = (*range(1, 13), 29)
_Tap = Callable[[str, str], str]


class Probe(NamedTuple):
    plan: Plan
    names: list[str]  # of the op before each tap


def _common_ops(b: ProgramBuilder, tap: _Tap) -> str:
    x = tap("embed", b.embed("table.weight", _WIDTH, "x"))
    normed = tap("rms_norm", b.rms_norm(x, "gain", 1e-5, "normed"))
    q, k, v = b.linear(normed, True, q=("q", _WIDTH), k=("k", _HEAD), v=("v", _HEAD))
    tap("linear", q)
    b.rope(q, Rotation(tuple(1 / (1 + i * i) for i in range(_HEAD // 2))), _HEAD)
    tap("rope", q)
    b.add(x, tap("attention", b.attention(q, k, v, _HEAD, 0.25, "attended")))
    gated = tap("gated_silu", b.gated_silu(tap("add", x), q, "gated"))
    (wide,) = b.linear(gated, wide=("up", _WIDE))
    return tap("linear", *b.linear(wide, narrow=("down", _WIDTH)))


def _other_ops(b: ProgramBuilder, tap: _Tap) -> str:
    x = b.embed("table.weight", _WIDTH, "x")
    b.add(x, tap("embed", b.embed_positions("positions", _WIDTH, "position")))
    b.scale(x, 3.5)
    normed = tap("center", b.layer_norm(tap("scale", x), "norm", 1e-5, "normed"))
    b.norm_heads(normed, "gain", 1e-5, _HEAD, offset=1.0)
    b.rope(tap("rms_norm", normed), Rotation((1.0, 0.1, 0.01)), _HEAD)
    k, v, heads, b_in, c_in = b.split(tap("rope", normed), k=_HEAD, v=_HEAD, heads=6, b=15, c=15)
    x = tap("attention", b.attention(normed, k, v, _HEAD, 0.25, "attended", window=21))
    x = tap("gelu", b.gelu(x, "activated", up=normed))
    x = tap("convolve", b.convolve(x, "convolution", 4, True, True, "mixed"))
    steps = tap("step_size", b.step_size(heads, _WIDTH, "steps", (0.1, 3.0)))
    x = tap("scan", b.scan(x, steps, b_in, c_in, "by head", "scanned", heads=6, groups=3))
    x = tap("scan", b.scan(x, steps, b_in, c_in, "by channel", "rescanned"))
    modules = [[f"expert {index} {part}" for part in ("gate", "up", "down")] for index in range(3)]
    return tap("experts", b.experts(x, "router", modules, 40, 2, False, "mixture"))


def _fused_ops(b: ProgramBuilder, tap: _Tap) -> str:
    """A layer with no taps between the ops that a GPU joins."""
    x, rotation = tap("embed", b.embed("table.weight", _WIDTH, "x")), Rotation(tuple(1 / (1 + i) for i in range(32)))
    q, k, v = b.linear(b.rms_norm(x, "gain", 1e-5, "normed"), q=("q", 128), k=("k", 64), v=("v", 64))
    b.rope(q, rotation, 64)
    b.rope(k, rotation, 64)
    b.add(x, *b.linear(b.attention(q, k, v, 64, 0.125, "attended"), update=("o", _WIDTH)))
    return tap("a layer of attention", x)


FUSED = "fused"
PROBES = {"common": _common_ops, "other": _other_ops, FUSED: _fused_ops}


def make_probe(name: str, format_name: str, kv_dtype: str) -> Probe:
    b, names = ProgramBuilder(_VOCABULARY, context=128), []

    def tap(op: str, buffer: str) -> str:
        b.tap(buffer)
        names.append(op)
        return buffer

    program = b.finish(PROBES[name](b, tap), "table")
    return Probe(Plan(program, dict.fromkeys(program.matrices, format_name), kv_dtype), names)


def probes_for(program: Program) -> list[str]:
    """The second is only for a Program with an op, or an option of one, that the first lacks."""

    def features(program: Program) -> set[object]:
        parts = (*program.ops, *program.states)
        return {(type(p), f.name, getattr(p, f.name) == f.default) for p in parts for f in dataclasses.fields(p)}

    return (
        ["common"] if features(program) <= features(make_probe("common", "", "").plan.program) else ["common", "other"]
    )


def probe_digests(probe: Probe, backend: Backend) -> list[tuple[str, str]]:
    """(op, digest) in the order of the Program, so the first that differs is the op at fault."""
    format_name, layout = probe.plan.formats["table.weight"], probe.plan.layout
    if format_name in FLOAT_TYPES or format_name in LOAD_MODES:
        dtype = "float32" if format_name == BF16 else "bfloat16" if format_name in LOAD_MODES else format_name
        tensors = synthetic_tensors(probe.plan.program.shapes, dtype=dtype)
    else:
        tensors = synthetic_coded_tensors(probe.plan.program, format_name)
    for name, tensor in tensors.items():
        backend.write_weight(name, tensor)
    names = (*probe.names, "linear", "log_sum_exp", "sampling", "low_rank")
    digests = [hashlib.sha256() for _ in names]
    position = 0
    for index, rows in enumerate(_PASS_ROWS):
        tokens = [(7 * p + 3) % _VOCABULARY for p in range(position, position + rows)]
        last = rows == _PASS_ROWS[-1]  # it continues on a copied page, and drops a row
        tables = [PageTable([0, 2], 1) if last else PageTable([0, 1])] * len(layout.windows)
        # Each pass records its last row, and the next replays it.
        recurrence = Recurrence(0 if index > 1 else -1, [index - 1][:index], [index], rows - (not index), 0)
        result = backend.run([Span(tokens, position, tables, rows - last, recurrence)], hidden=True)
        assert result.hidden is not None
        summary = np.concatenate([result.peaks, result.log_sums, result.best.astype(np.float32)])
        sampled = np.concatenate([backend.exp(result.logits[0] * 20), backend.gumbel(np.arange(_VOCABULARY), position)])
        product = backend.low_rank(result.hidden[0][:, : len(result.logits)], result.logits)
        for digest, values in zip(digests, [*result.hidden, result.logits, summary, sampled, product], strict=True):
            digest.update(values.astype("<f4").tobytes())
        position += rows
    return [(name, digest.hexdigest()[:12]) for name, digest in zip(names, digests, strict=True)]


@standard_floats()
def reference_digests(*case: str) -> str:
    probe = make_probe(*case)
    return " ".join(digest for _, digest in probe_digests(probe, ReferenceBackend(probe.plan)))


if __name__ == "__main__":
    cases = itertools.product(PROBES, [*FLOAT_TYPES, BF16, *GROUPED_FORMATS], KV_DTYPES)
    print(json.dumps({" ".join(case): reference_digests(*case) for case in cases}, indent=1))
