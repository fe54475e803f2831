"""llguidance follows rules and $refs by recursion, and overflowing its stack would end the process."""

import json
import re
from collections.abc import Mapping
from typing import Any

from samebits.errors import InputError

DEEPEST_REFERENCES = 1000  # of one schema
DEEPEST_GRAMMAR = 1500  # with its schemas. A stack of 8 MB holds about 2,500.
# Texts, comments, regular expressions and special tokens are matched only to be skipped, closed or not.
_LEXEME = re.compile(
    r"""
    "(?:\\.|[^"\\])*+"?i? | (?://|\#)[^\n]* | /(?:\\.|[^/\\])*+/?[imslux]* | <[^<>\s]*>
    | (?P<json>%(?:json|regex|llguidance)\s*) | (?P<name>[A-Za-z_][\w-]*) | (?P<mark>[:()\[\]{}])
    """,
    re.VERBOSE | re.DOTALL,
)


def require_shallow(grammar: str) -> None:
    """By a bound: a path passes once through each rule that names another, inside all of its brackets."""
    if grammar.lstrip().startswith("{"):  # llguidance would read it as a format of its own
        raise InputError("a grammar is written in Lark: give a schema as json_schema")
    rules, schemas = _read(grammar)
    references = max(map(_reference_depth, schemas), default=0)
    if references > DEEPEST_REFERENCES:
        raise InputError(f"the schema's $refs could nest {references:,} deep, over the limit of {DEEPEST_REFERENCES:,}")
    # One of a rule's names is the next rule's own.
    inner = sum(1 + brackets for names, brackets in rules if names > 1)
    if (depth := inner + max(brackets for _, brackets in rules) + references) > DEEPEST_GRAMMAR:
        raise InputError(f"the grammar's rules could nest {depth:,} deep, over the limit of {DEEPEST_GRAMMAR:,}")


def _read(grammar: str) -> tuple[list[list[int]], list[Any]]:
    """From each colon to the next, the number of names and the deepest bracket. Then the JSON values."""
    rules, schemas, brackets, position = [[0, 0]], [], 0, 0
    while lexeme := _LEXEME.search(grammar, position):
        position = lexeme.end()
        if lexeme["json"]:
            try:
                schema, position = json.JSONDecoder().raw_decode(grammar, position)
            except (ValueError, RecursionError) as error:
                raise InputError(f"the schema or grammar cannot be used: its JSON is not valid: {error}") from None
            schemas.append(schema)
        elif lexeme["name"]:
            rules[-1][0] += 1
        elif lexeme["mark"] == ":":
            rules.append([0, 0])
        elif lexeme["mark"]:
            brackets = brackets + 1 if lexeme["mark"] in "([{" else max(brackets - 1, 0)
            rules[-1][1] = max(rules[-1][1], brackets)
    return rules, schemas


def _reference_depth(schema: Any) -> int:
    """A bound: a path follows each target once, from as deep as any reference to it lies."""
    references: list[tuple[str, int]] = []
    has_scopes = False  # under which one spelling can name several targets
    pending: list[tuple[Any, int]] = [(schema, 0)]
    for value, depth in pending:
        if isinstance(value, Mapping):
            has_scopes |= depth > 0 and any(isinstance(value.get(key), str) for key in ("$id", "id"))
            if isinstance(target := value.get("$ref"), str):
                references.append((target, depth))
            value = list(value.values())
        if isinstance(value, list | tuple):
            pending += [(item, depth + 1) for item in value]
    return sum(depth for _, depth in (references if has_scopes else dict(references).items()))
