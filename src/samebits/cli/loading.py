"""Loads the model that the options describe."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from samebits.cli.groups import given
from samebits.cli.options import EngineOptions, ModelOptions

if TYPE_CHECKING:
    from samebits.api.model import Model
    from samebits.api.source import Source
    from samebits.cluster import Copies


def load(name: "str | Source", loading: ModelOptions, engine: EngineOptions, **defaults: Any) -> "Model":
    from samebits.api.loading import load as load_model

    return load_model(name, **defaults | load_options(loading, engine))


def on_ray(
    address: str, count: int | None, name: str, loading: ModelOptions, engine: EngineOptions
) -> "AbstractContextManager[Copies]":
    from samebits.cluster import copies_on_ray

    return copies_on_ray(address, count, name, load_options(loading, engine))


def load_options(loading: ModelOptions, engine: EngineOptions) -> dict[str, Any]:
    options = given(loading, engine)
    if engine.draft in ("none", "None"):
        options["draft"] = None
    return options
