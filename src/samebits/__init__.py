"""LLM inference in which the model, the input and the seed decide the output, bit for bit."""

import importlib
from typing import TYPE_CHECKING, Any

from samebits.errors import CheckpointError, DeviceError, InputError, MemoryLimitError, NonFiniteError, SamebitsError
from samebits.version import VERSION

if TYPE_CHECKING:
    from samebits.api.cursor import Cursor
    from samebits.api.generating import Stream
    from samebits.api.loading import load
    from samebits.api.model import Model
    from samebits.api.results import Output, Score
    from samebits.auditing.audit import audit
    from samebits.drafting.draft import Draft, Drafter
    from samebits.engine.generation import Piece
    from samebits.replaying.replay import replay
    from samebits.replaying.verdict import Verdict

__version__ = VERSION
__all__ = [
    "CheckpointError",
    "Cursor",
    "DeviceError",
    "Draft",
    "Drafter",
    "InputError",
    "MemoryLimitError",
    "Model",
    "NonFiniteError",
    "Output",
    "Piece",
    "SamebitsError",
    "Score",
    "Stream",
    "Verdict",
    "audit",
    "load",
    "replay",
]

# Imported on first use, so that `samebits --help` does not wait for NumPy and LLVM.
_HOMES = {
    "Cursor": "api.cursor",
    "Draft": "drafting.draft",
    "Drafter": "drafting.draft",
    "Model": "api.model",
    "Output": "api.results",
    "Piece": "engine.generation",
    "Score": "api.results",
    "Stream": "api.generating",
    "Verdict": "replaying.verdict",
    "audit": "auditing.audit",
    "load": "api.loading",
    "replay": "replaying.replay",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'samebits' has no attribute {name!r}")
    return getattr(importlib.import_module(f"samebits.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
