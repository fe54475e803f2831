"""How a group's codes of any width fill words.

A *set* is a word with the codes of four consecutive inputs, a byte each. A group's eight sets go into `bits` words:
the first sets lie whole in the low bits of each byte, and the others are cut up to fill the high bits in order.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from samebits.native.values import Value
from samebits.numerics.order import GROUP

SETS = GROUP // 4


class Piece(NamedTuple):
    word: int
    word_bit: int
    code_bit: int
    size: int


@functools.cache
def pieces(bits: int) -> list[list[Piece]]:
    """Of each set. Sets are numbered in the order in which their last words come, so one sweep reads them all."""
    spare = [(word, bit) for word in range(bits) for bit in range(bits, 8)]
    found = [[Piece(word, 0, 0, bits)] for word in range(bits)]
    for first in range(0, len(spare), bits):
        by_word = groupby(enumerate(spare[first : first + bits]), key=lambda place: place[1][0])
        runs = [list(run) for _, run in by_word]
        found.append([Piece(*run[0][1], run[0][0], len(run)) for run in runs])
    return sorted(found, key=lambda parts: parts[-1].word)


def _moved(x: Value, source: int, target: int, size: int) -> Value:
    """`size` bits of each byte."""
    if source != target:
        x = x >> source - target if source > target else x << target - source
    return x if size == 8 else x & ((1 << size) - 1 << target) * 0x01010101


def to_words(sets: Sequence[Value], bits: int) -> list[Value]:
    parts: list[list[Value]] = [[] for _ in range(bits)]
    for codes, its_pieces in zip(sets, pieces(bits), strict=True):
        for piece in its_pieces:
            parts[piece.word].append(_moved(codes, piece.code_bit, piece.word_bit, piece.size))
    return [functools.reduce(operator.or_, word) for word in parts]


def read_set(word: Callable[[int], Value], index: int, bits: int) -> Value:
    parts = (_moved(word(piece.word), piece.word_bit, piece.code_bit, piece.size) for piece in pieces(bits)[index])
    return functools.reduce(operator.or_, parts)
