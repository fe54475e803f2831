import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from safetensors.numpy import save_file
from tiny_checkpoints import TINY_LLAMA, save_tiny_llama, write_json

from samebits.api.source import open_source
from samebits.checkpoints import open_checkpoint
from samebits.errors import CheckpointError
from samebits.models import build_program
from samebits.models.synthetic import synthetic_tensors

INDEX = "model.safetensors.index.json"
SHARD = "model-00002-of-00003.safetensors"


@pytest.fixture
def sharded(tmp_path):
    return save_tiny_llama(tmp_path / "model", shards=3)


def contents(tensors):
    return {name: (t.shape, t.dtype, t.read(0, t.shape[0]).tobytes()) for name, t in tensors.items()}


def tiny_contents(dtype="bfloat16"):
    return contents(synthetic_tensors(build_program(TINY_LLAMA, ()).shapes, dtype=dtype))


def assert_refused(name, message, **options):
    with pytest.raises(CheckpointError, match=message) as caught:
        open_checkpoint(name, **options)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("dtype", "shards"), [("bfloat16", 1), ("float16", 2), ("float32", 3)])
def test_a_folder_gives_back_what_was_saved(tmp_path, dtype, shards):
    checkpoint = open_checkpoint(save_tiny_llama(tmp_path, dtype=dtype, shards=shards))
    assert contents(checkpoint.tensors) == tiny_contents(dtype)
    assert (checkpoint.folder, checkpoint.revision, checkpoint.generation_config["eos_token_id"]) == (tmp_path, None, 2)


def test_other_formats_and_stray_files_are_ignored(sharded):
    for stray in ("consolidated.safetensors", "pytorch_model.bin", "._model.safetensors", "model.gguf"):
        (sharded / stray).write_text("not weights")
    assert contents(open_checkpoint(sharded).tensors) == tiny_contents()


def test_a_file_is_opened_beside_its_config_and_a_shard_means_the_whole_model(tmp_path, sharded):
    file = (save_tiny_llama(tmp_path / "one") / "model.safetensors").rename(tmp_path / "one" / "tuned.safetensors")
    assert contents(open_checkpoint(str(file)).tensors) == tiny_contents()
    assert contents(open_checkpoint(sharded / SHARD).tensors) == tiny_contents()
    assert_refused(file.parent, "tuned.safetensors")


def test_a_relative_name_survives_a_change_of_directory(sharded, monkeypatch):
    monkeypatch.chdir(sharded.parent)
    checkpoint = open_checkpoint("model")
    monkeypatch.chdir(sharded)
    assert contents(checkpoint.tensors) == tiny_contents()


def test_threads_read_their_own_rows(sharded):
    tensor = open_checkpoint(sharded).tensors["lm_head.weight"]
    with ThreadPoolExecutor(4) as pool:
        pieces = list(pool.map(lambda start: tensor.read(start, start + 7), range(0, 300, 7)))
    assert np.concatenate(pieces).tobytes() == tiny_contents()["lm_head.weight"][2]
    assert tensor.read(5, 5).shape == (0, 102)


def test_reading_leaves_no_file_pages_resident(tmp_path):
    write_json(tmp_path / "config.json", {})
    save_file({"w": np.ones((64, 1 << 18), np.float32)}, tmp_path / "model.safetensors")
    before = psutil.Process().memory_info().rss
    tensor = open_checkpoint(tmp_path).tensors["w"]
    assert all(tensor.read(row, row + 1).all() for row in range(64))
    assert psutil.Process().memory_info().rss - before < 16 << 20


@pytest.mark.parametrize(("tied", "change", "kept"), [(True, 0, False), (True, 1, True), (False, 0, True)])
def test_a_tied_head_is_dropped_only_if_it_repeats_the_embedding(tmp_path, tied, change, kept):
    def store_head(arrays):
        arrays["lm_head.weight"] = arrays["model.embed_tokens.weight"].copy()
        arrays["lm_head.weight"][-1, -1] += change

    folder = save_tiny_llama(tmp_path, tie_word_embeddings=tied, vocab_size=1100, edit=store_head)
    assert ("lm_head.weight" in open_source(folder).program.shapes) == kept


def test_json_may_have_a_byte_order_mark_and_generation_config_may_be_absent(sharded):
    for file in (sharded / "config.json", sharded / INDEX):
        file.write_text(file.read_text(), encoding="utf-8-sig")
    (sharded / "generation_config.json").unlink()
    checkpoint = open_checkpoint(sharded)
    assert (checkpoint.config["model_type"], checkpoint.generation_config) == ("llama", {})


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (SHARD, None, "is missing"),
        (SHARD, lambda data: data[:-1], "is cut off"),
        (SHARD, lambda data: data[:20], "is cut off"),
        (SHARD, lambda data: b"", "is cut off"),
        (SHARD, lambda data: (1 << 60).to_bytes(8, "little") + data[8:], ".*header too large"),
        (SHARD, lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "is a Git LFS pointer"),
        ("config.json", None, "is missing"),
        ("config.json", lambda data: data[:-1], "is not valid JSON"),
        ("config.json", lambda data: b"[]", "must hold a JSON object"),
        ("generation_config.json", lambda data: b"\xff\x00\xfe", "is not valid JSON"),
        (INDEX, lambda data: b"{}", "has no weight_map"),
    ],
)
def test_a_damaged_file_is_named(sharded, file, damage, message):
    if damage:
        (sharded / file).write_bytes(damage((sharded / file).read_bytes()))
    else:
        (sharded / file).unlink()
    assert_refused(sharded, f"{re.escape(file)} {message}")


def test_a_file_that_changes_after_opening_is_named(sharded):
    tensors = open_checkpoint(sharded).tensors
    (sharded / SHARD).write_bytes(b"")
    with pytest.raises(CheckpointError, match=f"{SHARD} changed"):
        contents(tensors)


@pytest.mark.parametrize(
    "shard", ["../x.safetensors", "/x.safetensors", "a\\..\\..\\x.safetensors", "C:x.safetensors", "x.bin", 3]
)
def test_an_index_can_name_only_safetensors_inside_its_folder(sharded, shard):
    write_json(sharded / INDEX, {"weight_map": {"w": shard}})
    assert_refused(sharded, "inside its folder")


def test_a_tensor_that_is_not_in_its_shard_is_named(sharded):
    index = json.loads((sharded / INDEX).read_text())
    index["weight_map"]["lm_head.weight"] = SHARD
    write_json(sharded / INDEX, index)
    assert_refused(sharded, f"{SHARD} lacks tensor lm_head.weight")


def test_an_unsupported_dtype_is_named(tmp_path):
    write_json(tmp_path / "config.json", {})
    save_file({"qweight": np.ones((2, 2), np.int32)}, tmp_path / "model.safetensors")
    assert_refused(tmp_path, "qweight has dtype I32")


def test_other_formats_are_refused_by_name(tmp_path):
    (tmp_path / "a.onnx").write_bytes(b"ONNX")
    assert_refused(tmp_path, "a.onnx is not supported")
    assert_refused(tmp_path / "a.onnx", "a.onnx is not supported")


def test_a_folder_has_no_revisions(sharded):
    assert_refused(sharded, "revision applies only to hub models", revision="main")
