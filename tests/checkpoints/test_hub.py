import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import huggingface_hub
import pytest
from huggingface_hub import constants, errors
from tiny_checkpoints import save_tiny_llama, write_json

from samebits.api.source import open_source
from samebits.checkpoints import open_checkpoint
from samebits.checkpoints.hub_download import download_some
from samebits.errors import CheckpointError

MODEL = "someone/tiny"
COMMIT, NEWER_COMMIT = "a" * 40, "b" * 40
SHARDS = [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]
SMALL_FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
NEEDED = [*SMALL_FILES, "model.safetensors.index.json", *SHARDS]


class FakeHub:
    """Stands in for the two huggingface_hub calls that use the network, and writes the cache as they do."""

    def __init__(self, folder):
        self.repository = save_tiny_llama(folder / "repository", shards=2)
        self.cache = folder / "cache" / "models--someone--tiny"
        self.branches = {"main": COMMIT, "refs/pr/1": NEWER_COMMIT}
        self.failures = {}  # by file name, or "listing"
        self.downloaded = []

    def model_info(self, model_id, revision, timeout):
        if "listing" in self.failures:
            raise self.failures["listing"]
        files = (path.relative_to(self.repository) for path in self.repository.rglob("*") if path.is_file())
        siblings = [SimpleNamespace(rfilename=file.as_posix()) for file in files]
        return SimpleNamespace(sha=self.branches.get(revision, revision), siblings=siblings)

    def hf_hub_download(self, model_id, file, revision, cache_dir):
        if file in self.failures:
            raise self.failures[file]
        target = self.cache / "snapshots" / revision / file
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.repository / file, target)
            self.downloaded.append(file)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    fake = FakeHub(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(fake.cache.parent))
    monkeypatch.setattr(huggingface_hub, "model_info", fake.model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fake.hf_hub_download)
    return fake


def http_error(kind, status):
    return kind("first line\nsecond line", response=MagicMock(status_code=status, headers={}))


def test_only_the_needed_files_are_downloaded_and_only_once(hub, capsys):
    for duplicate in ("consolidated.safetensors", "consolidated.00.pth", "model.onnx", "README.md"):
        (hub.repository / duplicate).touch()
    checkpoint = open_checkpoint(MODEL)
    assert (checkpoint.name, checkpoint.revision, hub.downloaded) == (MODEL, COMMIT, NEEDED)
    output = capsys.readouterr()
    assert not output.out and MODEL in output.err

    hub.failures["listing"] = ConnectionError()
    assert open_checkpoint(MODEL) == checkpoint == open_checkpoint(MODEL, COMMIT)


def test_the_template_for_tools_is_downloaded_too(hub):
    template = "additional_chat_templates/tool_use.jinja"
    (hub.repository / template).parent.mkdir()
    (hub.repository / template).write_text("{{ tools[0].name }}")
    hub.failures = {template: KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        open_checkpoint(MODEL)
    hub.failures = {}
    tokenizer = open_source(MODEL).tokenizer
    assert tokenizer.decode(tokenizer.encode_chat("Hi", [{"name": "add"}])) == "add"
    assert tokenizer.fingerprint == open_source(hub.repository).tokenizer.fingerprint

    (hub.cache / "snapshots" / COMMIT / template).unlink()  # as if another tool had left it out
    (hub.cache / "trees").mkdir()
    write_json(hub.cache / "trees" / f"{COMMIT}.json", {"files": {file: {} for file in [*NEEDED, template]}})
    assert open_source(MODEL).tokenizer.fingerprint == tokenizer.fingerprint


def test_each_revision_has_its_own_snapshot(hub):
    assert open_checkpoint(MODEL, "refs/pr/1").revision == NEWER_COMMIT
    assert open_checkpoint(MODEL).revision == COMMIT
    hub.failures["listing"] = ConnectionError()
    assert open_checkpoint(MODEL, "refs/pr/1").revision == NEWER_COMMIT


@pytest.mark.parametrize("file", NEEDED[1:])
def test_an_interrupted_download_is_resumed_at_its_commit(hub, file):
    hub.failures = {file: KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        open_checkpoint(MODEL)
    hub.failures = {"listing": ConnectionError("no route")}
    with pytest.raises(CheckpointError, match=f"lacks {file}.*no route"):
        open_checkpoint(MODEL)
    hub.failures, hub.branches = {}, {"main": NEWER_COMMIT}
    assert (open_checkpoint(MODEL).revision, hub.downloaded) == (COMMIT, NEEDED)


def test_a_snapshot_from_another_tool_is_complete_only_if_it_has_what_its_listing_has(hub):
    open_checkpoint(MODEL)
    shutil.rmtree(hub.cache / ".no_exist")
    hub.failures["listing"] = ConnectionError()
    listing = hub.cache / "trees" / f"{COMMIT}.json"
    listing.parent.mkdir()
    write_json(listing, {"files": {file: {} for file in [*NEEDED, "README.md"]}})
    assert open_checkpoint(MODEL).revision == COMMIT
    write_json(listing, {"files": {file: {} for file in [*NEEDED, "chat_template.jinja"]}})
    with pytest.raises(CheckpointError, match="lacks chat_template.jinja"):
        open_checkpoint(MODEL)


def test_a_cached_model_opens_without_importing_the_downloader(hub):
    open_checkpoint(MODEL)
    code = f"import sys, samebits.checkpoints as c; c.open_checkpoint({MODEL!r}); print(*sys.modules)"
    environment = {**os.environ, "HF_HUB_CACHE": str(hub.cache.parent), "HF_HUB_OFFLINE": "1"}
    modules = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split()
    assert not {"huggingface_hub.file_download", "huggingface_hub.hf_api", "torch"} & set(modules)


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        ("config.json", http_error(errors.GatedRepoError, 403), "is gated.*hf auth login"),
        ("listing", http_error(errors.RepositoryNotFoundError, 401), "neither a folder nor a model on the hub"),
        ("listing", http_error(errors.RevisionNotFoundError, 404), "no revision 'main'"),
        ("listing", http_error(errors.HfHubHTTPError, 503), "answered 503"),
        ("listing", errors.OfflineModeIsEnabled(), "not in the cache.*HF_HUB_OFFLINE"),
        ("listing", TimeoutError("timed out\nagain"), "cannot be downloaded: timed out"),
        (SHARDS[1], OSError(28, "No space left on device"), "No space left"),
    ],
)
def test_a_failure_is_one_clear_line(hub, step, error, message):
    hub.failures[step] = error
    with pytest.raises(CheckpointError, match=message) as caught:
        open_checkpoint(MODEL)
    assert "\n" not in str(caught.value)


def test_a_repository_in_another_format_is_refused_before_any_download(hub):
    for file in NEEDED[-3:]:
        (hub.repository / file).unlink()
    (hub.repository / "model.onnx").touch()
    with pytest.raises(CheckpointError, match="model.onnx is not supported"):
        open_checkpoint(MODEL)
    assert not hub.downloaded


def test_mistrals_own_files_are_fetched_where_there_are_no_others(hub):
    for file in NEEDED[-3:-1]:
        (hub.repository / file).unlink()
    own = {"config.json": "params.json", "tokenizer.json": "tekken.json", SHARDS[1]: "consolidated.safetensors"}
    for usual, theirs in own.items():
        (hub.repository / usual).rename(hub.repository / theirs)
    checkpoint = open_checkpoint(MODEL)
    assert set(hub.downloaded) == {*own.values(), "generation_config.json", "tokenizer_config.json"}
    hub.failures["listing"] = ConnectionError()
    assert open_checkpoint(MODEL) == checkpoint


def test_a_shard_that_the_repository_lacks_is_named_before_the_others_are_fetched(hub):
    (hub.repository / SHARDS[1]).unlink()
    with pytest.raises(CheckpointError, match=f"has no {SHARDS[1]}"):
        open_checkpoint(MODEL)
    assert SHARDS[0] not in hub.downloaded


@pytest.mark.parametrize("name", ["./tiny", "/no/tiny", "a/b/c", "~/no-such-model", "x.safetensors", Path(MODEL)])
def test_a_mistyped_path_is_not_looked_up_on_the_hub(hub, name):
    with pytest.raises(CheckpointError, match="there is no file or folder"):
        open_checkpoint(name)


@pytest.mark.parametrize("revision", ["", "../x", 3])
def test_a_malformed_revision_is_refused(hub, revision):
    with pytest.raises(CheckpointError, match="is not a branch"):
        open_checkpoint(MODEL, revision)


def test_an_adapter_is_fetched_under_the_first_name_that_it_has(hub):
    for file in ("adapter_config.json", "b.bin", "c.bin"):
        (hub.repository / file).touch()
    arguments = MODEL, ["adapter_config.json", "params.json"], ["a.safetensors", "b.bin", "c.bin"]
    folder = download_some(*arguments)
    hub.failures["listing"] = ConnectionError()
    assert download_some(*arguments) == folder and sorted(os.listdir(folder)) == ["adapter_config.json", "b.bin"]
