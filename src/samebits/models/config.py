"""Reads config.json with types and ranges checked. An absent or null key takes the default, if there is one."""

import json
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from samebits.errors import CheckpointError


class Config:
    def __init__(self, values: Mapping[str, Any], prefix: str = "", file: str = "config.json") -> None:
        self._given, self._prefix, self._file = values, prefix, file
        self._values = {key: value for key, value in values.items() if value is not None}

    def with_defaults(self, **defaults: Any) -> "Config":
        """For absent keys only: a null stays, since it often switches something off."""
        return Config({**defaults, **self._given}, self._prefix, self._file)

    def has(self, key: str) -> bool:
        return key in self._values

    def names(self) -> list[str]:
        return list(self._values)

    def values(self) -> dict[str, Any]:
        return dict(self._values)

    def unchecked(self, key: str) -> Any:
        return self._values.get(key)

    def integer(self, key: str, default: int | None = None, *, least: int = 1, most: int) -> int:
        value = self._value(key, default)
        if type(value) not in (int, float) or not least <= value <= most or value != int(value):
            self.reject(key, f"must be a whole number from {least} to {most}", default)
        return int(value)

    def number(self, key: str, default: float | None = None, *, least: float, most: float) -> float:
        value = self._value(key, default)
        if type(value) not in (int, float) or not least <= value <= most:
            self.reject(key, f"must be a number from {least:g} to {most:g}", default)
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        value = self._value(key, default)
        if not isinstance(value, bool):
            self.reject(key, "must be true or false")
        return value

    def choice(self, key: str, supported: Collection[str], default: str | None = None) -> str:
        value = self._value(key, default)
        if not isinstance(value, str) or value not in supported:
            self.reject(key, f"is not supported (supported: {', '.join(supported)})")
        return value

    def indices(self, key: str, count: int) -> list[int]:
        value = self._value(key, [])
        if not isinstance(value, list) or any(type(index) is not int or not 0 <= index < count for index in value):
            self.reject(key, f"must be a list of numbers from 0 to {count - 1}")
        return value

    def only(self, known: Collection[str]) -> None:
        """For sections in which every key changes the model."""
        for key in sorted(self._values.keys() - set(known)):
            self.reject(key, "is not supported")

    def refuse_if_set(self, *keys: str) -> None:
        for key in keys:
            if self.unchecked(key):
                self.reject(key, "is not supported")

    def section(self, key: str) -> "Config":
        value = self._value(key, {})
        if not isinstance(value, dict):
            self.reject(key, "must be an object")
        return Config(value, f"{self._prefix}{key}.", self._file)

    def reject(self, key: str, reason: str, default: object = None) -> NoReturn:
        shown = json.dumps(self._values.get(key, default), default=str)
        if len(shown) > 80:
            shown = f"{shown[:77]}..."
        raise CheckpointError(f"{self._file}: {self._prefix}{key} = {shown} {reason}")

    def require(self, *keys: str) -> None:
        for key in keys:
            if key not in self._values:
                fault = "is null, but it needs a value" if key in self._given else "is missing"
                raise CheckpointError(f"{self._file}: {self._prefix}{key} {fault}")

    def _value(self, key: str, default: object) -> Any:
        if default is None:
            self.require(key)
        return self._values.get(key, default)
