"""Text to ids. No state changes after loading, so any thread may encode at any time."""

from collections.abc import Callable
from functools import cached_property

import tokenizers
from tokenizers import AddedToken, decoders, pre_tokenizers

from samebits.errors import CheckpointError, InputError
from samebits.text.pipeline import Pipeline
from samebits.text.source import TokenizerSource

_PROBE_ID = 2**32 - 1  # in no vocabulary


class Encoder:
    def __init__(self, source: TokenizerSource) -> None:
        self.backend = _load_backend(source)
        self.backend.add_tokens([AddedToken(**arguments) for arguments in source.added_tokens])
        self.named_tokens = self._guess_tokens(source.guessed_tokens) | source.named_tokens
        declared = [*self.named_tokens.values(), *source.extra_control_tokens]
        known = {token.content for token in self.backend.get_added_tokens_decoder().values()}
        self.backend.add_special_tokens([text for text in declared if text not in known])

        self.added_tokens: dict[int, AddedToken] = self.backend.get_added_tokens_decoder()
        self.control_tokens: dict[int, str] = {
            token_id: token.content
            for token_id, token in self.added_tokens.items()
            if token.special or token.content in declared
        }
        self.start_ids = _start_ids(self.backend)
        self.backend.post_processor = None  # it would trim spaces from offsets

    def encode(self, text: str) -> tokenizers.Encoding:
        return _encode(self.backend, text)

    def encode_continuation(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Ids and character spans of `text`, with no dummy space anywhere."""
        return self._continuation.encode(text)

    def encode_literal(self, text: str, after_control_token: bool) -> list[int]:
        """Ids of `text`, with control tokens spelled out as ordinary text."""
        variant = self._literal_after_control if after_control_token else self._literal_at_start
        return variant.encode(text)[0]

    @cached_property
    def _continuation(self) -> "_Variant":
        return _Variant(self.backend, self.added_tokens, Pipeline.drop_every_dummy_space)

    @cached_property
    def _literal_at_start(self) -> "_Variant":
        return _Variant(self.backend, self._ordinary_added_tokens())

    @cached_property
    def _literal_after_control(self) -> "_Variant":
        return _Variant(self.backend, self._ordinary_added_tokens(), Pipeline.drop_dummy_space_at_start)

    def _ordinary_added_tokens(self) -> dict[int, AddedToken]:
        return {token_id: token for token_id, token in self.added_tokens.items() if token_id not in self.control_tokens}

    def _guess_tokens(self, guesses: dict[str, tuple[str, ...]]) -> dict[str, str]:
        special = {token.content for token in self.backend.get_added_tokens_decoder().values() if token.special}
        return {name: text for name, candidates in guesses.items() for text in reversed(candidates) if text in special}


class _Variant:
    """The same vocabulary behind edited steps and a chosen set of added tokens."""

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        added_tokens: dict[int, AddedToken],
        edit: Callable[[Pipeline], None] | None = None,
    ) -> None:
        pipeline = Pipeline(backend)
        if edit:
            edit(pipeline)
        self._backend = pipeline.around(backend.model)
        self._backend.add_tokens(list(added_tokens.values()))
        # The library numbers added tokens afresh.
        self._true_ids = {
            self._backend.token_to_id(token.content): token_id for token_id, token in added_tokens.items()
        }

    def encode(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        encoding = _encode(self._backend, text)
        return [self._true_ids.get(token_id, token_id) for token_id in encoding.ids], encoding.offsets


def require_text(text: object, what: str = "text") -> None:
    if not isinstance(text, str):
        raise InputError(f"{what} must be a string, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        code_point = ord(text[error.start])
        raise InputError(
            f"{what} is not valid Unicode: it has the lone surrogate U+{code_point:04X} at character {error.start}"
        ) from None


def _encode(backend: tokenizers.Tokenizer, text: str) -> tokenizers.Encoding:
    try:
        return backend.encode(text, add_special_tokens=False)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"the tokenizer cannot encode this text: {error}") from None


def _load_backend(source: TokenizerSource) -> tokenizers.Tokenizer:
    try:
        backend = tokenizers.Tokenizer.from_str(source.definition)
    except Exception as error:  # the library raises nothing narrower
        raise CheckpointError(f"tokenizer.json is not a valid tokenizer: {error}") from None
    backend.no_truncation()
    backend.no_padding()
    if isinstance(backend.model, tokenizers.models.BPE):
        backend.model.dropout = None  # it skips merges at random
    if source.dummy_space and not Pipeline(backend).is_byte_level():
        backend.normalizer = None
        backend.pre_tokenizer = pre_tokenizers.Metaspace("▁", prepend_scheme=source.dummy_space, split=False)
        strip = [] if source.dummy_space == "never" else [decoders.Strip(" ", left=1)]
        backend.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
        )
    return backend


def _start_ids(backend: tokenizers.Tokenizer) -> list[int]:
    """What the post-processor puts before a text: usually nothing, or BOS."""
    text = tokenizers.Encoding()
    text.pad(1, pad_id=_PROBE_ID)
    ids = backend.post_process(text).ids
    return ids[: ids.index(_PROBE_ID)]
