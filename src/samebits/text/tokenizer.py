"""The one object through which the rest of samebits turns text into ids and back."""

import datetime
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from samebits.errors import InputError
from samebits.text.byte_source import byte_source
from samebits.text.dates import parse_date
from samebits.text.encoder import require_text
from samebits.text.json_scheme import JsonScheme
from samebits.text.messages import template_inputs
from samebits.text.mistral_scheme import MistralScheme
from samebits.text.scheme import TOKENIZER_FILES, Scheme, Span
from samebits.text.scored import ScoredText, offsets_of, split_scored
from samebits.text.source import TokenizerSource, read_source
from samebits.text.spelling import Detokenizer

Bos = bool | Literal["auto"]


class Tokenizer:
    """A byte-level or SentencePiece-style tokenizer with its chat templates. Safe to share between threads."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self.spelling, self.fingerprint = scheme, scheme.spelling, scheme.fingerprint
        self.size, self.bos_id, self.eos_id, self.can_chat = scheme.size, scheme.bos_id, scheme.eos_id, scheme.can_chat

    @classmethod
    def from_folder(cls, folder: Path, is_mistral: bool = False) -> "Tokenizer":
        """Other families have a plain tokenizer.model too, and do not chat as Mistral does."""
        file = next((name for name in TOKENIZER_FILES if Path(folder, name).exists()), TOKENIZER_FILES[0])
        if file == TOKENIZER_FILES[0]:
            return cls.from_source(read_source(Path(folder)))
        return cls(MistralScheme(Path(folder, file), can_chat=is_mistral or file != TOKENIZER_FILES[-1]))

    @classmethod
    def from_source(cls, source: TokenizerSource) -> "Tokenizer":
        return cls(JsonScheme(source))

    @classmethod
    def of_bytes(cls) -> "Tokenizer":
        """Ids 0 to 255 are bytes; then <|endoftext|> (BOS, on request), <|im_start|> and <|im_end|> (EOS)."""
        return cls.from_source(byte_source())

    def encode(self, text: str, bos: Bos = "auto") -> list[int]:
        """Control tokens in `text` count as such. "auto" adds BOS if tokenizer.json does; EOS is never added."""
        require_text(text)
        ids, _ = self._scheme.encode(text)
        return self._missing_start(ids, bos) + ids

    @property
    def control_ids(self) -> frozenset[int]:
        return self._scheme.control_ids

    def encode_plain(self, text: str, reserved: Collection[int] = ()) -> list[int]:
        """Ids of a text that continues another. Control tokens and `reserved` ones are spelled out as text."""
        require_text(text)
        ids: list[int] = []
        for token in self._scheme.encode(text, continues=True)[0]:
            if token in self.control_ids or token in reserved:
                for character in self.spelling[token].decode():
                    ids += self._scheme.encode(character, continues=True)[0]
            else:
                ids.append(token)
        return ids

    def token_for(self, text: str) -> int | None:
        """The one token that stands for `text`, if there is one."""
        ids, _ = self._scheme.encode(text, continues=True)
        return ids[0] if len(ids) == 1 else None

    def decode(self, ids: Iterable[int]) -> str:
        """Control tokens are kept, ids that the tokenizer lacks give no text, and invalid UTF-8 gives U+FFFD."""
        return self.spelling.decode(ids)

    def vocabulary(self) -> dict[int, str]:
        return self._scheme.vocabulary()

    def encode_chat(
        self,
        messages: str | Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        date: datetime.date | str | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """The prompt for the assistant's next turn. Only the template writes control tokens, BOS included."""
        inputs, moment = template_inputs(messages, tools, template_kwargs), parse_date(date)
        if not self.can_chat:
            raise InputError("this model has no chat template; use generate to continue plain text")
        return self._scheme.encode_chat(inputs, moment)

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
        scored = split_scored(self._scheme, text, context)
        start = self._missing_start(scored.context_ids + scored.token_ids, bos)
        return replace(scored, context_ids=start + scored.context_ids)

    def pieces(self, ids: Sequence[int], context_ids: Sequence[int] = ()) -> tuple[list[str], list[Span]]:
        """Each id's text and its character span. With no context, the pieces join to `decode(ids)`."""
        detokenizer = Detokenizer(self.spelling, context_ids)
        pieces = [detokenizer.push(token_id) for token_id in ids]
        if pieces:
            pieces[-1] += detokenizer.flush()
        return pieces, offsets_of(pieces)

    def _missing_start(self, ids: list[int], bos: Bos) -> list[int]:
        if bos is False:
            return []
        if bos is not True and bos != "auto":
            raise InputError(f"bos must be True, False or 'auto', not {bos!r}")
        start = self._scheme.start_ids
        if bos is True and not start:
            if self.bos_id is None:
                raise InputError("bos=True, but this tokenizer has no BOS token")
            start = [self.bos_id]
        return [] if ids[: len(start)] == start else start
