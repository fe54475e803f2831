"""Reads config.json with types and ranges checked. An absent or null key takes the default, if there is one."""

import json
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

from samebits.errors import CheckpointError


class Config:
    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self._values = {key: value for key, value in values.items() if value is not None}
        self._prefix = prefix

    def has(self, key: str) -> bool:
        return key in self._values

    def names(self) -> list[str]:
        return list(self._values)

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

    def section(self, key: str) -> "Config":
        value = self._value(key, {})
        if not isinstance(value, dict):
            self.reject(key, "must be an object")
        return Config(value, f"{self._prefix}{key}.")

    def reject(self, key: str, reason: str, default: object = None) -> NoReturn:
        shown = json.dumps(self._values.get(key, default), default=str)
        if len(shown) > 80:
            shown = f"{shown[:77]}..."
        raise CheckpointError(f"config.json: {self._prefix}{key} = {shown} {reason}")

    def _value(self, key: str, default: object) -> Any:
        if key not in self._values and default is None:
            raise CheckpointError(f"config.json: {self._prefix}{key} is missing")
        return self._values.get(key, default)
