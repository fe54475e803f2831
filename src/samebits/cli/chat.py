"""`samebits chat`."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from samebits.cli import inputs, results, terminal
from samebits.cli.groups import given
from samebits.cli.loading import load
from samebits.cli.options import (
    DEFAULT_MODEL,
    AsJson,
    EngineOptions,
    ModelName,
    ModelOptions,
    SamplingOptions,
    ShowDrafts,
    TextFile,
    json_object,
)
from samebits.errors import InputError, SamebitsError

Messages = list[dict[str, str]]
CLEAR = "/clear"


def chat(
    sampling: SamplingOptions,
    loading: ModelOptions,
    engine: EngineOptions,
    question: Annotated[str | None, Argument(help="The question, or - for stdin.")] = None,
    file: TextFile = None,
    name: ModelName = DEFAULT_MODEL,
    system: Annotated[str | None, Option(help="The system message.")] = None,
    date: Annotated[str | None, Option(help="The date that the chat template sees, in place of a fixed one.")] = None,
    template_kwargs: Annotated[
        Any, Option(parser=json_object, metavar="JSON", help="More variables for the chat template.")
    ] = None,
    show_drafts: ShowDrafts = False,
    as_json: AsJson = False,
) -> None:
    """Answer a question, or hold a conversation if there is none."""
    display = results.Display(sampling, as_json, show_drafts)
    interactive = question is None and file is None and inputs.is_interactive()
    if interactive and sampling.n not in (None, 1):
        raise InputError("a conversation has one reply at a time: give a question to use --n")
    opening = [] if system is None else [_message("system", system)]
    if not interactive:
        opening.append(_message("user", inputs.read_text(question, file)))
    with load(name, loading, engine) as model:
        ask: Callable[..., Any] = partial(model.chat, date=date, template_kwargs=template_kwargs)

        def answer(messages: Messages, **listener: Any) -> None:
            display.show(model, partial(ask, messages), **listener)

        if interactive:
            # A bad option must end the command now, and not fail every question in turn.
            no_reply = {"max_tokens": min(sampling.max_tokens or 0, 0)}
            ask([*opening, _message("user", "Hi")], **given(sampling) | no_reply)
            _converse(opening, answer)
        else:
            answer(opening)


def _converse(opening: Messages, answer: Callable[..., None]) -> None:
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")  # gives input() editing and history, where the system has it
    terminal.note(f"Ctrl-C stops a reply, {CLEAR} starts afresh and Ctrl-D leaves (Ctrl-Z, Enter on Windows).")
    history = opening
    while (question := _next_question()) is not None:
        if question.strip() == CLEAR:
            history = opening
        elif question.strip():
            history = _take_turn(history, question, answer)


def _next_question() -> str | None:
    try:
        return input("> " if sys.stdout.isatty() else "")
    except EOFError:
        terminal.note("")
        return None
    except UnicodeDecodeError:
        terminal.error(f"that line is not valid {sys.stdin.encoding}")
        return ""


def _take_turn(history: Messages, question: str, answer: Callable[..., None]) -> Messages:
    """The new history, which keeps as much of an interrupted reply as was written."""
    asked = [*history, _message("user", question)]
    pieces: list[str] = []
    try:
        answer(asked, on_text=pieces.append)
    except KeyboardInterrupt:
        terminal.note("stopped")
    except SamebitsError as error:
        terminal.error(f"{error}. The conversation so far is kept; {CLEAR} starts a new one.")
    return [*asked, _message("assistant", "".join(pieces))] if pieces else history


def _message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}
