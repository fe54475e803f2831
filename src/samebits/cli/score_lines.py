"""`samebits score --lines`."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samebits.cli import inputs, terminal
from samebits.errors import InputError, SamebitsError

if TYPE_CHECKING:
    from samebits.api.results import Score

LINES_AT_ONCE = 64
_COLUMNS = ("line", "word_number", "word", "logprob", "tokens")


def read(path: Path) -> dict[int, str]:
    """The lines that are not blank, by number. Unseen spaces at a line's end would be scored with its last word."""
    lines = map(str.rstrip, inputs.read_file(path).split("\n"))
    sentences = {number: line for number, line in enumerate(lines, 1) if line}
    if not sentences:
        raise InputError("the file given to --lines has no text")
    return sentences


def show(scorer: Callable[[Any], Any], sentences: dict[int, str], as_json: bool) -> None:
    if not as_json:
        _write_tsv([_COLUMNS])
    for number, scored in _scores(scorer, sentences):
        words = scored.words()
        if as_json:
            terminal.write_json({"line": number, **scored.to_dict(), "words": list(map(vars, words))})
        else:
            _write_tsv((number, index, word.text, word.logprob, word.tokens) for index, word in enumerate(words, 1))


def _scores(scorer: Callable[[Any], Any], sentences: dict[int, str]) -> Iterator[tuple[int, Score]]:
    remaining = iter(sentences)
    while numbers := list(islice(remaining, LINES_AT_ONCE)):
        terminal.progress(f"Scoring from line {numbers[0]:,}")
        try:
            scores = scorer([sentences[number] for number in numbers])
        except SamebitsError:  # one by one, to print the lines before the bad one and to name it
            scores = (_score_line(scorer, number, sentences[number]) for number in numbers)
        yield from zip(numbers, scores, strict=True)


def _score_line(scorer: Callable[[Any], Any], number: int, sentence: str) -> Score:
    try:
        return scorer(sentence)
    except SamebitsError as error:
        raise type(error)(f"line {number}: {error}") from None


def _write_tsv(rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text, csv.excel_tab, lineterminator="\n").writerows(rows)
    terminal.write(text.getvalue())
