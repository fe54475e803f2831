"""Rebuilds the tokenizer.json that a GGUF file's vocabulary was taken from."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from samebits.errors import CheckpointError
from samebits.models.config import Config
from samebits.text.source import TokenizerSource

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED = 1, 2, 3, 4, 5
_ADDED = (_UNKNOWN, _CONTROL, _USER_DEFINED)
_PREFIX = "tokenizer.ggml."
# A file names one end token, where its source listed several.
_TURN_ENDS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<end_of_turn>", "<eos>")


class _Splitting(NamedTuple):
    """How a byte-level tokenizer cuts text into words. The file has only a name for it."""

    pattern: str | None = None  # or GPT-2's
    lone_digits: bool = False
    composes: bool = False  # to Unicode's NFC
    whole_words: bool = False  # a word that is a token needs no merges
    adds_bos: bool = False


_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|" + _SPACES
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|" + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + _SPACES
_SPLITTINGS = {
    name: splitting
    for names, splitting in {
        "gpt-2": _Splitting(),
        "olmo mpt": _Splitting(composes=True),
        "smollm starcoder refact": _Splitting(lone_digits=True),
        "llama-bpe llama3 llama-v3": _Splitting(_WORDS.replace("DIGITS", "{1,3}"), whole_words=True, adds_bos=True),
        "smaug-bpe dbrx": _Splitting(_WORDS.replace("DIGITS", "{1,3}")),
        "qwen2 deepseek-r1-qwen": _Splitting(_WORDS.replace("DIGITS", ""), composes=True),
        "tekken pixtral": _Splitting(_CASED_WORDS, whole_words=True, adds_bos=True),
    }.items()
    for name in names.split()
}


def gguf_source(values: Mapping[str, Any], file: str) -> tuple[TokenizerSource, list[int]]:
    """With the ids that end a reply."""
    own = Config({key.removeprefix(_PREFIX): value for key, value in values.items()}, _PREFIX, file)
    is_byte_level = own.choice("model", ["gpt2", "llama"]) == "gpt2"
    tokens = _listed(own, "tokens", str)
    kinds = _listed(own, "token_type", int, len(tokens)) if own.has("token_type") else [_NORMAL] * len(tokens)
    ids = {
        name: own.integer(f"{name}_token_id", least=0, most=len(tokens) - 1)
        for name in ("bos", "eos", "eot", "eom", "unknown")
        if own.has(f"{name}_token_id")
    }
    vocabulary, added = _vocabulary(tokens, kinds)
    if is_byte_level:
        splitting = _SPLITTINGS[own.choice("pre", _SPLITTINGS)]
        definition, adds_bos = _byte_level(splitting, _listed(own, "merges", str)), splitting.adds_bos
    else:
        own.refuse_if_set("remove_extra_whitespaces", "precompiled_charsmap")
        scores = _listed(own, "scores", float, len(tokens))
        normal = {token: scores[index] for token, index in vocabulary.items() if kinds[index] == _NORMAL}
        definition, adds_bos = _sentencepiece(normal, own.flag("add_space_prefix", True)), True
        definition["model"]["unk_token"] = tokens[kinds.index(_UNKNOWN)] if _UNKNOWN in kinds else None
    definition["model"] |= {"type": "BPE", "vocab": vocabulary}
    if own.flag("add_bos_token", adds_bos) and "bos" in ids:
        definition["post_processor"] = _adding(tokens[ids["bos"]], ids["bos"])
    templates = {
        key.removeprefix("tokenizer.chat_template").lstrip(".") or "default": value
        for key, value in values.items()
        if f"{key}.".startswith("tokenizer.chat_template.")
    }
    if not all(isinstance(template, str) for template in templates.values()):
        raise CheckpointError(f"{file}: tokenizer.chat_template must be text")
    source = TokenizerSource(
        json.dumps({"version": "1.0", "added_tokens": added, **definition}, ensure_ascii=False),
        named_tokens={f"{name}_token": tokens[ids[name]] for name in ("bos", "eos") if name in ids},
        chat_templates=templates,
    )
    ends = {token["id"] for token in added if token["content"] in _TURN_ENDS}
    return source, sorted(ends | {ids[name] for name in ("eos", "eot", "eom") if name in ids})


def _listed(own: Config, key: str, kind: type, count: int | None = None) -> list[Any]:
    found = own.unchecked(key)
    if not isinstance(found, list) or count not in (None, len(found)) or any(type(x) is not kind for x in found[:1]):
        own.reject(key, f"must be a list of {kind.__name__}" + (", one for each token" if count else ""))
    return found


def _vocabulary(tokens: list[str], kinds: list[int]) -> tuple[dict[str, int], list[dict[str, Any]]]:
    """As in the source, padding at the end is no token, and added tokens at the end are outside the model."""
    size = next((index + 1 for index in reversed(range(len(kinds))) if kinds[index] != _UNUSED), 0)
    inside = next((index + 1 for index in reversed(range(size)) if kinds[index] not in _ADDED), 0)
    ids: dict[str, int] = {}
    for index, token in enumerate(tokens[:size]):
        ids[f"[PAD{index}]" if token in ids or not token else token] = index
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    added = [
        {"id": index, "content": token, **flags, "special": kinds[index] != _USER_DEFINED or token in _TURN_ENDS}
        for token, index in ids.items()
        if kinds[index] in _ADDED or token in _TURN_ENDS
    ]
    return {token: index for token, index in ids.items() if index < inside or kinds[index] == _UNKNOWN}, added


def _byte_level(splitting: _Splitting, merges: list[str]) -> dict[str, Any]:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    steps: list[dict[str, Any]] = [{"type": "Digits", "individual_digits": True}] * splitting.lone_digits
    if splitting.pattern:
        steps.append(
            {"type": "Split", "pattern": {"Regex": splitting.pattern}, "behavior": "Isolated", "invert": False}
        )
    steps.append(byte_level | {"use_regex": not splitting.pattern})
    return {
        "normalizer": {"type": "NFC"} if splitting.composes else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": byte_level,
        "model": {"merges": merges, "ignore_merges": splitting.whole_words},
    }


def _sentencepiece(scores: dict[str, float], has_dummy_space: bool) -> dict[str, Any]:
    """SentencePiece joins the neighbours that make the best-scored piece, so any cut of a piece is a merge."""
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in scores and piece[cut:] in scores
    ]

    def replacing(old: str, new: str) -> dict[str, Any]:
        return {"type": "Replace", "pattern": {"String": old}, "content": new}

    prepend, strip = {"type": "Prepend", "prepend": "▁"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoders = [replacing("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, *[strip] * has_dummy_space]
    return {
        "normalizer": {"type": "Sequence", "normalizers": [*[prepend] * has_dummy_space, replacing(" ", "▁")]},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {"merges": merges, "byte_fallback": True, "fuse_unk": True},
    }


def _adding(token: str, token_id: int) -> dict[str, Any]:
    single = [{"SpecialToken": {"id": token, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {token: {"id": token, "ids": [token_id], "tokens": [token]}},
    }
