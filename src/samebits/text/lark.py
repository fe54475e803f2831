"""Writes grammars in llguidance's dialect of Lark. One text holds all of a grammar, so a result can carry it."""

import json
from collections.abc import Mapping
from typing import Any

from samebits.errors import InputError
from samebits.text.tokenizer import Tokenizer

ANY_TEXT = r"/(.|\n)*/"
SPACE = r"/[ \n]{1,2}/?"
# Where whitespace is free, a model can write it for ever. A schema's own "x-guidance" overrides this.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Lark:
    """Collects rules. Each method gives an expression for use in other rules."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._rules: list[str] = []

    def rule(self, expression: str, attribute: str = "") -> str:
        name = f"rule_{len(self._rules)}"
        self._rules.append(f"{name}{attribute}: {expression}")
        return name

    def json(self, schema: Mapping[str, Any]) -> str:
        try:
            text = json.dumps({"x-guidance": _LAYOUT, **schema}, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"the schema is not JSON data: {error}") from None
        return self.rule(f"%json {text}")

    def marker(self, text: str) -> str:
        """A control token if the model has one of that spelling, else text."""
        token = self._tokenizer.token_for(text)
        return f"<[{token}]>" if token in self._tokenizer.control_ids else json.dumps(text)

    def text_until(self, text: str) -> str:
        """Any text, up to and including the first such marker."""
        marker = self.marker(text)
        return self.rule(f"{ANY_TEXT} {marker}", "" if marker.startswith("<") else "[lazy]")

    def grammar(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._rules])
