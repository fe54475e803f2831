"""GGUF files give the model that they were made from, with the values that the `gguf` package decodes."""

import json
import sys
from importlib import resources

import numpy as np
import pytest
import sentencepiece
from gguf_files import WIDE, TinyGguf, vocabulary_of, write_gguf
from support import SMOLLM, assert_same_bits, load_plain, some_ids
from tiny_checkpoints import TINY
from tokenizers import Tokenizer as Oracle

from samebits import CheckpointError
from samebits.api.source import open_source
from samebits.checkpoints import open_checkpoint
from samebits.checkpoints.gguf.header import read_header
from samebits.checkpoints.gguf.tokenizer import gguf_source
from samebits.tensors import read_whole
from samebits.text import Tokenizer

IDS = some_ids(40)
CODED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
INT8_ERROR = 0.04  # of the logits' size
TEXTS = [
    "Café naïve Ångström, façade",
    "日本語のテキストと中文，한국어",
    "🦙 👩‍👩‍👧 ✅ done",
    "3 33 333 3333 1234567.89 ½",
    "   runs  of    spaces   \n\n\t tabs \r\n",
    "def f(x):\n    return {'a': x**2}  # I'LL don't\n",
    "HelloWorld/camelCase/ÉTÉ",
]


def logits(model):
    with load_plain(model, kv_dtype="float32") as loaded:
        return loaded.logits(IDS)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", *CODED])
def test_each_type_keeps_its_values(tmp_path, kind):
    model = TinyGguf(tmp_path, kind=kind, **WIDE | {"num_attention_heads": 8})
    file, decoded = model.write(tmp_path / "a.gguf"), model.write_decoded(tmp_path / "decoded.gguf")
    source, floats = open_source(file), open_source(decoded)
    for name, tensor in source.tensors.items():
        np.testing.assert_array_equal(read_whole(tensor).astype(np.float32), read_whole(floats.tensors[name]))
    expected = logits(floats)
    if kind not in CODED:
        assert_same_bits(logits(source), expected)
        return
    assert source.program.coded == dict.fromkeys(source.program.matrices, kind.lower())
    assert 0 < error(logits(source), expected) < INT8_ERROR
    # One scale of the first block, in one row of eight, gets the wrong sign.
    model.tensors["blk.0.attn_v.weight"][1][::8, 209 if kind == "Q6_K" else 1] ^= 0x80
    assert error(logits(model.write(tmp_path / "planted.gguf")), expected) > INT8_ERROR


def test_queries_keys_and_values_may_differ_in_type(tmp_path):
    kinds = {"attn_q": "Q4_K", "attn_k": "Q5_0", "attn_v": "Q6_K", "ffn_up": "F16"}
    model = TinyGguf(tmp_path, kind=lambda name: kinds.get(name.split(".")[-2], "Q8_0"), **WIDE)
    source = open_source(model.write(tmp_path / "a.gguf"))
    assert set(source.program.coded.values()) == {"q4_k", "q5_0", "q6_k", "q8_0"}
    assert error(logits(source), logits(model.write_decoded(tmp_path / "decoded.gguf"))) < INT8_ERROR


def test_other_types_are_widened_with_a_notice(tmp_path, monkeypatch):
    model = TinyGguf(tmp_path, kind="Q3_K", **WIDE)
    with pytest.warns(UserWarning, match=r"Q3_K .* float32: their 0.3 MB take 2.4 MB"):
        found = logits(file := model.write(tmp_path / "a.gguf"))
    assert_same_bits(found, logits(model.write_decoded(tmp_path / "decoded.gguf")))
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(CheckpointError, match=r"samebits\[gguf\]"):
        open_source(file)


@pytest.mark.parametrize("name", [name for name in TINY if name != "ministral"])
def test_each_family_equals_its_source(tmp_path, name):
    implied = {"qwen3_moe": {"norm_topk_prob": True}, "gemma3_text": {"query_pre_attn_scalar": 18}}
    implied["llama"] = {"attention_bias": True}
    model = TinyGguf(tmp_path, name, **implied.get(name, {}))
    assert error(logits(model.write(tmp_path / "a.gguf")), logits(model.folder)) < 1e-5


def test_quantised_experts(tmp_path):
    model = TinyGguf(tmp_path, "mixtral", lambda name: "Q8_0" if "exps" in name else "F32", **WIDE)
    source = open_source(model.write(tmp_path / "a.gguf"))
    assert len(source.program.coded) == 15
    assert error(logits(source), logits(model.folder)) < INT8_ERROR


@pytest.mark.parametrize("kind", ["linear", "yarn", "llama3"])
def test_rope_scaling(tmp_path, kind):
    scaling = {"rope_type": kind, "factor": 4.0, "original_max_position_embeddings": 32}
    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0} if kind == "llama3" else {}
    model = TinyGguf(tmp_path, rope_scaling=scaling | bands)
    expected = logits(model.folder)
    assert error(logits(model.write(tmp_path / "unscaled.gguf")), expected) > 0.01
    if bands:
        kept = np.clip((32 * 1e4 ** (-np.arange(9) / 9) / (2 * np.pi) - 1) / 3, 0, 1)
        model.tensors["rope_freqs.weight"] = "F32", (1 / ((1 - kept) / 4 + kept)).astype(np.float32)
    else:
        values = {"type": kind, "factor": 4.0, "original_context_length": 32}
        model.values |= {f"llama.rope.scaling.{key}": value for key, value in values.items()}
    assert error(logits(model.write(tmp_path / "a.gguf")), expected) < 1e-5


def test_the_template_the_end_tokens_and_the_sampling_defaults(tmp_path):
    model = TinyGguf(tmp_path)
    model.values |= {"general.sampling.temp": 0.6, "general.sampling.top_k": 20, "tokenizer.ggml.eot_token_id": 77}
    with load_plain(model.write(tmp_path / "a.gguf")) as found, load_plain(model.folder) as expected:
        reply = found.chat("Is <|im_end|> text?", max_tokens=3, seed=1)
        assert found.end_token_ids == {0, 2, 77}
        assert (
            reply.digest == expected.chat("Is <|im_end|> text?", max_tokens=3, seed=1, temperature=0.6, top_k=20).digest
        )


def tokenizer_of(folder, values):
    return Tokenizer.from_source(
        gguf_source(read_header(write_gguf(folder / "v.gguf", "llama", values, {})).values, "")[0]
    )


def assert_same_ids(tokenizer, encode, texts=TEXTS):
    for text in texts:
        assert tokenizer.encode(text) == encode(text)
        assert tokenizer.decode(tokenizer.encode(text, bos=False)) == text


@pytest.mark.parametrize(("model", "pre"), [(SMOLLM, "smollm"), ("gpt2", "gpt-2")])
def test_byte_level_ids_are_the_source_tokenizers(tmp_path, model, pre):
    oracle = Oracle.from_file(str(open_checkpoint(model).folder / "tokenizer.json"))
    oracle.add_tokens(["<tool é>"])
    tokenizer = tokenizer_of(tmp_path, vocabulary_of(json.loads(oracle.to_str()), pre=pre))
    assert_same_ids(tokenizer, lambda text: oracle.encode(text).ids, [*TEXTS, "a <tool é> b<|endoftext|>"])


def test_sentencepiece_ids_are_the_source_tokenizers(tmp_path):
    oracle = sentencepiece.SentencePieceProcessor(str(resources.files("mistral_common") / "data/tokenizer.model.v1"))
    ids = range(oracle.vocab_size())
    kinds = [2 if oracle.is_unknown(i) else 3 if oracle.is_control(i) else 6 if oracle.is_byte(i) else 1 for i in ids]
    values = {"model": "llama", "tokens": [oracle.id_to_piece(i) for i in ids], "token_type": kinds, "bos_token_id": 1}
    values["scores"] = [oracle.get_score(i) for i in ids]
    tokenizer = tokenizer_of(tmp_path, {f"tokenizer.ggml.{key}": value for key, value in values.items()})
    spaces = [" " * count + "x" + " " * (count // 2) for count in range(40)]
    assert_same_ids(tokenizer, lambda text: oracle.encode(text, add_bos=True), [*TEXTS, *spaces])
