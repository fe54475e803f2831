import json
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import snapshot_download
from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers, processors

from samebits.text import Tokenizer

LLAMA_TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'user' %}{{ bos_token + '[INST] ' + m.content.strip() + ' [/INST]' }}"
    "{% else %}{{ ' ' + m.content.strip() + ' ' + eos_token }}{% endif %}{% endfor %}"
)
MERGES = ["▁ t", "h e", "▁t he", "▁ H", "e l", "l o", "▁H el", "▁Hel lo", "▁ w", "o r", "▁w or", "a b", "d e", "▁ ▁"]


def write_sentencepiece(folder: Path, style: str) -> Path:
    """Llama 2's layout in small. "llama" is "prepend" with the class name that makes transformers rebuild it."""
    symbols = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    symbols += [*"▁abcdehlorstwHé<>/[]", *(merge.replace(" ", "") for merge in MERGES)]
    vocab = {symbol: index for index, symbol in enumerate(symbols)}
    merges = [tuple(merge.split()) for merge in MERGES]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    if style == "metaspace":
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    else:
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    )
    backend.add_special_tokens(["<unk>", "<s>", "</s>", AddedToken("<|end|>", rstrip=True, normalized=False)])
    backend.add_tokens([AddedToken("<think>", normalized=False)])
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    backend.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": {"__type": "AddedToken", "content": "</s>", "normalized": False}}
    config |= {"unk_token": "<unk>", "chat_template": LLAMA_TEMPLATE, "legacy": style == "legacy"}
    config["tokenizer_class"] = "LlamaTokenizer" if style in ("llama", "legacy") else "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(config), encoding="utf-8")
    return folder


class Case:
    """One tokenizer, as we load it and as transformers does."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.ours = Tokenizer.from_folder(folder)
        self._oracle = None

    @property
    def oracle(self):
        from transformers import AutoTokenizer

        if self._oracle is None:
            self._oracle = AutoTokenizer.from_pretrained(self.folder)
        return self._oracle

    def oracle_chat(self, messages, **options):
        return self.oracle.apply_chat_template(messages, add_generation_prompt=True, return_dict=False, **options)


def download(name: str) -> Case:
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
    return Case(Path(snapshot_download(name, allow_patterns=files)))


@pytest.fixture(scope="session")
def smollm():
    return download("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def gpt2():
    return download("openai-community/gpt2")


@pytest.fixture(scope="session", params=["prepend", "metaspace", "llama", "legacy"])
def sentencepiece(request, tmp_path_factory):
    return Case(write_sentencepiece(tmp_path_factory.mktemp(request.param), request.param))


@pytest.fixture(scope="session", params=["smollm", "prepend", "metaspace", "llama", "legacy"])
def case(request, tmp_path_factory):
    if request.param == "smollm":
        return request.getfixturevalue("smollm")
    return Case(write_sentencepiece(tmp_path_factory.mktemp(request.param), request.param))


@pytest.fixture
def folder(tmp_path):
    """A SentencePiece tokenizer's files, for a test to edit."""
    return write_sentencepiece(tmp_path, "metaspace")


@pytest.fixture
def edit(folder):
    def edit_file(name, **entries):
        content = json.loads((folder / name).read_text(encoding="utf-8"))
        (folder / name).write_text(json.dumps(content | entries), encoding="utf-8")
        return Case(folder)

    return edit_file


@pytest.fixture
def with_template(folder):
    def load(template):
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
        return Case(folder)

    return load
