"""What `samebits quantize` writes, and how."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from gguf_files import TinyGguf
from safetensors.numpy import load_file
from support import assert_same_bits, load_plain, run_python, some_ids
from tiny_checkpoints import save_tiny, save_tiny_llama, write_json

from samebits import CheckpointError, InputError, SamebitsError
from samebits.api.source import open_source
from samebits.checkpoints import saved
from samebits.quantizing import folder
from samebits.quantizing.gptq import Rounder, corrected
from samebits.quantizing.run import quantize
from samebits.tensors import ArrayTensor, CodedTensor, read_whole
from samebits.tools.evaluate import evaluate

IDS = some_ids(40)
SAMPLE = Path(__file__).with_name("version_1")
SAMPLE_DIGESTS = {
    "int4": "6950f8c649db170eafb0c0980aa691c5e872fe53ea8f36b24639822a5b42186f",
    "int4-gptq": "e2605e20b4a00e1b93c7f79db005ccd22cd325d12f563211a08ec61394ee8d87",
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_tiny_llama(tmp_path_factory.mktemp("source"))


def behaviour(model, **options):
    with load_plain(model, **options) as loaded:
        can_chat = loaded.runtime.tokenizer.can_chat
        return loaded.logits(IDS).tobytes(), loaded.end_token_ids, can_chat and loaded.chat("é?", max_tokens=3).digest


@pytest.mark.parametrize(
    ("name", "mode"), [("llama", "int8"), *((name, "int4") for name in ("gpt2", "mixtral", "mamba"))]
)
def test_a_saved_model_equals_quantising_at_load(tmp_path, name, mode):
    original = save_tiny(tmp_path / "original", name)
    quantize(original, mode, tmp_path / "new" / "saved")
    assert behaviour(tmp_path / "new" / "saved") == behaviour(original, quantize=mode)


def test_a_gguf_file_as_the_source_and_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_SHARD_BYTES", 100_000)
    file = TinyGguf(tmp_path, kind="F16").write(tmp_path / "a.gguf")
    quantize(file, "int4", tmp_path / "saved")
    assert len(list((tmp_path / "saved").glob("model-*.safetensors"))) > 1
    assert behaviour(tmp_path / "saved") == behaviour(file, quantize="int4")


@pytest.mark.parametrize("group_size", saved.GROUP_SIZES)
@pytest.mark.parametrize("format_name", ["q4_k", "q5_k", "q6_k"])
def test_saving_changes_no_value(format_name, group_size):
    weights = np.random.default_rng(0).normal(size=(5, 330)).astype(np.float32)
    weights[0], weights[1, :64], weights[2, 32:64] = 0, 0.5, -0.25
    groups = Rounder(330)(weights, format_name, group_size)
    entry = {"format": format_name, "width": 330, "group_size": group_size}
    config = {saved.CONFIG_KEY: {"version": 1, "matrices": {"w": entry}}}
    parts = {f"w.{part}": ArrayTensor(x) for part, x in saved.stored_arrays(groups, group_size).items()}
    assert_same_bits(read_whole(saved.coded_tensors(config, parts, "")["w"]), groups.values(330))
    assert np.linalg.norm(groups.values(330) - weights) < 0.12 / 2 ** (int(format_name[1]) - 4) * np.linalg.norm(
        weights
    )


def test_larger_groups_take_fewer_bytes_and_lose_more(source, tmp_path):
    name = "model.layers.0.mlp.down_proj.weight"
    sizes, errors, original = [], [], read_whole(open_source(source).tensors[name]).astype(np.float32)
    for group_size in saved.GROUP_SIZES:
        sizes.append(quantize(source, "int4", tmp_path / str(group_size), group_size=group_size))
        errors.append(np.linalg.norm(read_whole(open_source(tmp_path / str(group_size)).tensors[name]) - original))
    assert sizes == sorted(set(sizes), reverse=True) and errors == sorted(set(errors)) and errors[-1] < 2 * errors[0]


def test_gptq_makes_up_for_correlated_inputs_and_for_earlier_errors():
    generator = np.random.default_rng(0)
    x = (generator.normal(size=(4000, 40)) @ generator.normal(size=(40, 300))).astype(np.float32)
    weights, shift = generator.normal(size=(2, 20, 300)).astype(np.float32)
    plain, careful = (
        np.linalg.norm(x @ (rounder(weights, "q4_k", 32).values(300) - weights).T)
        for rounder in (Rounder(300), Rounder(300, x.T @ x, len(x)))
    )
    assert careful < plain / 3
    lacking = x @ shift.T
    change = corrected(weights, x.T @ x, lacking.T @ x, len(x)) - weights
    assert np.linalg.norm(x @ change.T - lacking) < 0.1 * np.linalg.norm(lacking)


@pytest.mark.parametrize("name", ["llama", "gemma3_text", "gpt2", "qwen3_moe", "mamba", "bamba"])
def test_gptq_loses_less_than_rounding_and_opens_alike_everywhere(tmp_path, name):
    original = save_tiny(tmp_path / "original", name, max_position_embeddings=128)
    quantize(original, "int4-gptq", tmp_path / "gptq", calibration_tokens=2048, threads=1)
    tensors = open_source(tmp_path / "gptq").tensors
    assert {"q4_k", "q6_k"} <= {tensor.format for tensor in tensors.values() if isinstance(tensor, CodedTensor)}
    with (
        load_plain(original) as base,
        load_plain(original, quantize="int4") as rounded,
        load_plain(tmp_path / "gptq") as gptq,
        load_plain(tmp_path / "gptq", device="reference") as reference,
    ):
        plain, careful = evaluate([rounded, gptq], [some_ids(100, seed) for seed in range(3)], base)
        assert careful.mean_kl < plain.mean_kl
        assert_same_bits(gptq.logits(IDS[:9]), reference.logits(IDS[:9]))


def test_the_users_text_is_what_calibrates(source, tmp_path):
    for name, text in (("a", "one text " * 40), ("again", "one text " * 40), ("b", "x")):
        quantize(source, "int4-gptq", tmp_path / name, calibration=text, threads=1)
    assert behaviour(tmp_path / "a") == behaviour(tmp_path / "again") != behaviour(tmp_path / "b")
    with pytest.raises(InputError, match="calibration text is empty"):
        quantize(source, "int4-gptq", tmp_path / "c", calibration="")


@pytest.mark.parametrize("mode", SAMPLE_DIGESTS)
def test_version_1_still_opens(mode):
    with load_plain(SAMPLE / mode) as model:
        assert model.score(some_ids(20, below=8)).digest == SAMPLE_DIGESTS[mode]


def test_the_layout_is_as_documented():
    name = "model.layers.0.mlp.down_proj.weight"
    stored = load_file(SAMPLE / "int4" / "model.safetensors")
    codes = np.stack([stored[f"{name}.codes"] & 15, stored[f"{name}.codes"] >> 4], axis=-1).reshape(8, -1)[:, :72]
    expected = (codes.astype(np.float32) - 8) * np.repeat(stored[f"{name}.scales"].astype(np.float32), 64, 1)[:, :72]
    np.testing.assert_array_equal(read_whole(open_source(SAMPLE / "int4").tensors[name]), expected)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda section: section.update(version=2), "needs a later release"),
        (lambda section: section["matrices"]["lm_head.weight"].update(format="int4"), "lm_head.weight.codes"),
        (lambda section: section["matrices"].pop("lm_head.weight"), "lm_head.weight"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(tmp_path, change, words):
    copy = shutil.copytree(SAMPLE / "int4", tmp_path / "copy")
    config = json.loads((copy / "config.json").read_bytes())
    change(config[saved.CONFIG_KEY])
    write_json(copy / "config.json", config)
    with pytest.raises(CheckpointError, match=words):
        open_source(copy)


def interrupt(message):
    raise KeyboardInterrupt


def test_an_interruption_leaves_nothing_and_loses_nothing(source, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        quantize(source, "int8", tmp_path / "out", progress=interrupt)
    assert not os.listdir(tmp_path)
    quantize(source, "int8", tmp_path / "out")
    with pytest.raises(KeyboardInterrupt):
        quantize(source, "int4", tmp_path / "out", overwrite=True, progress=interrupt)
    assert behaviour(tmp_path / "out") == behaviour(source, quantize="int8")


def test_a_killed_process_leaves_nothing_that_opens(source, tmp_path):
    run_python(
        "import os; from samebits.quantizing import folder, run; folder.write_json = lambda *_: os._exit(0); "
        f"run.quantize({str(source)!r}, 'int8', {str(tmp_path / 'out')!r})"
    )
    (left,) = tmp_path.iterdir()
    assert left.name.startswith(".unfinished")
    with pytest.raises(CheckpointError):
        open_source(left)


def test_only_its_own_files_are_replaced_and_only_when_asked(source, tmp_path):
    quantize(source, "int8", tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not empty.*--overwrite"):
        quantize(source, "int4", tmp_path)
    quantize(source, "int4", tmp_path, overwrite=True)
    assert behaviour(tmp_path) == behaviour(source, quantize="int4") and (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="did not write"):
        quantize(source, "int4", source, overwrite=True)
    with pytest.raises(InputError, match="not a folder"):
        quantize(source, "int4", tmp_path / "notes.txt", overwrite=True)
    with pytest.raises(CheckpointError, match="already quantised"):
        quantize(tmp_path, "int4", tmp_path / "twice")


@pytest.mark.parametrize("mode", ["int8", "int4-gptq"])
@pytest.mark.parametrize("name", ["model.layers.1.mlp.down_proj.weight", "lm_head.weight"])
def test_weights_that_are_not_finite_are_refused(tmp_path, mode, name):
    broken = save_tiny_llama(tmp_path / "broken", edit=lambda arrays: arrays[name].put(5, np.nan))
    with pytest.raises(SamebitsError, match="not finite"):
        quantize(broken, mode, tmp_path / "out", calibration="text" if mode == "int4-gptq" else None)
    assert os.listdir(tmp_path) == ["broken"]
