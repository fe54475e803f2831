"""One model's folder in the Hugging Face cache, which other tools share."""

import re
import uuid
from collections.abc import Collection
from pathlib import Path

from samebits.checkpoints import layout
from samebits.checkpoints.json_file import read_json_object
from samebits.errors import CheckpointError

_COMMIT = re.compile(r"[0-9a-f]{40}")


class HubCache:
    def __init__(self, model_id: str) -> None:
        from huggingface_hub import constants  # not at the top: models on disk never need it

        self.model_id = model_id
        self.root = Path(constants.HF_HUB_CACHE).absolute()
        self._folder = self.root / f"models--{model_id.replace('/', '--')}"

    def snapshot(self, commit: str) -> Path:
        return self._folder / "snapshots" / commit

    def commit_of(self, revision: str) -> str | None:
        reference = self._folder / "refs" / revision
        commit = reference.read_text(errors="replace").strip() if reference.is_file() else revision
        return commit if _COMMIT.fullmatch(commit) else None

    def missing_files(self, commit: str) -> list[str]:
        """An optional file counts unless the hub is known to lack it: without it the model could behave differently."""
        snapshot = self.snapshot(commit)
        firsts = (next((file for file in group if not self._known_absent(commit, file)), "") for group in layout.GROUPS)
        *needed, entry = firsts
        if self._known_absent(commit, layout.WEIGHTS[0]):  # transformers leaves no word on names that it does not know
            entry = next((file for file in layout.WEIGHTS if (snapshot / file).is_file()), entry)
        needed += layout.weight_files(snapshot, entry) if (snapshot / entry).is_file() else [entry]
        needed += layout.named_templates(self._listing(commit))
        return [file for file in needed if file and not (snapshot / file).is_file()]

    def gguf_files(self, commit: str) -> list[str]:
        """As the hub listed them, so that a type means the same whatever has been downloaded. Else those at hand."""
        if (listing := self._folder / ".gguf" / commit).is_file():
            return listing.read_text(encoding="utf-8").split("\n")
        return [path.relative_to(self.snapshot(commit)).as_posix() for path in self.snapshot(commit).rglob("*")]

    def record_gguf_files(self, commit: str, files: list[str]) -> None:
        self._write(self._folder / ".gguf" / commit, "\n".join(files))

    def record_absent(self, commit: str, file: str) -> None:
        marker = self._folder / ".no_exist" / commit / file
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()

    def record_commit(self, revision: str, commit: str) -> None:
        if self.commit_of(revision) != commit:
            self._write(self._folder / "refs" / revision, commit)

    def _write(self, path: Path, text: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f"{uuid.uuid4().hex}.incomplete"
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)

    def _known_absent(self, commit: str, file: str) -> bool:
        if (self._folder / ".no_exist" / commit / file).exists():
            return True
        listing = self._listing(commit)
        return bool(layout.first_of(layout.CONFIGS, listing)) and file not in listing

    def _listing(self, commit: str) -> Collection[str]:
        """huggingface_hub's snapshot_download leaves one instead of markers."""
        try:
            listing = read_json_object(self._folder / "trees" / f"{commit}.json").get("files")
        except (CheckpointError, OSError):
            return ()
        return listing if isinstance(listing, dict) else ()
