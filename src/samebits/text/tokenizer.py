"""The one object through which the rest of samebits turns text into ids and back."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from samebits.errors import InputError
from samebits.text.byte_source import byte_source
from samebits.text.chat import ChatEncoder
from samebits.text.dates import parse_date
from samebits.text.encoder import Encoder, require_text
from samebits.text.messages import template_inputs
from samebits.text.scored import ScoredText, Span, offsets_of, split_scored
from samebits.text.source import TokenizerSource, read_source
from samebits.text.spelling import Detokenizer, Spelling

Bos = bool | Literal["auto"]


class Tokenizer:
    """A byte-level or SentencePiece-style tokenizer with its chat templates. Safe to share between threads."""

    def __init__(self, source: TokenizerSource) -> None:
        self._encoder = encoder = Encoder(source)
        self._chat_templates = source.chat_templates
        self.can_chat = bool(source.chat_templates)
        self.spelling = Spelling(encoder)
        self.fingerprint: str = source.fingerprint()
        vocabulary_size = encoder.backend.get_vocab_size(with_added_tokens=False)
        self.size: int = max(vocabulary_size, max(encoder.added_tokens, default=-1) + 1)
        named_ids = {name: encoder.backend.token_to_id(text) for name, text in encoder.named_tokens.items()}
        self.bos_id: int | None = named_ids.get("bos_token", next(iter(encoder.start_ids), None))
        self.eos_id: int | None = named_ids.get("eos_token")

    @classmethod
    def from_folder(cls, folder: Path) -> "Tokenizer":
        return cls(read_source(Path(folder)))

    @classmethod
    def of_bytes(cls) -> "Tokenizer":
        """Ids 0 to 255 are bytes; then <|endoftext|> (BOS, on request), <|im_start|> and <|im_end|> (EOS)."""
        return cls(byte_source())

    def encode(self, text: str, bos: Bos = "auto") -> list[int]:
        """Control tokens in `text` count as such. "auto" adds BOS if tokenizer.json does; EOS is never added."""
        require_text(text)
        ids = self._encoder.encode(text).ids
        return self._missing_start(ids, bos) + ids

    def decode(self, ids: Iterable[int]) -> str:
        """Control tokens are kept, ids that the tokenizer lacks give no text, and invalid UTF-8 gives U+FFFD."""
        return self.spelling.decode(ids)

    def vocabulary(self) -> dict[int, str]:
        return {token: text for text, token in self._encoder.backend.get_vocab().items()}

    def encode_chat(
        self,
        messages: str | Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        date: datetime.date | str | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """The prompt for the assistant's next turn. Only the template writes control tokens, BOS included."""
        return self._chat_encoder.encode(template_inputs(messages, tools, template_kwargs), parse_date(date))

    def split_scored(self, text: str, context: str | None = None, bos: Bos = "auto") -> ScoredText:
        """Splits `context + text` into ids that only condition and ids that are scored.

        The context always keeps the tokens that it has alone. If `context + text` begins with those tokens, the
        rest of its tokens are scored. Otherwise a token straddles the boundary ("Hel" + "lo"), and `text` is
        encoded by itself, with no dummy space. Either way the scored tokens spell `text` and none of the context.
        A forced boundary is one that the model rarely saw, so put a space at the start of `text`, not at the end
        of `context`.
        """
        context = "" if context is None else context
        require_text(text)
        require_text(context, "context")
        scored = split_scored(self._encoder, text, context)
        start = self._missing_start(scored.context_ids + scored.token_ids, bos)
        return replace(scored, context_ids=start + scored.context_ids)

    def pieces(self, ids: Sequence[int], context_ids: Sequence[int] = ()) -> tuple[list[str], list[Span]]:
        """Each id's text and its character span. With no context, the pieces join to `decode(ids)`."""
        detokenizer = Detokenizer(self.spelling, context_ids)
        pieces = [detokenizer.push(token_id) for token_id in ids]
        if pieces:
            pieces[-1] += detokenizer.flush()
        return pieces, offsets_of(pieces)

    @cached_property
    def _chat_encoder(self) -> ChatEncoder:
        return ChatEncoder(self._encoder, self._chat_templates)

    def _missing_start(self, ids: list[int], bos: Bos) -> list[int]:
        if bos is False:
            return []
        if bos is not True and bos != "auto":
            raise InputError(f"bos must be True, False or 'auto', not {bos!r}")
        start = self._encoder.start_ids
        if bos is True and not start:
            if self.bos_id is None:
                raise InputError("bos=True, but this tokenizer has no BOS token")
            start = [self.bos_id]
        return [] if ids[: len(start)] == start else start
