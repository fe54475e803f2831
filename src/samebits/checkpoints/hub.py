"""Hub models. A complete snapshot in the cache is used without the network and without importing the HTTP client."""

import re
from pathlib import Path

from samebits.checkpoints import layout
from samebits.checkpoints.gguf.files import parts_of
from samebits.checkpoints.gguf.finding import gguf_models
from samebits.checkpoints.hub_cache import HubCache
from samebits.errors import CheckpointError

_MODEL_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]{0,95}", re.ASCII)


def is_model_id(name: str) -> bool:
    return bool(_MODEL_ID.fullmatch(name)) and not name.endswith(
        (".safetensors", ".gguf", ".bin", ".json", ".pth", ".pt")
    )


def find_snapshot(model_id: str, revision: str) -> Path:
    """The folder that holds every file needed, named after its commit."""
    cache = HubCache(model_id)
    commit = _cached_commit(cache, revision)
    if commit is None or cache.missing_files(commit):
        from samebits.checkpoints.hub_download import download

        commit = download(cache, revision)
    return cache.snapshot(commit)


def find_gguf(model_id: str, tag: str, revision: str) -> tuple[Path, str]:
    """The snapshot, and the first part of the GGUF file of this type in it."""
    cache = HubCache(model_id)
    if commit := _cached_commit(cache, revision):
        snapshot, found = cache.snapshot(commit), gguf_models(cache.gguf_files(commit), tag)
        if len(found) == 1 and all((snapshot / part).is_file() for part in parts_of(found[0])):
            return snapshot, found[0]
    from samebits.checkpoints.hub_download import download_gguf

    return download_gguf(cache, tag, revision)


def _cached_commit(cache: HubCache, revision: str) -> str | None:
    if not isinstance(revision, str) or not layout.stays_inside(revision):
        raise CheckpointError(f"revision {revision!r} is not a branch, a tag or a commit")
    return cache.commit_of(revision)
