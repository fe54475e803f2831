"""What a Tokenizer needs from a kind of tokenizer file."""

import datetime
from typing import Any, Protocol

from samebits.text.spelling import Spelling

Span = tuple[int, int]
Encoded = tuple[list[int], list[Span]]  # ids, and the characters of each
# Of these, the first that a folder has is used.
TOKENIZER_FILES = (
    *("tokenizer.json", "tekken.json"),
    *(f"tokenizer.model.{version}" for version in ("v7m1", "v7", "v3", "v2", "v1")),
    "tokenizer.model",
)


class Scheme(Protocol):
    spelling: Spelling
    fingerprint: str
    size: int
    bos_id: int | None
    eos_id: int | None
    start_ids: list[int]  # what goes before a text by default
    control_ids: frozenset[int]
    can_chat: bool

    def encode(self, text: str, continues: bool = False) -> Encoded:
        """Control tokens count as such. A text that `continues` another gets no dummy space."""

    def encode_chat(self, inputs: dict[str, Any], moment: datetime.datetime) -> list[int]: ...

    def vocabulary(self) -> dict[int, str]: ...
