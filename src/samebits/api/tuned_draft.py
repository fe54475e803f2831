"""`draft="jacobi:NAME"`, a tuned copy that drafts by Jacobi iteration."""

from pathlib import Path
from typing import Any

from samebits.api.source import Source, open_source

_PREFIX = "jacobi:"


def is_tuned(draft: Any) -> bool:
    return isinstance(draft, str) and draft.startswith(_PREFIX)


def open_draft(draft: Any, target: Source) -> tuple[Source, Path | None]:
    """A draft model, and its adapter. A tuned copy that is only an adapter applies to the target's checkpoint."""
    if not is_tuned(draft):
        return draft if isinstance(draft, Source) else open_source(draft), None
    name = draft.removeprefix(_PREFIX)
    folder = Path(name).expanduser()
    return (target, folder) if (folder / "adapter_config.json").exists() else (open_source(name), None)
