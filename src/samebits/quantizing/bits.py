"""Which format each matrix gets from GPTQ: 4 bits, and more for the sensitive ones while the bytes last."""

import re

from samebits.api.weights import quantised_formats
from samebits.checkpoints.saved import stored_parts
from samebits.numerics.formats import GROUPED_FORMATS
from samebits.numerics.order import GROUP
from samebits.program import Program, ops

_ALLOWANCE = 1.02  # times the bytes of plain int4
# In order of what a byte gained on SmolLM2.
_UPGRADES = (
    (r"\.v_proj\.", "q5_k"),
    (r"\.v_proj\.", "q6_k"),
    (r"\.(down_proj|w2|fc2|out_proj|mlp\.c_proj)\.", "q5_k"),
    (r"\.k_proj\.", "q5_k"),
    (r"\.(up_proj|c_fc|fc1|in_proj)\.", "q5_k"),
    (r"\.(gate_proj|c_attn)\.", "q5_k"),
)


def matrix_bytes(shape: tuple[int, ...], format_name: str, group_size: int = GROUP) -> int:
    parts = stored_parts(GROUPED_FORMATS[format_name], shape[1], group_size)
    return shape[0] * sum(length * dtype.itemsize for length, dtype in parts.values())


def gptq_formats(program: Program) -> dict[str, str]:
    """The choice is made at groups of 32, so larger groups give a smaller model."""
    plain = quantised_formats(program, "int4")
    formats = {name: "q6_k" if name in program.vocabulary_matrices else "q4_k" for name in plain}

    def added(names: tuple[str, ...], format_name: str) -> int:
        shapes = program.shapes
        return sum(
            matrix_bytes(shapes[name], format_name) - matrix_bytes(shapes[name], formats[name]) for name in names
        )

    spare = sum(
        _ALLOWANCE * matrix_bytes(program.shapes[name], plain[name]) - matrix_bytes(program.shapes[name], formats[name])
        for name in plain
    )
    units: list[tuple[str, ...]] = []  # a mixture's experts must share a format
    for op in program.ops:
        if isinstance(op, ops.Linear):
            units += [(name,) for name in op.matrices]
        elif isinstance(op, ops.Experts):
            units.append(op.downs)
    for pattern, format_name in _UPGRADES:
        found = [names for names in units if all(name in formats and re.search(pattern, name) for name in names)]
        # The first and the last layers come before the middle ones.
        for index in sorted(range(len(found)), key=lambda index: min(2 * index, len(found) - 1 - index)):
            if (cost := added(found[index], format_name)) <= spare:
                spare -= cost
                formats |= dict.fromkeys(found[index], format_name)
    return formats
