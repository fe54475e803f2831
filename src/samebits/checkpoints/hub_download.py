"""Downloads the files that a model needs. huggingface_hub draws the progress bars, on stderr."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from samebits.checkpoints import layout
from samebits.checkpoints.gguf.files import parts_of
from samebits.checkpoints.gguf.finding import choose_gguf, gguf_models
from samebits.checkpoints.hub_cache import HubCache
from samebits.errors import CheckpointError

_LISTING_TIMEOUT_SECONDS = 30


def download(cache: HubCache, revision: str) -> str:
    """Fetches what the cache lacks and returns the commit."""
    with _explained(cache, revision):
        return _download(cache, revision)


def download_gguf(cache: HubCache, tag: str, revision: str) -> tuple[Path, str]:
    """The snapshot, and the file's first part."""
    with _explained(cache, revision, is_snapshot=False):
        commit, listed = _listing(cache.model_id, cache.commit_of(revision) or revision)
        first = choose_gguf(cache.model_id, listed, tag)
        cache.record_gguf_files(commit, gguf_models(listed))
        print(f"Downloading {first} of {cache.model_id} to {cache.root}", file=sys.stderr)
        for file in parts_of(first):
            if file not in listed:
                raise CheckpointError(f"{cache.model_id} has no {file} at revision {revision}")
            huggingface_hub.hf_hub_download(cache.model_id, file, revision=commit, cache_dir=cache.root)
            cache.record_commit(revision, commit)
        return cache.snapshot(commit), first


def download_some(model_id: str, small: Sequence[str], main: Sequence[str]) -> Path:
    """For an adapter or a lone tokenizer: those of the `small` files that exist, and then the first of `main`."""
    cache = HubCache(model_id)
    commit = cache.commit_of("main")
    if commit and all(any((cache.snapshot(commit) / file).is_file() for file in files) for files in (small, main)):
        return cache.snapshot(commit)
    with _explained(cache, "main"):
        commit, listed = _listing(model_id, "main")
        for file in [*small, layout.first_of(main, listed) or ""]:
            if file in listed:
                huggingface_hub.hf_hub_download(model_id, file, revision=commit, cache_dir=cache.root)
        cache.record_commit("main", commit)
        return cache.snapshot(commit)


@contextlib.contextmanager
def _explained(cache: HubCache, revision: str, is_snapshot: bool = True) -> Iterator[None]:
    try:
        yield
    except CheckpointError:
        raise
    except Exception as error:  # the HTTP and Xet clients share no base class, and change between releases
        raise CheckpointError(_explain(error, cache, revision, is_snapshot)) from error


def _listing(model_id: str, revision: str) -> tuple[str, set[str]]:
    """The commit, and its files."""
    info = huggingface_hub.model_info(model_id, revision=revision, timeout=_LISTING_TIMEOUT_SECONDS)
    return str(info.sha), {sibling.rfilename for sibling in info.siblings or []}


def _download(cache: HubCache, revision: str) -> str:
    model_id = cache.model_id
    # An interrupted download goes on at its own commit, even if the branch has moved since.
    started = cache.commit_of(revision)
    commit, listed = _listing(model_id, started or revision)
    entry = layout.choose_weights(model_id, listed)
    snapshot = cache.snapshot(commit)

    def fetch(files: list[str]) -> None:
        if absent := [file for file in files if file not in listed]:
            raise CheckpointError(f"{model_id} has no {absent[0]} at revision {revision}")
        for file in files:
            huggingface_hub.hf_hub_download(model_id, file, revision=commit, cache_dir=cache.root)

    fetch([layout.first_of(layout.CONFIGS, listed) or layout.CONFIGS[0]])
    fetch(layout.named_templates(listed))  # now, since nothing would show later that one is missing
    cache.record_commit(revision, commit)
    for file in {file for group in layout.GROUPS for file in group} - listed:
        cache.record_absent(commit, file)
    if cache.missing_files(commit):
        print(f"Downloading {model_id} to {cache.root}", file=sys.stderr)
    fetch([first for group in layout.GROUPS if (first := layout.first_of(group, listed))])
    fetch(layout.weight_files(snapshot, entry))
    return commit


def _explain(error: Exception, cache: HubCache, revision: str, is_snapshot: bool) -> str:
    model_id = cache.model_id
    if isinstance(error, errors.GatedRepoError):
        return f"{model_id} is gated: ask for access at {constants.ENDPOINT}/{model_id}, then run `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{model_id} has no revision {revision!r}"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return f"{model_id} is neither a folder nor a model on the hub (for a private one, run `hf auth login`)"
    if isinstance(error, errors.OfflineModeIsEnabled):
        cause = "HF_HUB_OFFLINE is set"
    elif isinstance(error, errors.HfHubHTTPError):
        cause = f"the hub answered {error.response.status_code}"
    else:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
    commit = cache.commit_of(revision) if is_snapshot else None
    if commit and cache.snapshot(commit).is_dir() and (missing := cache.missing_files(commit)):
        return f"{cache.snapshot(commit)} lacks {missing[0]}, and the download cannot be resumed: {cause}"
    return f"{model_id} is not a folder, is not in the cache and cannot be downloaded: {cause}"
