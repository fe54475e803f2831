"""A rank takes data from another, and nothing that would run."""

import os

import pytest

from samebits import SamebitsError
from samebits.backends.interface import PageTable, Span
from samebits.errors import describe_size
from samebits.parallel import messages


def test_data_arrives():
    message = ("run", (3, [Span(range(4), 0, [PageTable([1])], 1)], True))
    assert messages.decode(messages.encode(message)) == message


@pytest.mark.parametrize("callable", [os.getcwd, print, describe_size, pytest.MonkeyPatch])
def test_anything_else_is_refused(callable):
    with pytest.raises(SamebitsError, match="is not data"):
        messages.decode(messages.encode(callable))
