"""What is audited, and the comparisons that need nothing but a function from ids to logits."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from samebits.auditing import causes
from samebits.auditing.measures import largest, last_place, measure, spread
from samebits.auditing.report import MOST_NOISES, NotRun

Ids = list[int]
Path = Callable[[Ids], np.ndarray]  # to the logits of the first positions, or of all
Outputs = dict[str, np.ndarray]  # of modules, in the order in which they finish, as [positions, width]
_ASSUMED_LIMIT = 0.5  # of the logits' spread


@dataclass(frozen=True)
class Comparison:
    name: str
    first: Path
    second: Path
    cause: str | None = None  # of a fault that shows no other pattern
    is_rerun: bool = False  # both sides do the same arithmetic
    is_compiled: bool = False


@dataclass(frozen=True)
class Noise:
    size: float  # the largest change of a log-prob that rounding causes
    calibration: str | None
    routes: bool = False  # see Widened


class Subject:
    name: str
    vocabulary: int
    context: int | None = None
    functions: dict[str, Callable[[Ids], Any]]  # giving results as they come, by the ending of their checks' names
    layers: Sequence[str] = ()

    def comparisons(self) -> list[Comparison]:
        raise NotImplementedError

    def noise(self, prompts: Sequence[Ids]) -> Noise:
        raise NotImplementedError

    def widened(self) -> contextlib.AbstractContextManager[Any]:
        """Paths run in higher precision meanwhile."""
        raise NotRun

    @contextlib.contextmanager
    def recording(self) -> Iterator[Outputs]:
        """Is filled by the end."""
        yield {}

    def owner(self, call: Callable[[], Any]) -> str | None:
        """The first module whose output lies in the memory of what `call` returns."""
        return None

    def others(self, ids: Ids, step: int = 1) -> Ids:
        """As many ids, each different."""
        return [(token + step) % self.vocabulary for token in ids]

    def basic_comparisons(self, path: Path, ending: str = "", randomness: str = causes.STALE) -> list[Comparison]:
        def with_other_end(ids: Ids) -> np.ndarray:
            half = len(ids) // 2
            return path(ids[:half] + self.others(ids[half:]))[:half]

        def after(step: int) -> Path:
            def run(ids: Ids) -> np.ndarray:
                with self.recording():  # keeps it out of any record of `ids`
                    path(self.others(ids, step))
                return path(ids)

            return run

        return [
            Comparison(f"repeat{ending}", path, path, randomness, is_rerun=True),
            Comparison(f"history{ending}", after(1), after(2), randomness, is_rerun=True),
            Comparison(f"causality{ending}", lambda ids: path(ids)[: len(ids) // 2], with_other_end),
        ]


def logits_of(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) and np.ndim(result[0]) == 3 else getattr(result, "logits", result)


def as_array(result: Any) -> np.ndarray:
    """A copy, from an array, a tensor or an object with `logits`, less any batch of one."""
    result = logits_of(result)
    if hasattr(result, "detach"):
        result = result.detach().cpu()
        result = (result.float() if result.element_size() < 4 else result).numpy()
    array = np.asarray(result)
    array = array.astype(np.float64 if array.dtype == np.float64 else np.float32)
    return array[0] if array.ndim == 3 and len(array) == 1 else array


def rounding_of(logits: np.ndarray, precise: np.ndarray) -> float:
    return max(largest(measure(logits, precise).errors), last_place(logits))


def assumed_noise(results: Sequence[np.ndarray]) -> Noise:
    """For want of higher precision: enough to excuse 16-bit and 8-bit arithmetic."""
    return Noise(max(max(_ASSUMED_LIMIT * spread(each) / MOST_NOISES, last_place(each)) for each in results), None)
