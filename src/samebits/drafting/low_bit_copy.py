"""A four-bit copy of the model, which drafts from the model's own keys and values."""

import dataclasses
import time
from collections.abc import Iterator, Sequence

from samebits.backends.interface import Backend, Plan
from samebits.drafting.costs import Economy
from samebits.drafting.draft import Draft, Drafter
from samebits.program import ops

_PREFIX = "copy of "
# Making the copy takes about as long as 25 tokens, and then saves about half of each token's time.
_LEAST_TOKENS_SEEN, _LEAST_TOKENS_AHEAD, _MOST_TOKENS_WAITED = 8, 64, 128
_LARGEST_BATCH = 4  # wider passes are bound by arithmetic, which the copy does not save


def copy_plan(plan: Plan) -> Plan:
    """Products get matrices of their own. The embedding table and the small weights stay the model's.

    Half of a four-bit copy's mistakes come from its head, so the leading logits are taken from the model's.
    """
    program = plan.program
    logits = next(op.source for op in program.ops if isinstance(op, ops.LogSumExp))
    copied = {name: _PREFIX + name for names in program.products for name in names}
    copied = {name: copy for name, copy in copied.items() if name not in program.delicate_matrices}

    def copies(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(copied.get(name, name) for name in names)

    renamed: list[ops.Op] = []
    for op in program.ops:
        if isinstance(op, ops.Experts):
            renamed.append(dataclasses.replace(op, gates_and_ups=copies(op.gates_and_ups), downs=copies(op.downs)))
        elif isinstance(op, ops.Linear):
            renamed.append(dataclasses.replace(op, matrices=copies(op.matrices)))
            renamed += [ops.Refine(op.source, op.matrices[0], logits)] if op.targets == (logits,) else []
        else:
            renamed.append(op)
    shapes = program.shapes | {copy: program.shapes[name] for name, copy in copied.items()}
    formats = plan.formats | dict.fromkeys(copied.values(), "int4")
    return Plan(dataclasses.replace(program, ops=tuple(renamed), shapes=shapes), formats, plan.kv_dtype)


def _write(backend: Backend) -> Iterator[None]:
    for name in backend.plan.program.matrices:
        if name.startswith(_PREFIX):
            yield from backend.copy_weight(name, name.removeprefix(_PREFIX))


class CopyDrafter:
    """Makes the copy once it is wanted, and then drafts with it. Until then, `stand_in` drafts.

    Without a stand-in, the copy is made before the first draft. With one it is made while the engine is idle, or
    between tokens once replies look long enough to repay it.
    """

    def __init__(self, backend: Backend, drafter: Drafter, stand_in: Drafter | None, economy: Economy) -> None:
        self._drafter, self._stand_in, self._economy = drafter, stand_in, economy
        self._steps: Iterator[None] | None = _write(backend)
        self._tokens_seen = 0
        self._is_due = False

    def propose(self, drafts: Sequence[Draft]) -> None:
        if self._steps is None or self._stand_in is None:
            self._drafter.propose(drafts)
            return
        self._stand_in.propose(drafts)
        if len(drafts) <= _LARGEST_BATCH:
            self._tokens_seen += 1
            is_long = self._tokens_seen >= _LEAST_TOKENS_SEEN and drafts[0].remaining >= _LEAST_TOKENS_AHEAD
            self._is_due = self._is_due or is_long or self._tokens_seen >= _MOST_TOKENS_WAITED

    def prepare(self) -> None:
        """Comes before each `propose`, and is not timed with it."""
        if self._stand_in is None:
            while self._step():
                pass
        elif self._is_due:
            deadline = time.perf_counter() + 4 * self._economy.verify(1)  # a stream slows down, but does not stop
            while self._step() and time.perf_counter() < deadline:
                pass

    def use_idle_time(self) -> bool:
        """Does a few milliseconds of work, if there is any."""
        return self._tokens_seen > 0 and self._step()

    def _step(self) -> bool:
        if self._steps is not None and next(self._steps, "done"):
            self._steps = None
        return self._steps is not None
