"""A tokenizer.json, with its Jinja chat templates."""

import datetime
from functools import cached_property
from typing import Any

from samebits.text.chat import ChatEncoder
from samebits.text.encoder import Encoder
from samebits.text.json_spelling import JsonSpeller
from samebits.text.scheme import Encoded
from samebits.text.source import TokenizerSource
from samebits.text.spelling import Spelling


class JsonScheme:
    def __init__(self, source: TokenizerSource) -> None:
        self._encoder = encoder = Encoder(source)
        self._chat_templates, self.can_chat = source.chat_templates, bool(source.chat_templates)
        speller = JsonSpeller(encoder)
        self.spelling = Spelling(speller, speller.has_dummy_space)
        self.fingerprint, self.start_ids = source.fingerprint(), encoder.start_ids
        self.control_ids = frozenset(encoder.control_tokens)
        vocabulary_size = encoder.backend.get_vocab_size(with_added_tokens=False)
        self.size: int = max(vocabulary_size, max(encoder.added_tokens, default=-1) + 1)
        named_ids = {name: encoder.backend.token_to_id(text) for name, text in encoder.named_tokens.items()}
        self.bos_id: int | None = named_ids.get("bos_token", next(iter(encoder.start_ids), None))
        self.eos_id: int | None = named_ids.get("eos_token")

    def encode(self, text: str, continues: bool = False) -> Encoded:
        if continues:
            return self._encoder.encode_continuation(text)
        encoding = self._encoder.encode(text)
        return encoding.ids, encoding.offsets

    def encode_chat(self, inputs: dict[str, Any], moment: datetime.datetime) -> list[int]:
        return self._chat_encoder.encode(inputs, moment)

    def vocabulary(self) -> dict[int, str]:
        return {token: text for text, token in self._encoder.backend.get_vocab().items()}

    @cached_property
    def _chat_encoder(self) -> ChatEncoder:
        return ChatEncoder(self._encoder, self._chat_templates)
