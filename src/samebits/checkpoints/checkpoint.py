"""From a hub id, a folder or a file to a Checkpoint."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from samebits.checkpoints import hub, layout, saved
from samebits.checkpoints.gguf import config as gguf_config
from samebits.checkpoints.gguf import names as gguf_names
from samebits.checkpoints.gguf.files import read_gguf
from samebits.checkpoints.gguf.finding import choose_gguf, find_in_ollama, gguf_models
from samebits.checkpoints.gguf.header import is_gguf
from samebits.checkpoints.gguf.tokenizer import gguf_source
from samebits.checkpoints.json_file import read_json_object
from samebits.checkpoints.weights import read_weights
from samebits.errors import CheckpointError
from samebits.native.float_mode import standard_floats
from samebits.tensors import Tensor
from samebits.text.source import TokenizerSource


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str | None  # the commit, for a model from the hub
    config_file: str
    config: dict[str, Any] = field(repr=False)
    generation_config: dict[str, Any] = field(repr=False)  # empty if the file is absent
    tensors: Mapping[str, Tensor] = field(repr=False)
    is_standard: bool = False  # the tensors need no dialect
    tokenizer: TokenizerSource | None = field(default=None, repr=False)  # if it is not in the folder


def open_checkpoint(name: str | os.PathLike[str], revision: str | None = None) -> Checkpoint:
    """`name` is a folder, a file of weights, a hub id, `id:GGUF_TYPE` or `ollama:NAME`. What exists on disk wins."""
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise CheckpointError(f"a model is a hub id, a folder or a file of weights, not {name!r}")
    path = Path(os.path.expanduser(name)).absolute()  # not resolved: a hub snapshot's files are links to blobs
    try:
        stem, _, tag = name.partition(":") if isinstance(name, str) else ("", "", "")
        if os.path.exists(path) or stem == "ollama":
            if revision is not None:
                raise CheckpointError(f"revision applies only to hub models, and {name} is on disk")
            return _open(os.fspath(name), path if os.path.exists(path) else find_in_ollama(tag), None)
        if tag and "/" in stem and hub.is_model_id(stem):
            snapshot, file = hub.find_gguf(stem, tag, "main" if revision is None else revision)
            return _open(os.fspath(name), snapshot / file, snapshot.name)
        if isinstance(name, str) and hub.is_model_id(name):
            snapshot = hub.find_snapshot(name, "main" if revision is None else revision)
            return _open(name, snapshot, snapshot.name)
    except OSError as error:
        raise CheckpointError(f"cannot read {error.filename or name}: {error.strerror or error}") from error
    raise CheckpointError(f"there is no file or folder {os.fspath(name)!r}")


def _open(name: str, path: Path, commit: str | None) -> Checkpoint:
    if path.is_dir():
        files = os.listdir(path)
        if gguf_models(files) and not layout.first_of(layout.WEIGHTS, files):
            return _open(name, path / choose_gguf(name, files), commit)
        folder, entry = path, layout.choose_weights(name, files)
    elif is_gguf(path):
        return _open_gguf(name, path, commit)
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
    if is_saved := saved.is_saved(config):
        tensors = saved.coded_tensors(config, tensors, str(folder / config_file))
        del config[saved.CONFIG_KEY]
    return Checkpoint(name, folder, commit, config_file, config, generation_config, tensors, is_saved)


@standard_floats()
def _open_gguf(name: str, path: Path, commit: str | None) -> Checkpoint:
    values, tensors = read_gguf(path)
    config = gguf_config.read_config(values, tensors, str(path))
    tokenizer, config["eos_token_id"] = gguf_source(values, str(path))
    sampling, restored = gguf_config.read_sampling(values), gguf_names.standard_tensors(tensors, config)
    return Checkpoint(name, path.parent, commit, path.name, config, sampling, restored, True, tokenizer)
