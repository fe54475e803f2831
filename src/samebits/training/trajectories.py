"""Records the guesses that Jacobi decoding makes on its way to each reply."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from samebits.api.loading import load
from samebits.api.source import Source
from samebits.drafting.costs import Economy
from samebits.drafting.draft import Draft
from samebits.drafting.jacobi import Jacobi
from samebits.drafting.speculation import MOST_ROWS

State = tuple[int, list[int]]  # how many tokens of the reply were certain, and the guesses after them


class Trajectory(NamedTuple):
    prompt: list[int]
    reply: list[int]  # the fixed point
    states: list[State]
    looped: bool


class _Recorder:
    def __init__(self, block: int) -> None:
        self._jacobi = Jacobi(Economy(block))
        self.guesses: dict[tuple[int, ...], list[int]] = {}  # by the tokens before them

    def propose(self, drafts: Sequence[Draft]) -> None:
        self._jacobi.propose(drafts)
        for draft in drafts:
            self.guesses[draft.tokens] = [node.token for node in draft.root.descendants()]


def collect(
    source: Source, prompts: Sequence[list[int]], block: int, max_tokens: int, threads: int | None
) -> Iterator[Trajectory]:
    recorder, together = _Recorder(block), MOST_ROWS // block
    with load(source, draft=recorder, draft_tokens=block, threads=threads, generation_config=False) as model:
        for first in range(0, len(prompts), together):
            recorder.guesses.clear()
            for output in model.generate(prompts[first : first + together], max_tokens=max_tokens):
                prompt, reply = output.prompt_token_ids, output.token_ids
                found = ((start, recorder.guesses.get((*prompt, *reply[:start]))) for start in range(len(reply)))
                states = [(start, guesses) for start, guesses in found if guesses]
                yield Trajectory(prompt, reply, states, output.stats.looped)
