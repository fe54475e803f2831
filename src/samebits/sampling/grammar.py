"""Which tokens a grammar allows next, by llguidance."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from samebits.errors import InputError, SamebitsError, needs_extra
from samebits.state.prefixes import common_length
from samebits.text import Tokenizer
from samebits.text.grammar_depth import require_shallow

_REMEMBERED_GRAMMARS = 32
_LONGEST_MESSAGE = 300
_FORCED_BYTES = 4096  # of forced text, that are tokenised at once
_QUOTED_GRAMMAR = re.compile(r"\n *\d+ \| |<non-verbose/>")


@functools.cache
def library_version() -> str:
    """For a result's record, since which tokens a grammar allows is llguidance's decision."""
    from importlib.metadata import version

    return version("llguidance")


class _Vocabulary:
    """A tokenizer as llguidance wants one. Rows that spell nothing count as control tokens, so no text allows them."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, size: int, end_ids: list[int]) -> None:
        spelled = [tokenizer.spelling[token] for token in range(size)]
        controls = {*tokenizer.control_ids, *end_ids}
        self.tokens = [text or b"<[%d]>" % token for token, text in enumerate(spelled)]
        self.special_token_ids = [token for token, text in enumerate(spelled) if token in controls or not text]
        self.eos_token_id, self._tokenizer, self._end_ids = end_ids[0], tokenizer, end_ids

    def __call__(self, text: bytes) -> list[int]:
        """llguidance makes the model write forced text with these tokens, which are the ones that it was trained on.

        It asks about all of the remaining text before every token, and takes the first.
        """
        text = text[:_FORCED_BYTES].decode(errors="ignore").encode()
        ids = self._tokenizer.encode_plain(text.decode(), self._end_ids)
        if b"".join(self.tokens[token] for token in ids) == text:
            return ids
        return [self._bytes[byte] for byte in text if byte in self._bytes]  # a normaliser has changed the text

    @functools.cached_property
    def _bytes(self) -> dict[int, int]:
        return {text[0]: token for token, text in enumerate(self.tokens) if len(text) == 1}


class Grammars:
    """Compiles grammars for one model. Safe to share between threads."""

    def __init__(self, tokenizer: Tokenizer, size: int, end_ids: Collection[int]) -> None:
        try:
            import llguidance
        except ImportError:
            raise SamebitsError(needs_extra("a schema or grammar", "grammar")) from None
        ends = sorted(token for token in end_ids if 0 <= token < size)
        if not ends:
            raise InputError("json_schema and grammar need a model that has an end token")
        wrapped = llguidance.TokenizerWrapper(_Vocabulary(tokenizer, size, ends))
        tokens = llguidance.LLTokenizer(wrapped, eos_token=ends)
        limits = llguidance.LLParserLimits(verbose_errors=False)

        def compile_grammar(grammar: str) -> Any:
            require_shallow(grammar)
            return llguidance.LLMatcher(tokens, grammar, log_level=0, limits=limits)

        self._size = size
        self._compiled = functools.lru_cache(_REMEMBERED_GRAMMARS)(compile_grammar)

    def start(self, grammar: str) -> "Constraint":
        # A matcher's limits count work that it has not yet cached, so every reply starts from an unused one.
        return Constraint(self._compiled(grammar).deep_copy(), self._size)


class Constraint:
    """Follows one reply. Drafters get a matcher of their own, so nothing that they try can reach a pick."""

    def __init__(self, matcher: Any, vocabulary: int) -> None:
        self._matcher, self._vocabulary = matcher, vocabulary
        self._scout: Any = None
        self._ahead: list[int] = []  # what the scout has consumed beyond the reply
        self._forced: list[int] = []  # kept, since finding them tokenises their text
        self._require_sound()

    def push(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._forced = self._forced[1:] if self._forced[:1] == [token] else []
        if self._scout:
            if self._scout_to([token]):
                self._ahead = []
            else:
                self._scout = None

    def allowed(self) -> np.ndarray:
        """For each token, whether it may come next."""
        mask = _mask(self._matcher)
        self._require_sound()
        return mask

    def allowed_after(self, ahead: Sequence[int]) -> np.ndarray | None:
        """For drafters. None if the grammar does not allow `ahead` itself."""
        if common_length(ahead, self._forced) == len(ahead) < len(self._forced):
            return np.arange(self._vocabulary) == self._forced[len(ahead)]
        return _mask(self._scout) if self._scout_to(ahead) else None

    def forced(self) -> list[int]:
        """For drafters: the next tokens, as far as the grammar leaves no choice."""
        if not self._forced and self._scout_to(()):
            self._forced = self._scout.compute_ff_tokens()
        return self._forced

    def _scout_to(self, ahead: Sequence[int]) -> bool:
        if not self._scout or self._scout.is_error():
            self._scout, self._ahead = self._matcher.deep_copy(), []
        shared = common_length(self._ahead, ahead)
        self._scout.rollback(len(self._ahead) - shared)
        self._ahead = list(ahead[: shared + self._scout.try_consume_tokens(list(ahead[shared:]))])
        return len(self._ahead) == len(ahead) and not self._scout.is_error()

    def _require_sound(self) -> None:
        if self._matcher.is_error():
            cause = _QUOTED_GRAMMAR.split(self._matcher.get_error())[0]
            reason = " ".join(cause.split())[:_LONGEST_MESSAGE]
            raise InputError(f"the schema or grammar cannot be used: {reason}")


def _mask(matcher: Any) -> np.ndarray:
    return np.frombuffer(matcher.compute_logit_bias(), np.uint8) != 0
