"""Gathers a model's tensors from one file or from shards."""

from pathlib import Path

from samebits.checkpoints import layout
from samebits.checkpoints.pickle_file import read_pickle
from samebits.checkpoints.safetensors_file import read_safetensors
from samebits.errors import CheckpointError
from samebits.tensors import Tensor

_ROWS_COMPARED_AT_ONCE = 512


def read_file(path: Path) -> dict[str, Tensor]:
    """The format is told from the first bytes."""
    if not path.is_file():
        raise CheckpointError(f"{path} is missing")
    with path.open("rb") as file:
        opening = file.read(9)
    if opening[8:] != b"{":
        if opening.startswith((b"PK\x03\x04", b"\x80")):
            return read_pickle(path)
        if path.suffix.lower() == ".gguf" and not opening.startswith(b"version h"):  # a Git LFS pointer is told below
            raise CheckpointError(f"{path} is not a GGUF file, though it is named as one")
        if note := layout.format_note([path.name], loadable=False):
            raise CheckpointError(f"{path} is neither safetensors nor a PyTorch file{note}")
    return read_safetensors(path)


def read_weights(folder: Path, entry: str) -> dict[str, Tensor]:
    if entry not in layout.INDEXES:
        return read_file(folder / entry)
    index = layout.read_index(folder / entry)
    shards = {shard: read_file(folder / shard) for shard in sorted(set(index.values()))}
    # Tensors that the index leaves out are kept too, so that none is ignored unseen.
    tensors = {name: tensor for shard in shards.values() for name, tensor in shard.items()}
    for name, shard in index.items():
        if name not in shards[shard]:
            raise CheckpointError(f"{folder / shard} lacks tensor {name}, which {entry} places there")
        tensors[name] = shards[shard][name]
    return tensors


def without_repeated_head(tensors: dict[str, Tensor], aliases: dict[str, str]) -> dict[str, Tensor]:
    """Drops a tied head that only repeats the embedding. One that differs stays and is used, as in transformers."""
    head, embedding = tensors.get("lm_head.weight"), tensors.get(aliases.get("lm_head.weight", ""))
    if head is None or embedding is None or not _equal_matrices(head, embedding):
        return tensors
    return {name: tensor for name, tensor in tensors.items() if name != "lm_head.weight"}


def _equal_matrices(a: Tensor, b: Tensor) -> bool:
    if len(a.shape) != 2 or a.shape != b.shape or a.dtype != b.dtype:
        return False
    for start in range(0, a.shape[0], _ROWS_COMPARED_AT_ONCE):
        stop = min(start + _ROWS_COMPARED_AT_ONCE, a.shape[0])
        if a.read(start, stop).tobytes() != b.read(start, stop).tobytes():
            return False
    return True
