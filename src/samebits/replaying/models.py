"""Loads the model that a result names, and says where another one differs from it."""

import os
import re
import reprlib
from collections.abc import Mapping
from typing import Any

from samebits.api.loading import load
from samebits.api.model import Model
from samebits.api.origin import Recipe
from samebits.checkpoints import hub
from samebits.checkpoints.hub_cache import HubCache
from samebits.errors import InputError

_PARTS = {
    "weights": "weights",
    "tokenizer": "tokenizer or chat template",
    "end_tokens": "end tokens",
    "sampling_defaults": "sampling defaults (generation_config)",
}


def recipe_of(record: Mapping[str, Any]) -> Recipe:
    return Recipe(**{name: record[name] for name in vars(Recipe()) if name in record})


def load_for(recipe: Recipe, name: Any, options: Mapping[str, Any]) -> Model:
    """The caller's name and options win. A result alone never makes this machine reach the network."""
    recorded: dict[str, Any] = vars(recipe) | {"draft": None}
    if name is None:
        name = recipe.model
        if not name:
            raise InputError("the result names no model: give one with -m, or model= in Python")
        if not (_is_on_disk(name) or _is_in_a_cache(str(name), str(recipe.revision))):
            raise InputError(_not_at_hand("model", name, "-m"))
    if name != recorded.pop("model"):
        recorded["revision"] = None
    if recipe.lora is not None and "lora" not in options and not _is_on_disk(recipe.lora):
        raise InputError(_not_at_hand("lora", recipe.lora, "--lora"))
    return load(name, **recorded | dict(options))


def difference(record: Mapping[str, Any], ours: Mapping[str, Any]) -> str | None:
    """`ours` is the origin of the model at hand. Names are not compared, since files may move."""
    if record.get("fingerprint", ours["fingerprint"]) == ours["fingerprint"]:
        return None
    parts, versions = record.get("parts"), record.get("versions")
    if not (isinstance(parts, Mapping) and isinstance(versions, Mapping)):
        return (
            "the model has another fingerprint. The result does not say how its own was loaded: "
            "give the quantize, kv_dtype, lora and generation_config that it was made with"
        )
    found = [title for part, title in _PARTS.items() if parts.get(part) != ours["parts"][part]]
    theirs, here = {**record, **versions}, {**ours, **ours["versions"]}
    names = ["quantize", "kv_dtype", "numerics", *(["lora"] if _PARTS["weights"] in found else [])]
    found += [
        f"{name} ({theirs.get(name)!r:.200} in the result, {here[name]!r} here)"
        for name in names
        if theirs.get(name) != here[name]
    ]
    return f"the model differs in its {' and '.join(found) or 'config or the version of its quantiser'}"


def _is_on_disk(name: Any) -> bool:
    """Windows would log in to another machine just to look at a path that begins with two slashes."""
    if not isinstance(name, str) or re.match(r"[\\/][\\/?]", name) or "\0" in name:
        return False
    path = os.path.expanduser(name)
    return os.path.isdir(path) or os.path.isfile(path)


def _is_in_a_cache(name: str, revision: str) -> bool:
    model_id, _, gguf_type = name.partition(":")
    if model_id == "ollama" and gguf_type:  # which is only ever looked for on this machine
        return True
    if not (hub.is_model_id(model_id) and re.fullmatch("[0-9a-f]{40}", revision)):
        return False
    cache = HubCache(model_id)
    if gguf_type:
        return any(gguf_type.lower() in file.name.lower() for file in cache.snapshot(revision).rglob("*.gguf"))
    return not cache.missing_files(revision)


def _not_at_hand(option: str, name: Any, flag: str) -> str:
    shown = repr(name[:200]) if isinstance(name, str) else reprlib.repr(name)
    return (
        f"the result's {option} is {shown}, which is not on this machine: "
        f"give its path, or its name to download it, with {flag} ({option}= in Python)"
    )
