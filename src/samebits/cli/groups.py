"""Lets commands share options, which typer can only read from each function's own signature."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces each parameter that is a dataclass by its fields, and gathers them again for the call.

    A group may have a method `before_command`.
    """
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    parameters = [parameter for name, parameter in own.items() if name not in groups]
    parameters += [parameter for fields in members.values() for parameter in fields.values()]

    def flat(**values: Any) -> None:
        gathered = {name: groups[name](**{field: values.pop(field) for field in members[name]}) for name in groups}
        for group in gathered.values():
            getattr(group, "before_command", lambda: None)()
        command(**values, **gathered)

    flat.__name__, flat.__doc__ = command.__name__, command.__doc__
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    flat.__dict__["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])
    return flat


def given(*groups: Any) -> dict[str, Any]:
    """Keyword arguments for the Python API, which keeps the defaults of options that were left out."""
    return {name: value for group in groups for name, value in vars(group).items() if value is not None}
