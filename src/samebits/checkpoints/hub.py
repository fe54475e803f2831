"""Hub models. A complete snapshot in the cache is used without the network and without importing the HTTP client."""

import re
from pathlib import Path

from samebits.checkpoints import layout
from samebits.checkpoints.hub_cache import HubCache
from samebits.errors import CheckpointError

_MODEL_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]{0,95}", re.ASCII)


def is_model_id(name: str) -> bool:
    return bool(_MODEL_ID.fullmatch(name)) and not name.endswith(
        (".safetensors", ".gguf", ".bin", ".json", ".pth", ".pt")
    )


def find_snapshot(model_id: str, revision: str) -> Path:
    """The folder that holds every file needed, named after its commit."""
    if not isinstance(revision, str) or not layout.stays_inside(revision):
        raise CheckpointError(f"revision {revision!r} is not a branch, a tag or a commit")
    cache = HubCache(model_id)
    commit = cache.commit_of(revision)
    if commit is None or cache.missing_files(commit):
        from samebits.checkpoints.hub_download import download

        commit = download(cache, revision)
    return cache.snapshot(commit)
