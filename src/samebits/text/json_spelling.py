"""The bytes of each token of a tokenizer.json."""

import re

from samebits.errors import CheckpointError
from samebits.text.encoder import Encoder
from samebits.text.pipeline import Pipeline

# GPT-2's alphabet: a printable byte stands for itself, and the others take the code points from 256 up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_OF_SYMBOL = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + i): byte for i, byte in enumerate(_UNPRINTABLE)}

_FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")


class JsonSpeller:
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

    def __call__(self, token_id: int) -> bytes:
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
