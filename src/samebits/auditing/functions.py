"""Audits functions from ids to logits."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.auditing.subject import Comparison, Ids, Noise, Subject, as_array, assumed_noise, rounding_of
from samebits.errors import InputError


class Functions(Subject):
    def __init__(self, functions: Sequence[Callable[[Ids], Any]], precise: Callable[[Ids], Any] | None) -> None:
        self.name = " and ".join(getattr(each, "__name__", type(each).__name__) for each in functions)
        endings = ("",) if len(functions) == 1 else (" (first)", " (second)")
        self.functions = dict(zip(endings, functions, strict=True))
        self._paths = [functools.partial(_logits, function) for function in functions]
        self._precise = functools.partial(_logits, precise) if precise else None
        widths = [path([0, 1, 0]).shape[1] for path in (*self._paths, self._precise) if path]
        if len(set(widths)) > 1:
            raise InputError(f"the functions' vocabularies differ: {' and '.join(map(str, widths))} logits")
        self.vocabulary = widths[0]

    def comparisons(self) -> list[Comparison]:
        pairs = zip(self._paths, self.functions, strict=True)
        own = [comparison for path, ending in pairs for comparison in self.basic_comparisons(path, ending)]
        return own + [Comparison("first against second", self._paths[0], other) for other in self._paths[1:]]

    def noise(self, prompts: Sequence[Ids]) -> Noise:
        if precise := self._precise:  # the nearer function sets it, since the other may be at fault
            sizes = [max(rounding_of(path(ids), precise(ids)) for ids in prompts) for path in self._paths]
            return Noise(min(sizes), "the precise function")
        noises = [_own_noise(path, ids) for path in self._paths for ids in prompts]
        calibration = "float64" if all(noise.calibration for noise in noises) else None
        return Noise(max(noise.size for noise in noises), calibration, any(noise.routes for noise in noises))


def _logits(function: Callable[[Ids], Any], ids: Ids) -> np.ndarray:
    logits = as_array(function(list(ids)))
    if logits.ndim != 2 or len(logits) != len(ids):
        raise InputError(f"for {len(ids)} ids, a function must give [{len(ids)}, vocabulary], not {list(logits.shape)}")
    return logits


def _own_noise(path: Callable[[Ids], np.ndarray], ids: Ids) -> Noise:
    logits = path(ids)
    assumed = assumed_noise([logits])
    if not (torch := sys.modules.get("torch")) or not np.array_equal(logits, path(ids), equal_nan=True):
        return assumed  # what varies by itself would pass for noise
    from samebits.auditing.precision import widened
    from samebits.auditing.untouched import untouched

    with contextlib.suppress(Exception), untouched(), widened(torch.float64) as mode:  # its kernels may be its own
        precise = path(ids)
        if not np.array_equal(logits, precise, equal_nan=True):
            return Noise(rounding_of(logits, precise), "float64", mode.routes)
    return assumed
