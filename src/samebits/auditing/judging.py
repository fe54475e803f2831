"""From a comparison to a verdict, a place and a cause.

A difference is a fault if it is far beyond the subject's own rounding noise, or if it stays in higher precision,
where rounding would shrink by a factor of 2^13 or more.
"""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from samebits.auditing import causes
from samebits.auditing.measures import is_shifted, largest, listed, measure
from samebits.auditing.report import FAULT, IDENTICAL, MOST_NOISES, ROUNDING, Check, NotRun
from samebits.auditing.subject import Comparison, Ids, Noise, Outputs, Path, Subject

_COARSE = 0.02  # the relative noise of a module that was not measured
_WIDE_NOISES = 0.01  # the most that rounding leaves in higher precision


@dataclasses.dataclass(frozen=True)
class Judge:
    subject: Subject
    prompts: Sequence[Ids]
    noise: Noise

    def check(self, comparison: Comparison) -> Check:
        prompts = self.prompts[:1] if comparison.is_compiled else self.prompts  # each length is compiled anew
        gaps = [measure(comparison.first(ids), comparison.second(ids), index) for index, ids in enumerate(prompts)]
        prompt = max(range(len(gaps)), key=lambda index: gaps[index].errors.max())
        errors, everywhere = gaps[prompt].errors, np.concatenate([gap.errors for gap in gaps])
        if not errors.any():
            return Check(comparison.name, IDENTICAL, largest_difference=0.0, kl=0.0)
        limit = MOST_NOISES * self.noise.size
        # Rounding can swap two experts, which moves a few positions a long way.
        typical = np.median(everywhere) if self.noise.routes and np.isfinite(errors).all() else errors.max()
        noises = MOST_NOISES if typical > limit else 0.0  # beyond which the difference is a fault's; 0 if there is none
        is_wide = False
        if np.isfinite(errors).all() and (stays := self._in_higher_precision(comparison, prompt)):
            (prompt, errors, noises), is_wide = stays, True
        ids, departs = prompts[prompt], errors > noises * self.noise.size
        module, divergence = self._locate(comparison, ids, noises, is_wide, bool(np.isinf(errors).any()))
        return Check(
            comparison.name,
            FAULT if noises else ROUNDING,
            largest_difference=largest(everywhere) if np.isfinite(everywhere).any() else None,
            kl=max(gap.kl for gap in gaps) if np.isfinite(everywhere).any() else None,
            first_flip=next((gap.flip for gap in gaps if gap.flip), None),
            prompt=prompt,
            position=int(departs.argmax()),
            module=module,
            cause=_cause(comparison, ids, errors, departs) if noises else None,
            divergence=divergence | {"log-probs": listed(gaps[prompt].errors)},
        )

    def _in_higher_precision(self, comparison: Comparison, worst: int) -> tuple[int, np.ndarray, float] | None:
        """A prompt for which the difference stays, its errors, and the noises that they exceed."""
        longest = max(range(len(self.prompts)), key=lambda index: len(self.prompts[index]))
        for prompt in dict.fromkeys([] if comparison.is_compiled or not self.noise.calibration else [worst, longest]):
            with contextlib.suppress(NotRun):
                with self.subject.widened() as mode:
                    sides = comparison.first(self.prompts[prompt]), comparison.second(self.prompts[prompt])
                errors = measure(*sides).errors
                noises = MOST_NOISES if mode.is_partial and not comparison.is_rerun else _WIDE_NOISES
                if largest(errors) > noises * self.noise.size:
                    return prompt, errors, noises
        return None

    def _locate(
        self, comparison: Comparison, ids: Ids, noises: float, is_wide: bool, is_non_finite: bool
    ) -> tuple[str | None, dict[str, list[float | None]]]:
        """The first module that departs by more than `noises` times its own noise, and each layer's relative change."""
        if not self.subject.layers or (comparison.is_compiled and not noises):  # recording would compile it again
            return None, {}
        first, second = (self._record(path, ids, is_wide) for path in (comparison.first, comparison.second))
        rows = len(comparison.first(ids))
        changes = _changes(first, second, rows)
        if is_non_finite:
            departing = (name for name, change in changes.items() if not np.isfinite(change).all())
        else:
            can_measure = noises and self.noise.calibration
            own = _changes(first, self._record(comparison.first, ids, not is_wide), rows) if can_measure else {}
            limits = {name: noises * max(largest(change), 2.0**-23) for name, change in own.items()}
            departing = (name for name, change in changes.items() if change.max() > limits.get(name, noises * _COARSE))
        return next(departing, None), {name: listed(changes[name]) for name in self.subject.layers if name in changes}

    def _record(self, path: Path, ids: Ids, is_wide: bool) -> Outputs:
        with self.subject.recording() as outputs, self.subject.widened() if is_wide else contextlib.nullcontext():
            path(ids)
        return outputs


@np.errstate(all="ignore")
def _changes(first: Outputs, second: Outputs, rows: int) -> Outputs:
    """For each module and position, the length of the difference over that of the output."""
    changes = {}
    for name, ours in first.items():
        if name in second and ours.shape == second[name].shape:
            ours, theirs = ours[:rows].astype(np.float64), second[name][:rows]
            changes[name] = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(ours, axis=1).clip(1e-30)
    return changes


def _cause(comparison: Comparison, ids: Ids, errors: np.ndarray, departs: np.ndarray) -> str | None:
    if np.isinf(errors).any():
        return causes.NON_FINITE
    if len(errors) < len(ids):  # only the positions before a change are compared
        return causes.NO_CAUSAL_MASK if departs[:-1].any() else causes.SHIFTED
    if is_shifted(comparison.first(ids), comparison.second(ids), errors):
        return causes.SHIFTED
    if comparison.cause is None and not departs[0]:
        return f"the first positions agree, so perhaps {causes.NOT_CARRIED}"
    return comparison.cause
