"""Finds the GGUF file that `repository:TYPE` or `ollama:NAME` stands for."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from samebits.checkpoints import layout
from samebits.checkpoints.gguf.files import PART, parts_of
from samebits.checkpoints.json_file import read_json_object
from samebits.errors import CheckpointError

_OLLAMA_NAME = re.compile(r"(?:(?:(\w[\w.-]*)/)?(\w[\w.-]*)/)?(\w[\w.-]*)(?::(\w[\w.-]*))?", re.ASCII)
_OLLAMA_FOLDERS = ("~/.ollama/models", "/usr/share/ollama/.ollama/models")  # the second is the Linux service's
_OLLAMA_LAYER = "application/vnd.ollama.image."


def gguf_models(files: Collection[str], tag: str = "") -> list[str]:
    """The first part of each model whose name ends in `tag`, or is `tag`. Image encoders are left out."""
    ending = re.compile(rf"(.*[-._/])?{re.escape(tag)}(\.gguf)?" if tag else ".*", re.IGNORECASE)
    usable = (file for file in files if file.lower().endswith(".gguf") and layout.stays_inside(file))
    models = (file for file in usable if not re.search(r"mmproj|(^|/)\.", file, re.IGNORECASE))
    found = {parts_of(file)[0] for file in models if ending.fullmatch(PART.sub("", file)) or ending.fullmatch(file)}
    return [tag] if tag in found else sorted(found)


def choose_gguf(model: str, files: Collection[str], tag: str = "") -> str:
    found = gguf_models(files, tag)
    if len(found) > 1:
        raise CheckpointError(f"{model} has several GGUF files, so name one of {', '.join(found)}")
    if not found:
        raise CheckpointError(
            f"{model} has no GGUF file of type {tag} (it has {', '.join(gguf_models(files)) or 'none'})"
        )
    return found[0]


def find_in_ollama(name: str) -> Path:
    """Reads Ollama's folder, and never its server."""
    if not (match := _OLLAMA_NAME.fullmatch(name)):
        raise CheckpointError(f"{name!r} is not the name of an Ollama model, such as llama3.2:1b")
    host, owner, model, tag = match.groups()
    wanted = Path(host or "registry.ollama.ai", owner or "library", model, tag or "latest").as_posix().lower()
    given = os.environ.get("OLLAMA_MODELS")
    folders = [Path(os.path.expanduser(folder)) for folder in ([given] if given else _OLLAMA_FOLDERS)]
    for folder in filter(os.path.isdir, folders):
        for manifest in folder.glob("manifests/*/*/*/*"):
            if manifest.relative_to(folder / "manifests").as_posix().lower() == wanted:
                return folder / "blobs" / _weights_in(manifest)
    raise CheckpointError(f"Ollama has no model {name} in {' or '.join(map(str, folders))}: run `ollama pull {name}`")


def _weights_in(manifest: Path) -> str:
    layers = read_json_object(manifest).get("layers")
    usable = [layer for layer in layers if isinstance(layer, dict)] if isinstance(layers, list) else []
    digests = {str(layer.get("mediaType")): str(layer.get("digest")) for layer in usable}
    if _OLLAMA_LAYER + "adapter" in digests:
        raise CheckpointError(f"{manifest} adds an adapter in GGUF, which is not supported")
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest := digests.get(_OLLAMA_LAYER + "model", "")):
        raise CheckpointError(f"{manifest} names no GGUF file of weights")
    return digest.replace(":", "-")
