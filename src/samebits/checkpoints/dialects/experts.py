"""A mixture as transformers 5 holds it: all experts' gates and ups in one tensor, and their downs in another."""

from collections.abc import Mapping
from dataclasses import replace

from samebits.checkpoints.file_tensor import FileTensor
from samebits.checkpoints.views import Rows
from samebits.errors import CheckpointError
from samebits.program import Program, ops
from samebits.tensors import ArrayTensor, Tensor, read_whole


def unfused(tensors: Mapping[str, Tensor], program: Program) -> dict[str, Tensor]:
    found = dict(tensors)
    for op in program.ops:
        if not isinstance(op, ops.Experts):
            continue
        module = op.downs[0].rpartition(".experts.")[0]
        fused_module = module.replace("block_sparse_moe", "mlp")  # Mixtral's is renamed too
        if (router := f"{fused_module}.gate.weight") in found and f"{module}.gate.weight" not in found:
            found[f"{module}.gate.weight"] = found.pop(router)
        for part, names in (("gate_up_proj", op.gates_and_ups), ("down_proj", op.downs)):
            if (name := f"{fused_module}.experts.{part}") in found and found.keys().isdisjoint(names):
                rows, width = program.shapes[names[0]]
                matrix = _as_matrix(name, found.pop(name), (len(op.downs), len(names) // len(op.downs) * rows, width))
                found |= {each: Rows(matrix, index * rows, rows) for index, each in enumerate(names)}
    return found


def _as_matrix(name: str, stack: Tensor, expected: tuple[int, int, int]) -> Tensor:
    if tuple(stack.shape) != expected:
        raise CheckpointError(f"tensor {name} has shape {list(stack.shape)}, but the config implies {list(expected)}")
    shape = expected[0] * expected[1], expected[2]
    return (
        replace(stack, shape=shape) if isinstance(stack, FileTensor) else ArrayTensor(read_whole(stack).reshape(shape))
    )
