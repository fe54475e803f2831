"""What requests and responses call the model."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from samebits.api.origin import Recipe
from samebits.openai_api.errors import ApiError

_ADAPTER = "the server's adapter"


@dataclass(frozen=True)
class Naming:
    name: str
    alias: str | None = None  # accepted in requests, and never shown
    hides_paths: bool = False

    @classmethod
    def for_clients(cls, recipe: Recipe, served_name: str | None) -> "Naming":
        """Nothing that they get says where this machine keeps its files."""
        if served_name or not _is_path(recipe.model, recipe.revision):
            return cls(served_name or recipe.model, hides_paths=True)
        return cls(PurePath(recipe.model).name or "model", recipe.model, hides_paths=True)

    def require(self, asked: str) -> None:
        if asked not in (self.name, self.alias):
            raise ApiError(404, f"there is no model {asked!r:.200}, only {self.name!r}", "model", "model_not_found")

    def shown(self, record: dict[str, Any]) -> dict[str, Any]:
        """Replay still knows that there was an adapter, and asks for it."""
        if not self.hides_paths:
            return record
        model = self.name if _is_path(record["model"], record["revision"]) else record["model"]
        return record | {"model": model, "lora": record["lora"] and _ADAPTER}


def _is_path(model: str, revision: str | None) -> bool:
    return revision is None and not model.startswith("ollama:")
