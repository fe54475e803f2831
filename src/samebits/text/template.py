"""Renders a chat template in a sandbox, as transformers does. Import it late: jinja2 slows start-up."""

import datetime
import json
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError
from jinja2.utils import Namespace

from samebits.errors import CheckpointError, InputError, one_line
from samebits.text.dates import format_date


class _Refusal(Exception):
    pass


class _GenerationTag(Extension):
    """{% generation %} marks text for training; here it only renders its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_render_body"), [], [], body).set_lineno(line)

    def _render_body(self, caller: Callable[[], str]) -> str:
        return caller()


class _PublicNamespace(Namespace):
    """Refuses private names, through which a template could pose as another kind of object."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        Namespace.__init__(self)
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace cannot hold the private name {name!r}")
        Namespace.__setitem__(self, name, value)


def render(template: str, variables: dict[str, Any], moment: datetime.datetime, unmask: Callable[[str], str]) -> str:
    """`unmask` restores the caller's text where an error message quotes it."""
    compiled = _compile(template)
    try:
        return compiled.render({"strftime_now": partial(format_date, moment)} | variables)
    except SecurityError as error:
        raise CheckpointError(f"the chat template tries something unsafe: {one_line(error)}") from None
    except _Refusal as error:
        raise InputError(f"the chat template refuses these messages: {unmask(one_line(error))}") from None
    except Exception as error:  # a template can raise anything on messages of a shape that it does not expect
        raise InputError(f"the chat template cannot render these messages: {unmask(one_line(error))}") from None


@lru_cache(maxsize=16)
def _compile(template: str) -> jinja2.Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, namespace=_PublicNamespace, dict=_new_dict)
    # A prompt must not depend on chance.
    del environment.filters["random"], environment.globals["lipsum"]
    try:
        return environment.from_string(template)
    except (jinja2.TemplateSyntaxError, SyntaxError) as error:
        raise CheckpointError(f"the chat template is not valid Jinja: {one_line(error)}") from None


def _refuse(message: str) -> NoReturn:
    raise _Refusal(message)


def _new_dict(*args: Any, **kwargs: Any) -> dict[Any, Any]:
    """Stands in for the class, whose unbound methods escape the sandbox's rule against mutation."""
    return dict(*args, **kwargs)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
