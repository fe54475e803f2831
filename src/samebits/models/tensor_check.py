"""Checks that a checkpoint stores exactly the weights that its Program uses."""

from collections.abc import Mapping

from samebits.errors import CheckpointError
from samebits.program import Program
from samebits.tensors import Tensor

# Rotary tables follow from the config, and a head goes unused only when it is tied to the embedding.
_HARMLESS_ENDINGS = ("rotary_emb.inv_freq", "rotary_emb.cos_cached", "rotary_emb.sin_cached", "lm_head.weight")


def check_tensors(program: Program, tensors: Mapping[str, Tensor]) -> None:
    if missing := [name for name in program.shapes if name not in tensors]:
        raise CheckpointError(f"the checkpoint lacks {_name_first(missing)}, which config.json calls for")
    for name, shape in program.shapes.items():
        if tuple(tensors[name].shape) != shape:
            raise CheckpointError(
                f"tensor {name} has shape {list(tensors[name].shape)}, but config.json implies {list(shape)}"
            )
    if unused := sorted(
        name for name in tensors if name not in program.shapes and not name.endswith(_HARMLESS_ENDINGS)
    ):
        raise CheckpointError(
            f"the checkpoint holds {_name_first(unused)}, which the model in config.json has no place for"
        )


def _name_first(names: list[str]) -> str:
    return f"tensor {names[0]}" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
