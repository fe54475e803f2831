"""Prompts that ask a code model for the text between a prefix and a suffix."""

from samebits.errors import InputError
from samebits.text.tokenizer import Tokenizer

_PREFIX, _SUFFIX = "{prefix}", "{suffix}"
_LAYOUTS = (
    ("<|fim_prefix|>", _PREFIX, "<|fim_suffix|>", _SUFFIX, "<|fim_middle|>"),  # Qwen, CodeGemma
    ("<fim_prefix>", _PREFIX, "<fim_suffix>", _SUFFIX, "<fim_middle>"),  # StarCoder, Granite
    ("<｜fim▁begin｜>", _PREFIX, "<｜fim▁hole｜>", _SUFFIX, "<｜fim▁end｜>"),  # DeepSeek
    ("[SUFFIX]", _SUFFIX, "[PREFIX]", _PREFIX),  # Codestral
)
# A middle can end with one of these, which checkpoints do not all list as end tokens.
_ENDINGS = ("<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|file_separator|>", "<file_sep>")


def infill_prompt(tokenizer: Tokenizer, prefix: str, suffix: str) -> list[int]:
    """Markers inside either text stay text."""
    for layout in _LAYOUTS:
        found = {part: tokenizer.token_for(part) for part in layout if part not in (_PREFIX, _SUFFIX)}
        markers = {part: token for part, token in found.items() if token is not None}
        if markers == found:
            texts = {_PREFIX: " " * (tokenizer.spelling.has_dummy_space and bool(prefix)) + prefix, _SUFFIX: suffix}
            ids = tokenizer.encode("")
            for part in layout:
                ids += [markers[part]] if part in markers else tokenizer.encode_plain(texts[part], markers.values())
            return ids
    raise InputError("suffix needs a model with fill-in-the-middle tokens, such as <|fim_prefix|>, and this has none")


def infill_stops(tokenizer: Tokenizer) -> tuple[str, ...]:
    return tuple(ending for ending in _ENDINGS if tokenizer.token_for(ending) is not None)
