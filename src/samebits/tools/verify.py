"""Runs one prompt down every path, and compares the bits."""

import dataclasses
import gc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samebits.api.loading import load
from samebits.api.model import Model
from samebits.api.results import Output
from samebits.api.source import Source
from samebits.errors import MemoryLimitError, SamebitsError
from samebits.tools.differences import Difference, first_in_layers, first_in_replies
from samebits.tools.paths import BASELINE_OPTIONS, Path, paths

# Longer than one block of attention with any tokenizer.
PROMPT = (
    "Add 0.1, 0.2 and 0.3 from the left, then from the right, and a computer gives two answers: 0.6000000000000001 "
    "and 0.6. Each step rounds, so the order of a sum is part of its result. To get the same bits twice, a program must"
)
NEW_TOKENS = 16
FEW_PROMPT_TOKENS, FEW_NEW_TOKENS = 3, 3
MODES: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "sampled": {"temperature": 1.0, "top_k": 100, "top_p": 0.98, "repetition_penalty": 1.1, "seed": 0},
}


@dataclass
class Row:
    name: str
    prompt_tokens: int
    new_tokens: int
    is_baseline: bool
    device: str | None = None
    digests: dict[str, str] = field(default_factory=dict)  # by mode
    problem: str | None = None
    not_run: str | None = None  # why this machine cannot offer the path
    difference: Difference | None = None


@dataclass(frozen=True)
class Report:
    model: str
    revision: str | None
    fingerprint: str
    rows: list[Row]

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.rows if row.problem]

    def to_dict(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "passed": not self.failures}


def verify_model(
    source: Source,
    options: Mapping[str, Any],
    prompt: str | None = None,
    on_path: Callable[[str], None] = lambda name: None,
) -> Report:
    """`options` are those of `load` that are part of the model."""
    ids = source.tokenizer.encode(PROMPT if prompt is None else prompt)
    verifier = _Verifier(source, options, ids)

    def survey(model: Model) -> tuple[str, list[Path]]:
        runtime = model.runtime
        return model.fingerprint, paths(source, len(ids) + NEW_TOKENS, runtime.backend.plan.layout, runtime.threads)

    fingerprint, offered = verifier.with_model({}, survey)
    rows = []
    for path in offered:
        on_path(path.name)
        rows.append(verifier.check(path))
    return Report(source.name, source.revision, fingerprint, rows)


class _Verifier:
    def __init__(self, source: Source, options: Mapping[str, Any], prompt: list[int]) -> None:
        self._source, self._options, self._prompt = source, options, prompt
        self._baselines: dict[bool, tuple[Path, dict[str, Output]]] = {}  # by whether the path is slow

    def with_model(self, options: Mapping[str, Any], use: Callable[[Model], Any]) -> Any:
        """Loads afresh, so that no path inherits another's state."""
        gc.collect()  # reference cycles may still hold the last model's weights
        with load(self._source, **{**self._options, **BASELINE_OPTIONS, **options}) as model:
            return use(model)

    def check(self, path: Path) -> Row:
        prompt, new_tokens = self._request(path)
        row = Row(path.name, len(prompt), new_tokens, is_baseline=path.slow not in self._baselines)
        try:
            self._fill_in(row, path)
        except SamebitsError as error:
            if row.is_baseline:
                raise
            if isinstance(error, MemoryLimitError) and row.device is None and path.options.keys() & {"draft", "device"}:
                row.not_run = str(error)
            else:
                row.problem = row.problem or str(error)
        return row

    def _fill_in(self, row: Row, path: Path) -> None:
        def run(model: Model) -> dict[str, Output]:
            row.device = model.device
            if model.device != path.options.get("device", model.device):
                raise SamebitsError(f"its kernels failed their self-check, and it fell back to {model.device}")
            return {mode: self._reply(model, path, mode) for mode in MODES}

        outputs = self.with_model(path.options, run)
        row.digests = {mode: output.digest for mode, output in outputs.items()}
        baseline, expected = self._baselines.setdefault(path.slow, (path, outputs))
        differences = (first_in_replies(mode, expected[mode], outputs[mode]) for mode in MODES)
        if difference := next(filter(None, differences), None):
            row.difference, row.problem = difference, str(difference)  # stands if the layers cannot be read
            layers = (self._hidden_states(each, difference.mode) for each in (baseline, path))
            row.difference = first_in_layers(difference, *layers)
            row.problem = str(row.difference)

    def _request(self, path: Path) -> tuple[list[int], int]:
        return (self._prompt[:FEW_PROMPT_TOKENS], FEW_NEW_TOKENS) if path.slow else (self._prompt, NEW_TOKENS)

    def _reply(self, model: Model, path: Path, mode: str, **options: Any) -> Output:
        prompt, new_tokens = self._request(path)
        return path.run(model, prompt, max_tokens=new_tokens, ignore_eos=True, **MODES[mode], **options)

    def _hidden_states(self, path: Path, mode: str) -> np.ndarray:
        """Of the prompt and the reply. Only a path that failed is run this way, since reading may hide a fault."""

        def read(model: Model) -> np.ndarray:
            output = self._reply(model, path, mode, hidden_states=range(len(model.runtime.program.taps)))
            assert output.hidden_states is not None
            return np.concatenate([model.hidden_states(output.prompt_token_ids)[:, :-1], output.hidden_states], axis=1)

        return self.with_model(path.options, read)
