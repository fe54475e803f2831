"""Checks that a checkpoint stores exactly the weights that its Program uses."""

from collections.abc import Mapping

from samebits.errors import CheckpointError
from samebits.program import Program
from samebits.tensors import FLOAT_TYPES, CodedTensor, Tensor

# Rotary tables follow from the config, and a head goes unused only when it is tied to the embedding.
_HARMLESS_ENDINGS = (
    "rotary_emb.inv_freq",
    "rotary_emb.cos_cached",
    "rotary_emb.sin_cached",
    "rope.freqs",
    "lm_head.weight",
)


def check_tensors(program: Program, tensors: Mapping[str, Tensor]) -> None:
    if missing := [name for name in program.shapes if name not in tensors]:
        raise CheckpointError(f"the checkpoint lacks {_name_first(missing)}, which the config calls for")
    for name, shape in program.shapes.items():
        if tuple(tensors[name].shape) != shape:
            raise CheckpointError(
                f"tensor {name} has shape {list(tensors[name].shape)}, but the config implies {list(shape)}"
            )
        is_coded = isinstance(tensors[name], CodedTensor) and name in program.matrices
        if not is_coded and tensors[name].dtype not in FLOAT_TYPES.values():
            raise CheckpointError(f"tensor {name} is {tensors[name].dtype} (supported: {', '.join(FLOAT_TYPES)})")
    if unused := sorted(
        name for name in tensors if name not in program.shapes and not name.endswith(_HARMLESS_ENDINGS)
    ):
        raise CheckpointError(
            f"the checkpoint holds {_name_first(unused)}, which the model in the config has no place for"
        )


def _name_first(names: list[str]) -> str:
    return f"tensor {names[0]}" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
