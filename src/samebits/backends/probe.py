"""A small Program that uses every op and tile shape, and the digest of what each op gives.

`python -m samebits.backends.probe` prints the reference's digests, which ship as probe_digests.json.
"""

import hashlib
import itertools
import json

import numpy as np

from samebits.backends.interface import KV_DTYPES, Backend, Plan, Span
from samebits.backends.reference import ReferenceBackend
from samebits.checkpoints.synthetic import synthetic_tensors
from samebits.native.float_mode import standard_floats
from samebits.numerics.quantize import QUANTIZERS
from samebits.program import ProgramBuilder, Rotation
from samebits.tensors import FLOAT_TYPES

PAGES = 3
MAX_ROWS = 32
_WIDTH, _HEAD, _WIDE, _VOCABULARY = 108, 36, 1060, 75  # no vector, panel, group or block divides them
_OPS = ("embed", "rms_norm", "linear", "rope", "attention", "add", "gated_silu", "linear")  # one for each tap
_PASS_ROWS = (*range(1, 13), 29)


def probe_plan(format_name: str, kv_dtype: str) -> Plan:
    b = ProgramBuilder(_VOCABULARY, context=128)
    b.tap(x := b.embed("table.weight", _WIDTH, "x"))
    b.tap(normed := b.rms_norm(x, "gain", 1e-5, "normed"))
    q, k, v = b.linear(normed, True, q=("q", _WIDTH), k=("k", _HEAD), v=("v", _HEAD))
    b.tap(q)
    b.rope(q, Rotation(tuple(1 / (1 + i * i) for i in range(_HEAD // 2))))
    b.tap(q)
    b.tap(attended := b.attention(q, k, v, _HEAD, 0.25, "attended"))
    b.add(x, attended)
    b.tap(x)
    b.tap(gated := b.gated_silu(x, q, "gated"))
    (wide,) = b.linear(gated, wide=("up", _WIDE))
    (narrow,) = b.linear(wide, narrow=("down", _WIDTH))
    b.tap(narrow)
    program = b.finish(narrow, "table")
    return Plan(program, dict.fromkeys(program.matrices, format_name), kv_dtype)


def probe_digests(backend: Backend) -> list[tuple[str, str]]:
    """(op, digest) in the order of the Program, so the first that differs is the op at fault."""
    format_name = backend.plan.formats["table.weight"]
    dtype = format_name if format_name in FLOAT_TYPES else "bfloat16"
    for name, tensor in synthetic_tensors(backend.plan.program.shapes, dtype=dtype).items():
        backend.write_weight(name, tensor)
    names = (*_OPS, "linear", "log_sum_exp", "sampling")
    digests = [hashlib.sha256() for _ in names]
    position = 0
    for rows in _PASS_ROWS:
        tokens = [(7 * p + 3) % _VOCABULARY for p in range(position, position + rows)]
        last = rows == _PASS_ROWS[-1]  # it continues on a copied page, and drops a row
        span = Span(tokens, position, [0, 2 if last else 1], 1 if last else -1, rows - last)
        result = backend.run([span], hidden=True)
        assert result.hidden is not None
        summary = np.concatenate([result.peaks, result.log_sums, result.best.astype(np.float32)])
        sampled = np.concatenate([backend.exp(result.logits[0] * 20), backend.gumbel(np.arange(_VOCABULARY), position)])
        for digest, values in zip(digests, [*result.hidden, result.logits, summary, sampled], strict=True):
            digest.update(values.astype("<f4").tobytes())
        position += rows
    return [(name, digest.hexdigest()[:12]) for name, digest in zip(names, digests, strict=True)]


@standard_floats()
def reference_digests() -> dict[str, str]:
    return {
        f"{format_name} {kv_dtype}": " ".join(
            digest for _, digest in probe_digests(ReferenceBackend(probe_plan(format_name, kv_dtype)))
        )
        for format_name, kv_dtype in itertools.product([*FLOAT_TYPES, *QUANTIZERS], KV_DTYPES)
    }


if __name__ == "__main__":
    print(json.dumps(reference_digests(), indent=1))
