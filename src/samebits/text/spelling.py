"""The bytes that each token stands for. Whole and streamed text both come from here, so they cannot disagree."""

import codecs
from collections.abc import Callable, Iterable, Sequence

_LONGEST_INCOMPLETE_CHARACTER = 3


class Spelling(dict[int, bytes]):
    """Maps any id to its bytes, on first use. An id that the tokenizer lacks has none."""

    def __init__(self, spell: Callable[[int], bytes], has_dummy_space: bool) -> None:
        self._spell, self.has_dummy_space = spell, has_dummy_space

    def __missing__(self, token_id: int) -> bytes:
        if not 0 <= token_id < 2**32:
            return b""
        self[token_id] = spelled = self._spell(token_id)
        return spelled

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
