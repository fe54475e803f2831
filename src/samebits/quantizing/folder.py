"""Writes a model's folder so that it never looks like a model until it is whole."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from samebits.api.source import tokenizer_folder
from samebits.checkpoints import Checkpoint, layout, saved
from samebits.checkpoints.json_file import read_json_object
from samebits.errors import CheckpointError, InputError
from samebits.text.source import TEMPLATE_FOLDER

CONFIG, _WHOLE, _INDEX = layout.CONFIGS[0], *layout.WEIGHTS[:2]
_SHARD_BYTES = 1 << 29  # the library writes a file from memory
_SHARD = re.compile(r"model-\d{5}-of-\d{5}\.safetensors")
_UNFINISHED = ".unfinished-"
_TEXT_FILES = (*(file for group in layout.TEXT_GROUPS for file in group), TEMPLATE_FOLDER)


def _model_files(folder: Path) -> list[str]:
    """Those that loading would read, the config first."""
    known = {*(file for group in layout.GROUPS for file in group), TEMPLATE_FOLDER}
    found = (file for file in os.listdir(folder) if file in known or _SHARD.fullmatch(file))
    return sorted(found, key=lambda file: file != CONFIG)


def _require_room(target: Path, overwrite: bool) -> None:
    if not os.path.lexists(target):
        return
    if not target.is_dir():
        raise InputError(f"{target} exists and is not a folder")
    if not overwrite and any(not file.startswith(_UNFINISHED) for file in os.listdir(target)):
        raise InputError(f"{target} is not empty: choose another folder, or pass --overwrite")
    files = _model_files(target)
    if files and not (CONFIG in files and saved.is_saved(read_json_object(target / CONFIG))):
        raise InputError(f"{target} holds {files[0]}, which samebits quantize did not write: choose another folder")


@contextlib.contextmanager
def staged(target: Path, overwrite: bool) -> Iterator[Path]:
    """A folder to write to, which becomes `target` at the end. One that exists stays, with any other files in it."""
    _require_room(target, overwrite)
    staging = (target if target.exists() else target.parent) / f"{_UNFINISHED}{uuid.uuid4().hex[:8]}"
    staging.mkdir(parents=True)
    try:
        yield staging
        for path in filter(Path.is_file, staging.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        _require_room(target, overwrite)  # it may have been minutes
        if not target.exists():
            staging.rename(target)
            return
        new, old = _model_files(staging), staging / "old"
        old.mkdir()
        moves = [(target / file, old / file) for file in _model_files(target)]
        _move_all([*moves, *((staging / file, target / file) for file in reversed(new))])
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Or none."""
    with contextlib.ExitStack() as undo:
        for source, destination in moves:
            source.rename(destination)
            undo.callback(destination.rename, source)
        undo.pop_all()


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def write_tensors(folder: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    shards: list[list[str]] = []
    waiting: dict[str, np.ndarray] = {}

    def flush() -> None:
        try:
            save_file(waiting, path := folder / str(len(shards)))
        except SafetensorError as error:
            raise CheckpointError(f"cannot write to {folder}: {error}") from None
        path.chmod(folder.stat().st_mode & 0o666)  # the library makes it private
        shards.append(list(waiting))
        waiting.clear()

    for name, array in arrays:
        if sum(held.nbytes for held in waiting.values()) >= _SHARD_BYTES:
            flush()
        waiting[name] = array
    flush()
    files = [f"model-{index + 1:05}-of-{len(shards):05}.safetensors" for index in range(len(shards))]
    for index, file in enumerate(files if len(files) > 1 else [_WHOLE]):
        (folder / str(index)).rename(folder / file)
    if len(files) > 1:
        weight_map = {name: file for file, names in zip(files, shards, strict=True) for name in names}
        write_json(folder / _INDEX, {"weight_map": weight_map})


def write_tokenizer(folder: Path, checkpoint: Checkpoint) -> None:
    if source := checkpoint.tokenizer:
        (folder / "tokenizer.json").write_text(source.definition, encoding="utf-8")
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": source.chat_templates}
        write_json(folder / "tokenizer_config.json", settings | source.named_tokens)
        return
    for path in (tokenizer_folder(checkpoint) / file for file in _TEXT_FILES):
        if path.is_dir():
            shutil.copytree(path, folder / path.name, copy_function=shutil.copyfile)
        elif path.exists():
            shutil.copyfile(path, folder / path.name)
