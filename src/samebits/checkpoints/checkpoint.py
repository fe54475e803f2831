"""From a hub id, a folder or a file to a Checkpoint."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from samebits.checkpoints import hub, layout
from samebits.checkpoints.json_file import read_json_object
from samebits.checkpoints.weights import read_weights
from samebits.errors import CheckpointError
from samebits.tensors import Tensor


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str | None  # the commit, for a model from the hub
    config_file: str
    config: dict[str, Any] = field(repr=False)
    generation_config: dict[str, Any] = field(repr=False)  # empty if the file is absent
    tensors: Mapping[str, Tensor] = field(repr=False)


def open_checkpoint(name: str | os.PathLike[str], revision: str | None = None) -> Checkpoint:
    """`name` is a folder, a file of weights beside its config, or a hub id. What exists on disk wins."""
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise CheckpointError(f"a model is a hub id, a folder or a file of weights, not {name!r}")
    path = Path(os.path.expanduser(name)).absolute()  # not resolved: a hub snapshot's files are links to blobs
    try:
        if os.path.exists(path):
            if revision is not None:
                raise CheckpointError(f"revision applies only to hub models, and {name} is on disk")
            return _open(os.fspath(name), path, None)
        if isinstance(name, str) and hub.is_model_id(name):
            snapshot = hub.find_snapshot(name, "main" if revision is None else revision)
            return _open(name, snapshot, snapshot.name)
    except OSError as error:
        raise CheckpointError(f"cannot read {error.filename or name}: {error.strerror or error}") from error
    raise CheckpointError(f"there is no file or folder {os.fspath(name)!r}")


def _open(name: str, path: Path, commit: str | None) -> Checkpoint:
    if path.is_dir():
        folder, entry = path, layout.choose_weights(name, os.listdir(path))
    else:
        folder, entry = path.parent, layout.index_or_file(path)
    tensors = read_weights(folder, entry)
    config_file = layout.first_of(layout.CONFIGS, os.listdir(folder))
    if config_file is None:
        raise CheckpointError(
            f"{folder / layout.CONFIGS[0]} is missing, as is {layout.CONFIGS[1]}: shapes are not guessed"
        )
    generation_file = folder / layout.GENERATION_CONFIG
    generation_config = read_json_object(generation_file) if os.path.lexists(generation_file) else {}
    config = read_json_object(folder / config_file)
    return Checkpoint(name, folder, commit, config_file, config, generation_config, tensors)
