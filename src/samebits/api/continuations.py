"""Scores several continuations of a context, as multiple-choice questions need, reading the context once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from samebits.api.runtime import Runtime
from samebits.backends.interface import PassResult
from samebits.engine import rows
from samebits.engine.jobs import ReadJob


@dataclass
class Continuation:
    token_ids: list[int]
    logprobs: dict[int, float] = field(default_factory=dict)  # by index, since they arrive in any order
    is_greedy: bool = True

    @property
    def total(self) -> float:
        return math.fsum(self.logprobs.values())

    def read(self, result: PassResult, row: int, index: int) -> None:
        token = self.token_ids[index]
        self.logprobs[index] = float(rows.logprobs(result, row, token))
        self.is_greedy &= token == int(result.best[row])


def score_continuations(runtime: Runtime, by_context: Mapping[tuple[int, ...], Sequence[Continuation]]) -> None:
    """Fills them in. A last token is never fed, so it may lie just past the model's context."""
    jobs = [job for context, choices in by_context.items() for job in _jobs(runtime, list(context), choices)]
    runtime.engine.run(jobs)
    for job in jobs:
        if job.error:
            raise job.error


def _jobs(runtime: Runtime, context: list[int], choices: Sequence[Continuation]) -> list[ReadJob]:
    """The first job's first row serves every choice. The others find the context in the prefix cache."""

    def job(choice: Continuation, first_wanted: int) -> ReadJob:
        def read(result: PassResult, row: int, position: int) -> None:
            index = position + 1 - len(context)
            for each in [choice] if index else choices:
                each.read(result, row, index)

        fed = runtime.ids("the text", context + choice.token_ids)[:-1]
        runtime.require_fit("the text with its context", fed)
        return ReadJob(fed, first_wanted, read)

    longer = [choice for choice in choices[1:] if len(choice.token_ids) > 1]
    return [job(choices[0], len(context) - 1), *(job(choice, len(context)) for choice in longer)]
