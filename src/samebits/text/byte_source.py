"""The tokenizer of the built-in tiny model. Golden digests depend on it, so it must never change."""

import json

from samebits.text.json_spelling import BYTE_OF_SYMBOL
from samebits.text.source import TokenizerSource

_CONTROL_TOKENS = {256: "<|endoftext|>", 257: "<|im_start|>", 258: "<|im_end|>"}
_CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def byte_source() -> TokenizerSource:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    definition = {
        "version": "1.0",
        "added_tokens": [{"id": token_id, "content": text, **flags} for token_id, text in _CONTROL_TOKENS.items()],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": BYTE_OF_SYMBOL, "merges": []},
    }
    return TokenizerSource(
        definition=json.dumps(definition),
        named_tokens={"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"},
        chat_templates={"default": _CHAT_TEMPLATE},
    )
