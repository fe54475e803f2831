"""The errors that a user can cause. Each message is one line that names the cause."""

import shlex
import sys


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


class DeviceError(SamebitsError):
    """The GPU is missing, or cannot be trusted to give the right bits."""


def one_line(error: BaseException) -> str:
    """Another library's message, fit to be part of one of ours."""
    return " ".join(str(error).split()) or type(error).__name__


def needs_extra(what: str, extra: str) -> str:
    """Names this Python, since another one's pip would not know the installed samebits."""
    return f"{what} needs the {extra} extra: {shlex.quote(sys.executable)} -m pip install 'samebits[{extra}]'"


def describe_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 999.5e6 else f"{size / 1e6:,.3g} MB"
