"""Finding GGUF files, and refusing bad ones."""

import os
import shutil
import struct
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from gguf_files import WIDE, TinyGguf
from huggingface_hub import constants
from support import load_plain
from tiny_checkpoints import write_json

from samebits import CheckpointError
from samebits.api.source import open_source

COMMIT = "c" * 40


@pytest.fixture
def tiny(tmp_path):
    return TinyGguf(tmp_path, kind="Q4_0", **WIDE)


@pytest.fixture
def file(tiny, tmp_path):
    return tiny.write(tmp_path / "tiny.gguf")


def fingerprint(model):
    with load_plain(model) as loaded:
        return loaded.fingerprint


def assert_refused(model, *words):
    with pytest.raises(CheckpointError) as raised:
        open_source(model)
    assert all(word in str(raised.value) for word in words) and "\n" not in str(raised.value), raised.value


def test_a_file_cut_anywhere_is_refused(file):
    whole = file.read_bytes()
    for size in [4, 6, 20, *range(30, 9000, 397), len(whole) // 2, len(whole) - 40]:
        file.write_bytes(whole[:size])
        assert_refused(file, "tiny.gguf is cut off")


@pytest.mark.parametrize(
    ("after", "skipped", "planted", "words"),
    [
        (b"GGUF", 0, struct.pack(">I", 3), "little-endian"),
        (b"GGUF", 4, struct.pack("<Q", 1 << 60), "tensors"),
        (b"GGUF", 12, struct.pack("<Q", 1 << 40), "keys"),
        (b"GGUF", 20, struct.pack("<Q", 1 << 63), "ends within its header"),
        (b"tokenizer.ggml.tokens", 8, struct.pack("<Q", 1 << 50), "items in its arrays"),
        (b"tokenizer.ggml.tokens", 4, struct.pack("<I", 9), "unknown type 9"),
        (b"blk.0.ffn_up.weight", 0, struct.pack("<I", 1 << 30), "dimensions"),
        (b"blk.0.ffn_up.weight", 4, struct.pack("<Q", 1 << 50), "blk.0.ffn_up.weight"),
        (b"blk.0.ffn_up.weight", 4, struct.pack("<Q", 250), "blk.0.ffn_up.weight"),
        (b"blk.0.ffn_up.weight", 20, struct.pack("<I", 3), "type and shape of tensor blk.0.ffn_up.weight"),
        (b"blk.0.ffn_up.weight", 20, struct.pack("<I", 999), "blk.0.ffn_up.weight has GGUF type 999"),
    ],
)
def test_a_header_that_lies_is_refused(file, after, skipped, planted, words):
    data = bytearray(file.read_bytes())
    at = data.index(after) + len(after) + skipped
    data[at : at + len(planted)] = planted
    file.write_bytes(data)
    assert_refused(file, "tiny.gguf", words)


def test_a_huge_header_is_refused_unread(tmp_path):
    (file := tmp_path / "a.gguf").write_bytes(b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1 << 27))
    os.truncate(file, 1 << 28)
    assert_refused(file, "a.gguf", "header is over 128 MiB")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not a GGUF file"),
        (b"<!DOCTYPE html>", "not a GGUF file"),
        (b"version https://git-lfs.", "Git LFS pointer"),
    ],
)
def test_another_kind_of_file_is_refused(file, content, words):
    file.write_bytes(content)
    assert_refused(file, "tiny.gguf", words)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("general.architecture", "falcon"),
        ("general.type", "adapter"),
        ("llama.final_logit_softcapping", 30.0),
        ("llama.rope.dimension_count", 16),
        ("llama.rope.scaling.type", "longrope"),
        ("llama.embedding_length", "wide"),
        ("tokenizer.ggml.pre", "chatglm-bpe"),
        ("tokenizer.ggml.model", "bert"),
        ("tokenizer.ggml.eos_token_id", 300),
        ("tokenizer.ggml.token_type", [1, 1]),
    ],
)
def test_what_is_not_implemented_is_refused_by_its_key(tiny, tmp_path, key, value):
    tiny.values[key] = value
    assert_refused(tiny.write(tmp_path / "a.gguf"), "a.gguf", key)


def test_an_unknown_tensor_is_refused(tiny, tmp_path):
    tiny.tensors["blk.0.attn_sinks.weight"] = tiny.tensors["blk.0.attn_norm.weight"]
    assert_refused(tiny.write(tmp_path / "a.gguf"), "blk.0.attn_sinks.weight")


def test_split_files(tiny, file, tmp_path):
    (folder := tmp_path / "split").mkdir()
    tiny.write(folder / "tiny.gguf", split_max_tensors=5)
    first, second, third = sorted(folder.iterdir())
    assert fingerprint(first) == fingerprint(second) == fingerprint(folder) == fingerprint(file)
    assert_refused(shutil.copy(first, tmp_path / "renamed.gguf"), "renamed.gguf", "split.count 3")
    third.unlink()
    assert_refused(first, f"{third.name} is missing")
    shutil.copy(file, folder)
    assert_refused(folder, "several GGUF files", first.name, file.name)


def test_quantising_again_is_never_done(file):
    with load_plain(file, quantize="int8") as model:
        assert model.runtime.backend.plan.formats["model.layers.0.mlp.up_proj.weight"] == "q4_0"
    with pytest.raises(CheckpointError, match="already"):
        load_plain(file, quantize="int4")


def test_a_type_in_a_hub_repository(tiny, file, tmp_path, monkeypatch):
    repository, downloaded = tmp_path / "repository", []
    (repository / "Q4_0").mkdir(parents=True)
    tiny.write(repository / "Q4_0/tiny-Q4_0.gguf", split_max_tensors=7)
    for other in ("tiny-IQ4_0.gguf", "tiny-BF16.gguf", "mmproj-Q4_0.gguf", "a.Q8_0.gguf", "b.Q8_0.gguf", "README.md"):
        shutil.copy(file, repository / other)
    listed = [SimpleNamespace(rfilename=path.relative_to(repository).as_posix()) for path in repository.rglob("*.*")]

    def download(model_id, name, revision, cache_dir):
        target = Path(cache_dir, "models--someone--tiny", "snapshots", revision, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        downloaded.append(shutil.copy(repository / name, target))

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "model_info", lambda *_, **__: SimpleNamespace(sha=COMMIT, siblings=listed))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert fingerprint("someone/tiny:q4_0") == fingerprint(file)
    assert [path.name for path in downloaded] == [f"tiny-Q4_0-0000{part}-of-00002.gguf" for part in (1, 2)]
    assert open_source("someone/tiny:Q4_0").revision == COMMIT and len(downloaded) == 2
    downloaded[1].unlink()
    assert fingerprint("someone/tiny:Q4_0") == fingerprint("someone/tiny:b.Q8_0.gguf")
    assert_refused("someone/tiny:Q8_0", "a.Q8_0.gguf, b.Q8_0.gguf")
    assert_refused("someone/tiny:F16", "no GGUF file of type F16", "tiny-BF16.gguf")
    assert_refused("someone/tiny", "put its type after the id")


def test_a_model_that_ollama_has(file, tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(folder := tmp_path / "ollama"))
    (folder / "blobs").mkdir(parents=True)
    shutil.copy(file, folder / "blobs" / f"sha256-{'a' * 64}")

    def pull(path, **digests):
        (manifest := folder / "manifests" / path).parent.mkdir(parents=True, exist_ok=True)
        layers = [{"mediaType": f"application/vnd.ollama.image.{k}", "digest": v} for k, v in digests.items()]
        write_json(manifest, {"schemaVersion": 2, "layers": layers})

    for path in ("registry.ollama.ai/library/tiny/latest", "registry.ollama.ai/me/tiny/1b", "hf.co/Me/Tiny/Q4_0"):
        pull(path, license="sha256:" + "b" * 64, model="sha256:" + "a" * 64)
    for name in ("tiny", "me/tiny:1b", "hf.co/me/tiny:q4_0"):
        assert fingerprint(f"ollama:{name}") == fingerprint(file)
    pull("registry.ollama.ai/library/tiny/tuned", model="sha256:" + "a" * 64, adapter="sha256:" + "b" * 64)
    pull("registry.ollama.ai/library/tiny/odd", model="../../tiny.gguf")
    pull("registry.ollama.ai/library/tiny/gone", model="sha256:" + "d" * 64)
    assert_refused("ollama:tiny:tuned", "adapter")
    assert_refused("ollama:tiny:odd", "names no GGUF file")
    assert_refused("ollama:tiny:gone", "sha256-ddd")
    assert_refused("ollama:tiny:7b", "ollama pull tiny:7b")
    assert_refused("ollama:../tiny", "not the name of an Ollama model")
