"""The errors that a user can cause. Each message is one line that names the cause."""


class SamebitsError(Exception):
    """Base of every error that a user can cause."""

    results: list | None = None  # when some inputs of a list fail: the others' results, with None for those


class InputError(SamebitsError, ValueError):
    """A prompt, message or option cannot be used."""


class CheckpointError(SamebitsError):
    """A model cannot be found or read, or asks for something that is not implemented."""


class MemoryLimitError(SamebitsError):
    """A model or request does not fit in the memory at hand."""


class NonFiniteError(SamebitsError):
    """The model computed an infinite or NaN logit."""
