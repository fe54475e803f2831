import subprocess
import sys

import pytest
import tokenizers

from samebits.errors import CheckpointError, InputError
from samebits.text import Tokenizer

TEXTS = ["", "Hello world", " Hello  the\n\tworld ", "é 😀 日本語 2024", "a</s>b<|im_end|> c", "a<think> b<|end|>  c"]
CONFIG = "tokenizer_config.json"


def assert_matches_transformers(case):
    ours, oracle = case.ours, case.oracle
    assert (ours.size, ours.bos_id, ours.eos_id) == (len(oracle), oracle.bos_token_id, oracle.eos_token_id)
    for text in TEXTS:
        for bos, add_special_tokens in (("auto", True), (False, False)):
            ids = oracle(text, add_special_tokens=add_special_tokens).input_ids
            assert ours.encode(text, bos) == ids
            assert ours.decode(ids) == oracle.decode(ids)


def test_ids_and_text_match_transformers(case):
    assert_matches_transformers(case)


def test_gpt2_matches_transformers_and_takes_bos_on_request(gpt2):
    assert_matches_transformers(gpt2)
    assert gpt2.ours.encode("Hello", bos=True) == [50256, 15496]


def test_smollm_keeps_the_digit_split_of_its_tokenizer_json(smollm):
    # transformers 5's GPT2Tokenizer drops this step, with which the model was trained.
    trained_with = tokenizers.Tokenizer.from_file(str(smollm.folder / "tokenizer.json"))
    assert smollm.ours.encode("x =    12") == trained_with.encode("x =    12").ids


def test_tokens_declared_only_in_the_config_match_transformers(edit):
    added = {"295": {"content": "Hello", "special": False, "normalized": False}}
    assert_matches_transformers(edit(CONFIG, added_tokens_decoder=added, eos_token="<|im_end|>"))


def test_special_tokens_map_names_the_end_token(folder):
    (folder / "special_tokens_map.json").write_text('{"eos_token": {"content": "<|end|>"}}')
    tokenizer = Tokenizer.from_folder(folder)
    assert tokenizer.decode([tokenizer.eos_id]) == "<|end|>"


@pytest.mark.parametrize("bos", ["auto", True])
def test_never_two_bos(sentencepiece, bos):
    assert sentencepiece.ours.encode("<s>Hello", bos).count(1) == 1


def test_saved_truncation_padding_dropout_and_eos_are_ignored(folder):
    expected = Tokenizer.from_folder(folder).encode("Hello the world")
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.enable_truncation(3)
    backend.enable_padding(length=40, direction="left")
    backend.model.dropout = 0.99
    wrap = tokenizers.processors.TemplateProcessing(single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    backend.post_processor = tokenizers.processors.Sequence([tokenizers.processors.ByteLevel(), wrap])  # as Llama 3
    backend.save(str(folder / "tokenizer.json"))
    assert Tokenizer.from_folder(folder).encode("Hello the world") == expected


def test_ids_that_the_tokenizer_lacks_give_no_text(case):
    ids = [case.ours.size, -1, *case.ours.encode("Hello", bos=False), 2**40]
    assert case.ours.decode(ids) == "".join(case.ours.pieces(ids)[0]) == "Hello"


@pytest.mark.parametrize(
    ("text", "bos", "cause"), [("a\ud800", "auto", "D800"), (b"a", "auto", "bytes"), ("a", "yes", "bos must be")]
)
def test_bad_input_is_named(text, bos, cause):
    with pytest.raises(InputError, match=cause):
        Tokenizer.of_bytes().encode(text, bos)


def test_bos_on_request_needs_a_bos_token(edit):
    edit(CONFIG, bos_token=None)
    with pytest.raises(InputError, match="no BOS"):
        edit("tokenizer.json", post_processor=None).ours.encode("a", bos=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tokenizer.json", None),
        ("tokenizer.json", b'{"model": '),
        ("tokenizer.json", b"\xff\xfe"),
        (CONFIG, b"{"),
        (CONFIG, b"[]"),
        (CONFIG, b'{"eos_token": 2}'),
        (CONFIG, b'{"chat_template": [{"name": "default"}]}'),
        ("special_tokens_map.json", b"no"),
    ],
)
def test_a_missing_or_broken_file_is_named(folder, name, content):
    (folder / name).unlink() if content is None else (folder / name).write_bytes(content)
    with pytest.raises(CheckpointError, match=name):
        Tokenizer.from_folder(folder)


def test_an_unknown_decoder_is_refused(edit):
    with pytest.raises(CheckpointError, match="WordPiece"):
        edit("tokenizer.json", decoder={"type": "WordPiece", "prefix": "##", "cleanup": True})


def test_fingerprint_survives_bom_and_crlf(folder, with_template):
    before = with_template("a\n{{ messages[0].content }}\nb").ours
    for path in folder.iterdir():
        path.write_text(path.read_text(encoding="utf-8"), encoding="utf-8-sig", newline="\r\n")
    after = Tokenizer.from_folder(folder)
    assert (after.fingerprint, after.encode_chat("x")) == (before.fingerprint, before.encode_chat("x"))


def test_fingerprint_follows_what_decides_ids(edit, with_template):
    original = edit(CONFIG).ours.fingerprint
    assert edit(CONFIG, model_max_length=5).ours.fingerprint == original
    changed = [
        edit(CONFIG, eos_token="<|end|>"),
        edit(CONFIG, chat_template="a"),
        edit(CONFIG, tokenizer_class="LlamaTokenizer"),
        edit("tokenizer.json", post_processor=None),
        with_template("b"),
    ]
    assert len({original, *(case.ours.fingerprint for case in changed)}) == 6


def test_byte_tokenizer_never_changes():
    tokenizer = Tokenizer.of_bytes()
    text = "".join(map(chr, range(0x900))) + "😀"
    assert tokenizer.encode(text) == list(text.encode())
    assert tokenizer.decode(text.encode()) == text
    assert (tokenizer.size, tokenizer.bos_id, tokenizer.eos_id) == (259, 256, 258)
    assert tokenizer.encode_chat("Hi") == [257, *b"user\nHi", 258, 10, 257, *b"assistant\n"]
    assert tokenizer.fingerprint == "72f27a20cb7bc89903a9ed6d572bc50e1e39197ab4632952665080efd0882c58"


def test_plain_encoding_imports_neither_jinja_nor_transformers():
    script = (
        "import sys; from samebits.text import Tokenizer; Tokenizer.of_bytes().encode('a');"
        "assert not {'jinja2', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
