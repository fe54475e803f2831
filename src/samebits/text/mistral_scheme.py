"""Mistral's tekken and SentencePiece files, read by mistral-common, which also writes their chats."""

import datetime
import re
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from blake3 import blake3

from samebits.errors import CheckpointError, InputError, needs_extra, one_line
from samebits.text.scheme import Encoded
from samebits.text.spelling import Detokenizer, Spelling


class MistralScheme:
    def __init__(self, file: Path, can_chat: bool) -> None:
        try:
            import sentencepiece
            from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
        except ImportError:
            raise CheckpointError(needs_extra(str(file), "mistral")) from None
        try:
            self._whole = MistralTokenizer.from_file(file)
        except Exception as error:  # the libraries raise nothing narrower
            raise CheckpointError(f"cannot read {file} ({one_line(error):.300}); a tokenizer.json would do") from error
        self._raw: Any = self._whole.instruct_tokenizer.tokenizer
        self._pieces: Any = None  # the SentencePiece model, if that is the kind
        if file.suffix != ".json":
            self._pieces = sentencepiece.SentencePieceProcessor(model_file=str(file))
        self._controls = {self._raw.id_to_piece(token): token for token in self._raw.special_ids}
        self.control_ids = frozenset(self._controls.values())
        self._control_pattern = re.compile(f"({'|'.join(map(re.escape, sorted(self._controls, key=len)[::-1]))})")
        self.size, self.can_chat, self.start_ids = int(self._raw.n_words), can_chat, [self._raw.bos_id]
        self.bos_id: int | None = self._raw.bos_id
        self.eos_id: int | None = self._raw.eos_id
        self.spelling = Spelling(self._spell, self._spell(self._raw.encode("a", False, False)[0]).startswith(b" "))
        self.fingerprint = blake3(f"{self._raw.version.value} {can_chat} ".encode() + file.read_bytes()).hexdigest()

    def encode(self, text: str, continues: bool = False) -> Encoded:
        ids: list[int] = []
        for index, part in enumerate(self._control_pattern.split(text)):
            if index % 2:
                ids.append(self._controls[part])
            elif self._pieces and (index or continues):
                # A newline takes the dummy space, and merges with nothing in these vocabularies.
                newline, both = self._pieces.encode("\n"), self._pieces.encode("\n" + part)
                ids += both[len(newline) :] if both[: len(newline)] == newline else self._pieces.encode(part)
            else:
                ids += self._raw.encode(part, False, False)
        detokenizer = Detokenizer(self.spelling, self.start_ids if continues else ())
        return ids, list(pairwise(accumulate((len(detokenizer.push(token)) for token in ids), initial=0)))

    def encode_chat(self, inputs: dict[str, Any], moment: datetime.datetime) -> list[int]:
        from mistral_common.protocol.instruct.request import ChatCompletionRequest

        if others := inputs.keys() - {"messages", "tools"}:
            raise InputError(f"Mistral's tokenizers have no template to take {min(others)} from template_kwargs")
        try:
            request = ChatCompletionRequest.from_openai(inputs["messages"], inputs["tools"])
            return list(self._whole.encode_chat_completion(request).tokens)
        except Exception as error:  # its own classes, pydantic's, and assertions
            raise InputError(f"mistral-common refuses this conversation: {one_line(error):.300}") from None

    def vocabulary(self) -> dict[int, str]:
        return dict(enumerate(self._raw.vocab()))

    def _spell(self, token: int) -> bytes:
        if token >= self.size:
            return b""
        piece = self._raw.id_to_piece(token)
        if self._pieces is None:
            return piece.encode() if self._raw.is_special(token) else self._raw.id_to_byte_piece(token)
        return bytes.fromhex(piece[3:5]) if self._pieces.is_byte(token) else piece.replace("▁", " ").encode()
