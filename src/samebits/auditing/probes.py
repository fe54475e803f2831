"""Checks for faults that every path may share, so that no comparison of two would show them."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.auditing import causes
from samebits.auditing.measures import largest, measure, spread
from samebits.auditing.report import FAULT, IDENTICAL, Check, NotRun
from samebits.auditing.subject import Ids, Subject, as_array

_UNRELATED = 3.0  # times the logits' spread


def kept_output(name: str, subject: Subject, function: Callable[[Ids], Any], ids: Ids) -> Check:
    """A result must not change when the next is made."""
    result = function(list(ids))
    before = as_array(result)
    function(subject.others(ids))
    after = as_array(result)
    if np.array_equal(before, after, equal_nan=True):
        return Check(name, IDENTICAL, largest_difference=0.0, kl=0.0)
    errors, kl, flip = measure(before, after)
    owner = subject.owner(lambda: function(list(ids)))
    return Check(name, FAULT, None, largest(errors), kl, flip, 0, int((errors > 0).argmax()), owner, causes.ALIASED)


def late_rows(name: str, subject: Subject, function: Callable[[Ids], Any], ids: Ids) -> Check | None:
    """A token must move the logits at its own position, if it moves those at the next."""
    half = len(ids) // 2
    errors = measure(as_array(function(list(ids))), as_array(function(ids[:half] + subject.others(ids[half:])))).errors
    if errors[: half + 1].any() or not errors[half + 1]:
        return None
    return Check(name, FAULT, prompt=0, position=half, cause=causes.SHIFTED)


def imprecision(subject: Subject, ids: Ids) -> Check | None:
    """Noise as large as the signal would excuse anything."""
    with contextlib.suppress(NotRun):
        with subject.widened():
            precise = as_array(subject.functions[""](ids))
        errors, kl, flip = measure(precise, as_array(subject.functions[""](ids)))
        if np.inf > np.median(errors) > _UNRELATED * spread(precise):
            return Check("precision", FAULT, None, largest(errors), kl, flip, cause=causes.IMPRECISE)
    return None
