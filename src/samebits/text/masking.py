"""Hides control tokens in a caller's text while a template renders, so that any left are the template's own."""

import re
from collections.abc import Iterable
from typing import Any

from blake3 import blake3

_INDEX_DIGITS = 9


def control_pattern(control_tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches a control token, or a last few characters that the next string could complete to one."""
    tokens = sorted(set(control_tokens))
    # A tail that starts like a word is left alone, or a role's last letter could be hidden from the template.
    tails = {token[:end] for token in tokens if not token[0].isalnum() for end in range(1, len(token))}
    tail_pattern = _any_of(sorted(tail for tail in tails if not tail.isspace()))
    first_characters = _any_of(sorted({token[0] for token in tokens}))  # only a shortcut
    return re.compile(rf"(?={first_characters})(?:{_any_of(tokens)}|(?:{tail_pattern})(?=\s*\Z))")


def _any_of(strings: list[str]) -> str:
    return "|".join(map(re.escape, strings)) or "(?!)"


class Mask:
    """Swaps each match for digits, which survive a template's trimming, case changes and JSON escaping."""

    def __init__(self, pattern: re.Pattern[str], inputs: dict[str, Any]) -> None:
        self._pattern = pattern
        # The inputs cannot contain their own hash. The lone 9 keeps the marker from overlapping itself.
        self._marker = f"9{int.from_bytes(blake3(ascii(inputs).encode()).digest(12)):032o}"
        self._indices: dict[str, int] = {}
        self.inputs = {name: self._hide(value) for name, value in inputs.items()}
        self._hidden = list(self._indices)

    def unmask(self, text: str) -> str:
        if not self._hidden:
            return text
        placeholder = rf"{self._marker}([0-9]{{{_INDEX_DIGITS}}})"
        return re.sub(placeholder, lambda match: self._hidden[int(match[1])], text)

    def _hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pattern.sub(self._placeholder, value)
        if isinstance(value, dict):
            return {self._hide(key): self._hide(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._hide(item) for item in value]
        return value

    def _placeholder(self, match: re.Match[str]) -> str:
        index = self._indices.setdefault(match[0], len(self._indices))
        return f"{self._marker}{index:0{_INDEX_DIGITS}}"
