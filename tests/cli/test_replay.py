import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from tiny_checkpoints import save_tiny_llama, write_json

import samebits


@pytest.fixture
def replay(cli, tmp_path):
    def run(text, *flags):
        (tmp_path / "saved.json").write_bytes(text.encode())
        return cli("replay", tmp_path / "saved.json", "--threads", 1, *flags)

    return run


@pytest.fixture
def record(api):
    return api.generate("Once", max_tokens=5).to_dict()


@pytest.fixture
def adapter(tmp_path):
    write_json(tmp_path / "adapter_config.json", {"peft_type": "LORA", "r": 2, "lora_alpha": 4})
    halves = {"A": np.full((2, 102), 0.1, np.float32), "B": np.full((36, 2), 0.1, np.float32)}
    arrays = {f"model.layers.0.self_attn.v_proj.lora_{side}.weight": half for side, half in halves.items()}
    save_file(arrays, tmp_path / "lora.safetensors")
    return tmp_path / "lora.safetensors"


def test_what_each_command_prints(on_tiny, replay, tmp_path):
    (tmp_path / "rows").write_text('{"prompt": "a", "n": 2}\n{"text": "b c"}\nbad\n')
    on_tiny("batch", tmp_path / "rows", "-o", tmp_path / "out", "--max-tokens", 3, "--quantize", "int8")
    printed = [
        on_tiny("chat", "Hi", "--max-tokens", 9, "--temperature", 1, "--json").out,
        on_tiny("generate", "Hi", "--max-tokens", 3, "--n", 2, "--kv-dtype", "float32", "--json").out,
        on_tiny("score", "Hi", "--json").out,
        on_tiny("score", "--lines", tmp_path / "rows", "--json").out,
        (tmp_path / "out").read_text(encoding="utf-8"),
    ]
    assert replay("".join(printed))[:2] == (0, "10 of 10 results replay bit for bit; error rows skipped: 1\n")


def test_files_as_people_save_them(replay, record):
    indented = json.dumps(record, indent=2)
    for text in ("\ufeff" + f"{indented}\n\n{indented}\n".replace("\n", "\r\n"), json.dumps([record] * 2, indent=4)):
        assert replay(text).out.startswith("2 of 2 ")


def test_a_mismatch_is_a_line_and_a_status(replay, record):
    text = "\n".join(map(json.dumps, [record, record | {"token_ids": record["token_ids"][:2] + [9]}, record]))
    ran = replay(text)
    assert ran.status == 1 and ran.out.startswith("line 2: token 2 does not follow") and "2 of 3" in ran.out
    [verdict] = replay(text, "--json").json
    assert (verdict["ok"], verdict["results"], verdict["mismatches"][0]["token"]) == (False, 3, 2)


def test_load_options_are_recorded(on_tiny, replay, adapter, tmp_path):
    folder = save_tiny_llama(tmp_path / "model")
    write_json(folder / "generation_config.json", {"top_k": 3})
    flags = ["--lora", adapter, "--quantize", "int8", "--kv-dtype", "float32", "--no-generation-config"]
    saved = on_tiny("generate", "Hi", "-m", folder, "--max-tokens", 4, "--json", *flags).out
    assert replay(saved).status == 0
    assert replay(saved, "-m", folder.rename(tmp_path / "moved")).status == 0
    with samebits.load(tmp_path / "moved", threads=1) as model:
        plain = model.score("Hi")
        model.set_lora(adapter)
        assert samebits.replay([plain, model.score("Hi")], threads=1)
        assert "weights and lora (None in the result, " in samebits.replay(plain, model).mismatches[0].message


def test_an_unversioned_result_needs_its_options(on_tiny, replay):
    [record] = on_tiny("generate", "Hi", "--max-tokens", 4, "--quantize", "int8", "--json").json
    new = ("format", "quantize", "kv_dtype", "lora", "generation_config", "parts", "versions")
    text = json.dumps({name: value for name, value in record.items() if name not in new})
    assert "does not say how its own was loaded" in replay(text).out
    assert replay(text, "--quantize", "int8").status == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": "someone/model", "revision": "a" * 40}, "not on this machine"),
        ({"model": "someone/model:Q8_0", "revision": "a" * 40}, "not on this machine"),
        ({"model": "someone/model", "revision": "../.."}, "not on this machine"),
        ({"model": r"\\localhost\share"}, "not on this machine"),
        ({"model": ["a"]}, "not on this machine"),
        ({"model": None}, "names no model"),
        ({"lora": "someone/adapter"}, "--lora"),
        ({"quantize": {}}, "quantize must be"),
        ({"format": 2}, "newer samebits"),
    ],
)
def test_a_result_cannot_start_a_download_or_load_nonsense(replay, record, monkeypatch, change, words):
    for name in ("download", "download_some"):
        monkeypatch.setattr(f"samebits.checkpoints.hub_download.{name}", lambda *_: pytest.fail("a download"))
    ran = replay(json.dumps(record | change))
    assert ran.status == 1 and words in ran.err and not ran.out


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no result to replay"),
        ('\n{"prompt": "a"}', "line 2: this is not a result"),
        ('{"text": "a', "line 1: it is not valid JSON"),
        ("7", "a JSON object"),
        ('{"choices": [{"message": 1}]}', "not as the server writes"),
        ('{"line": 1, "error": {"message": "x"}}', "only error rows"),
    ],
)
def test_other_files_get_one_line(replay, text, words):
    ran = replay(text)
    assert ran.status == 1 and words in ran.err and ran.err.count("\n") == 1
