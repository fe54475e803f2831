"""Hands back the results of a call, so that one input's failure loses none of the others."""

from collections.abc import Callable, Sequence
from typing import Any

from samebits.errors import SamebitsError


def collect(errors: Sequence[BaseException | None], result: Callable[[int], Any], many: bool) -> Any:
    results = [None if error else result(index) for index, error in enumerate(errors)]
    for index, error in enumerate(errors):
        if many and isinstance(error, SamebitsError):
            named = type(error)(f"input {index}: {error}")
            named.results = results
            raise named from None
        if error:
            raise error
    return results if many else results[0]
