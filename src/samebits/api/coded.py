"""Fits a Program to matrices that come quantised, so that each product has one format."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

from samebits.program import Program, ops
from samebits.tensors import CodedTensor, Tensor, Widened


def fit_to_codes(program: Program, tensors: Mapping[str, Tensor]) -> tuple[Program, Mapping[str, Tensor]]:
    """A Linear is cut where its formats differ. A mixture's experts cannot be, so they are widened."""
    coded = {name: tensor.format for name, tensor in tensors.items() if isinstance(tensor, CodedTensor)}
    if not coded and not program.coded:
        return program, tensors
    # Every layer is cut alike, since backends lay the targets of a Linear side by side.
    cuts: dict[tuple[str, ...], set[int]] = defaultdict(set)
    for op in program.ops:
        if isinstance(op, ops.Linear):
            formats = [coded.get(name) for name in op.matrices]
            cuts[op.targets] |= {0, len(formats), *(i for i in range(1, len(formats)) if formats[i - 1] != formats[i])}

    def pieces(op: ops.Op) -> list[ops.Op]:
        if not isinstance(op, ops.Linear):
            return [op]
        return [ops.Linear(op.source, op.matrices[a:b], op.targets[a:b]) for a, b in pairwise(sorted(cuts[op.targets]))]

    program = replace(program, ops=tuple(piece for op in program.ops for piece in pieces(op)))
    mixed = {name for names in program.products if len(set(map(coded.get, names))) > 1 for name in names}
    widened = {name: Widened(tensors[name]) for name in mixed & coded.keys()}
    kept = {name: coded[name] for name in program.matrices if name in coded and name not in widened}
    return replace(program, coded=kept), {**tensors, **widened}
