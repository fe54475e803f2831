"""The reference backend's ops that remember: attention over pages, and recurrences over snapshots and records."""

from collections.abc import Callable, Sequence

import numpy as np

from samebits.backends import reference_ops
from samebits.backends.interface import Plan, Span
from samebits.numerics.order import PAGE
from samebits.program import ops


class ReferenceState:
    """Everything is keyed by the layer's state and the unit's number."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._pages: dict[tuple[int, int], np.ndarray] = {}  # [2, heads, PAGE, head size]
        self._snapshots: dict[tuple[int, int], np.ndarray] = {}
        self._records: dict[tuple[int, int], Sequence[np.ndarray]] = {}

    def attention(self, op: ops.Attention, spans: Sequence[Span], buffers: dict[str, np.ndarray]) -> np.ndarray:
        state, kind = self._plan.program.states[op.state], self._plan.layout.places[op.state].kind
        assert isinstance(state, ops.KeyValueState)
        queries = buffers[op.queries].reshape(len(buffers[op.queries]), state.heads, -1, state.head_size)
        entries = np.stack([buffers[op.keys], buffers[op.values]], axis=1).reshape(-1, 2, state.heads, state.head_size)
        entries = reference_ops.round_for_cache(entries, self._plan.kv_dtype)
        outputs: list[np.ndarray] = []
        for span in spans:
            table, copy_from = span.tables[kind]
            for page in table:
                if (op.state, page) not in self._pages:
                    self._pages[op.state, page] = np.zeros((2, state.heads, PAGE, state.head_size), entries.dtype)
            pages = [self._pages[op.state, page] for page in table]
            if copy_from >= 0:
                pages[span.position // PAGE][...] = self._pages[op.state, copy_from]
            for position in range(span.position, span.position + len(span.tokens)):
                row = len(outputs)
                pages[position // PAGE][:, :, position % PAGE] = entries[row]
                first, hidden = divmod(max(0, position + 1 - state.window) if state.window else 0, PAGE)
                seen = np.concatenate(pages[first:], axis=2, dtype=np.float32)[:, :, : position + 1 - first * PAGE]
                outputs.append(reference_ops.attend(queries[row], seen[0], seen[1], op.scale, hidden).ravel())
        return np.stack(outputs)

    def recur(
        self,
        index: int,
        spans: Sequence[Span],
        inputs: Sequence[np.ndarray],
        step: Callable[[np.ndarray, Sequence[np.ndarray]], reference_ops.Step],
    ) -> np.ndarray:
        match self._plan.program.states[index]:
            case ops.ConvolutionState(channels, taps):
                zeros = np.zeros((taps - 1, channels), np.float32)
            case ops.ScanState(channels, _, size):
                zeros = np.zeros((channels, size), np.float32)
        outputs: list[np.ndarray] = []
        for span in spans:
            snapshot, replay, records, saved_after, saved_to = span.recurrence
            rows = [[values[len(outputs) + i] for values in inputs] for i in range(len(span.tokens))]
            state = zeros if snapshot < 0 else self._snapshots[index, snapshot]
            for count, given in enumerate([*(self._records[index, record] for record in replay), *rows], 1):
                state, output = step(state, given)
                outputs += [output] if count > len(replay) else []
                if count == saved_after:
                    self._snapshots[index, saved_to] = state
            for record, given in zip(reversed(records), reversed(rows), strict=False):
                self._records[index, record] = given
        return np.stack(outputs)
