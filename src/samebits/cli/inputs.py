"""Reads a command's text from its argument, a file or stdin."""

import sys
from pathlib import Path

from samebits.errors import InputError
from samebits.text_files import STDIN, name_of, open_text, refuse_nul

MOST_CHARACTERS = 1 << 25


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def read_text(argument: str | None, file: Path | None) -> str:
    if argument is not None and file is not None:
        raise InputError("give the text as an argument or with --file, not both")
    if argument is None and file is None and is_interactive():
        raise InputError("give the text as an argument, with --file or on stdin")
    text = read_file(file or STDIN).removesuffix("\n") if argument in (None, "-") else argument
    if not text:
        raise InputError("the text is empty")
    return text


def read_file(path: Path) -> str:
    name = name_of(path)
    try:
        with open_text(path) as file:
            text = file.read(MOST_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text: save it as UTF-8") from None
    refuse_nul(path, text)
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"{name} has more than {MOST_CHARACTERS:,} characters")
    return text
