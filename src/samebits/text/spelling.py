"""The bytes that each token stands for. Whole and streamed text both come from here, so they cannot disagree."""

import codecs
import re
from collections.abc import Iterable, Sequence

from samebits.errors import CheckpointError
from samebits.text.encoder import Encoder
from samebits.text.pipeline import Pipeline

# GPT-2's alphabet: a printable byte stands for itself, and the others take the code points from 256 up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_OF_SYMBOL = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + i): byte for i, byte in enumerate(_UNPRINTABLE)}

_FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_LONGEST_INCOMPLETE_CHARACTER = 3


class Spelling(dict[int, bytes]):
    """Maps any id to its bytes, on first use. An id that the tokenizer lacks has none."""

    def __init__(self, encoder: Encoder) -> None:
        self._model = encoder.backend.model
        self._added = {token_id: token.content for token_id, token in encoder.added_tokens.items()}
        self._control_tokens = encoder.control_tokens
        self._replacements: list[tuple[str, str]] = []
        self._byte_level = self._byte_fallback = self.has_dummy_space = False
        steps = Pipeline(encoder.backend).steps("decoder")
        if not steps:
            raise CheckpointError("tokenizer.json has no decoder; byte-level and SentencePiece ones are supported")
        fused = False
        for step in steps:
            match step:
                case {"type": "ByteLevel"}:
                    self._byte_level = True
                case {"type": "ByteFallback"}:
                    self._byte_fallback = True
                case {"type": "Fuse"}:
                    fused = True
                case {"type": "Replace", "pattern": {"String": old}, "content": new}:
                    self._replacements.append((old, new))
                case {"type": "Metaspace", "replacement": old, "prepend_scheme": scheme}:
                    self._replacements.append((old, " "))
                    self.has_dummy_space = scheme != "never"
                case {"type": "Strip", "content": " ", "start": 1, "stop": 0} if fused:
                    self.has_dummy_space = True
                case _:
                    raise CheckpointError(f"tokenizer.json uses a decoder that is not implemented: {step}")

    def __missing__(self, token_id: int) -> bytes:
        if not 0 <= token_id < 2**32:
            return b""
        self[token_id] = spelled = self._spell(token_id)
        return spelled

    def _spell(self, token_id: int) -> bytes:
        in_model = self._model.id_to_token(token_id)
        token = self._added.get(token_id, in_model) or ""
        for old, new in self._replacements:
            token = token.replace(old, new)
        if self._byte_fallback and (fallback := _FALLBACK_BYTE.fullmatch(token)):
            return bytes.fromhex(fallback[1])
        is_plain_text = in_model is None or token_id in self._control_tokens
        if self._byte_level and not is_plain_text and all(symbol in BYTE_OF_SYMBOL for symbol in token):
            return bytes(BYTE_OF_SYMBOL[symbol] for symbol in token)
        return token.encode()

    def decode(self, ids: Iterable[int]) -> str:
        spelled = b"".join(map(self.__getitem__, ids))
        return (spelled.removeprefix(b" ") if self.has_dummy_space else spelled).decode(errors="replace")


class Detokenizer:
    """Turns the ids after `context_ids` into text, one at a time. It holds back only an incomplete character."""

    def __init__(self, spelling: Spelling, context_ids: Sequence[int]) -> None:
        self._spelling = spelling
        self._drops_space = spelling.has_dummy_space and len(context_ids) == 0
        self._incomplete = _incomplete_tail(spelling, context_ids)
        self._started = False

    def push(self, token_id: int) -> str:
        spelled = self._spelling[token_id]
        if not self._started:
            if not spelled:
                return ""
            self._started = True
            if self._drops_space:
                spelled = spelled.removeprefix(b" ")
        text, self._incomplete = _split_complete(self._incomplete + spelled)
        return text

    def flush(self) -> str:
        incomplete, self._incomplete = self._incomplete, b""
        return incomplete.decode(errors="replace") if self._started else ""


def _split_complete(spelled: bytes) -> tuple[str, bytes]:
    text, used = codecs.utf_8_decode(spelled, "replace", False)
    return text, spelled[used:]


def _incomplete_tail(spelling: Spelling, ids: Sequence[int]) -> bytes:
    tail = b""
    for token_id in reversed(ids):
        tail = spelling[token_id] + tail
        if len(tail) >= _LONGEST_INCOMPLETE_CHARACTER:
            break
    return _split_complete(tail)[1]
