"""Checks on callers' arguments. Each failure is one line that names the argument."""

import difflib
import numbers
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from samebits.errors import InputError


def integer(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {reprlib.repr(value)}")
    return int(value)


def number(name: str, value: Any, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not (value >= least and value <= most):  # type: ignore[operator]
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {reprlib.repr(value)}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {reprlib.repr(value)}")
    return bool(value)


def choice(name: str, value: Any, options: Sequence[Any]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in options:
        named = ", ".join(repr(option) for option in options if option is not None) + " or left out" * (None in options)
        raise InputError(f"{name} must be one of {named}, not {reprlib.repr(value)}")
    return value


def known_names(given: Collection[str], known: Collection[str], other_spellings: Mapping[str, str]) -> None:
    for name in given:
        if name not in known:
            ours = other_spellings.get(name) or next(iter(difflib.get_close_matches(name, known, 1)), None)
            hint = f"use {ours}" if ours else f"the options are {', '.join(known)}"
            raise InputError(f"there is no option {name}: {hint}")


def as_list(value: Any) -> list[Any] | None:
    """The items of a list, tuple, range, array or tensor. None for anything else."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else None


def token_ids(name: str, value: Any, vocabulary: int) -> list[int]:
    ids = as_list(value)
    if ids is None:
        raise InputError(f"{name} must be a list of token ids, not {reprlib.repr(value)}")
    if set(map(type, ids)) == {int} and min(ids) >= 0 and max(ids) < vocabulary:
        return ids
    return [integer(f"token id {index} of {name}", token, 0, vocabulary - 1) for index, token in enumerate(ids)]


def one_or_many(value: Any) -> tuple[list[Any], bool]:
    """Tells one text or list of ids from a list of them."""
    items = as_list(value)
    many = bool(items) and items is not None and (isinstance(items[0], str) or as_list(items[0]) is not None)
    return (items if many and items else [value]), many


def one_each(name: str, value: Any, count: int) -> list[Any]:
    """A list gives each input its own value."""
    values = as_list(value)
    if values is not None and len(values) != count:
        raise InputError(f"{name} has {len(values)} values for {count} inputs")
    return [value] * count if values is None else values
