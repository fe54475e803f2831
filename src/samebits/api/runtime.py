"""A loaded model's working parts, which the public objects share."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from samebits.api import checks
from samebits.api.origin import RESULT_FORMAT, Recipe, short_hash
from samebits.backends.interface import Backend
from samebits.engine.engine import Engine
from samebits.errors import InputError
from samebits.native.float_mode import standard_floats
from samebits.numerics import NUMERICS_VERSION
from samebits.numerics.quantize import LOAD_MODES
from samebits.program import Program, ops
from samebits.sampling.settings import Settings
from samebits.tensors import Tensor
from samebits.text import Tokenizer
from samebits.version import VERSION

# Text this many times longer than the context is refused without tokenising it.
_MOST_CHARACTERS_PER_TOKEN = 256


@dataclass
class Runtime:
    backend: Backend
    engine: Engine
    tokenizer: Tokenizer
    defaults: Settings
    end_ids: frozenset[int]
    threads: int
    checkpoint: Mapping[str, Tensor]
    digests: dict[str, str]
    adapted: frozenset[str] = frozenset()  # the weights that the adapter has changed
    updated: frozenset[str] = frozenset()  # and those that the caller has
    recipe: Recipe = Recipe()
    _origin: tuple[tuple[dict[str, str], Recipe], dict[str, Any]] | None = None  # with what it was made from

    @property
    def program(self) -> Program:
        return self.backend.plan.program

    def ids(self, name: str, value: Any) -> list[int]:
        return checks.token_ids(name, value, self.program.vocabulary)

    def text(self, name: str, value: str) -> str:
        if len(value) > _MOST_CHARACTERS_PER_TOKEN * self.program.context:
            raise InputError(
                f"{name} has {len(value):,} characters, far more than the context of {self.program.context:,} tokens"
            )
        return value

    def require_fit(self, name: str, tokens: Sequence[int], room: int = 0) -> None:
        if not tokens:
            raise InputError(f"{name} is empty")
        if len(tokens) + room > self.program.context:
            reply = ", which must also hold the reply" if room else ""
            raise InputError(f"{name} has {len(tokens):,} tokens, but the context is {self.program.context:,}{reply}")

    @standard_floats()
    def origin(self) -> dict[str, Any]:
        """What every result carries, as JSON data. Results share it, so it must not be changed."""
        inputs = self.digests, self.recipe
        if self._origin is None or self._origin[0] != inputs:
            parts = {
                "weights": self.digests,
                "tokenizer": self.tokenizer.fingerprint,
                "end_tokens": sorted(self.end_ids),
                "sampling_defaults": self._stated_defaults(),
            }
            described = {
                "format": RESULT_FORMAT,
                **vars(self.recipe),
                "fingerprint": self.fingerprint(),
                "parts": {name: short_hash(part) for name, part in parts.items()},
                "versions": {"samebits": VERSION, "numerics": NUMERICS_VERSION},
            }
            self._origin = inputs, described
        return self._origin[1]

    def fingerprint(self) -> str:
        """A hash of everything that can change an output, and of nothing else."""
        plan = self.backend.plan
        modes = {name: mode for name, mode in plan.formats.items() if mode in LOAD_MODES}
        parts = {
            "numerics": NUMERICS_VERSION,
            "ops": [_describe(op) for op in plan.program.ops if not isinstance(op, ops.Select | ops.Tap)],
            "context": plan.program.context,
            "states": [list(_describe(state)[1].values()) for state in plan.program.states],
            "weights": {name: [plan.program.shapes[name], digest] for name, digest in self.digests.items()},
            "quantizers": {name: [mode, LOAD_MODES[mode]] for name, mode in modes.items()},
            "kv_dtype": plan.kv_dtype,
            "tokenizer": self.tokenizer.fingerprint,
            "end_ids": sorted(self.end_ids),
            "defaults": self._stated_defaults(),
        }
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def _stated_defaults(self) -> dict[str, Any]:
        """Leaves out the neutral ones, so that a new setting changes no fingerprint."""
        neutral = vars(Settings())
        return {name: value for name, value in vars(self.defaults).items() if value != neutral[name]}


def _describe(op: ops.Op | ops.State) -> list[Any]:
    """Leaves out fields at their defaults, so that giving an op a new option changes no fingerprint."""
    values = {field.name: (getattr(op, field.name), field.default) for field in dataclasses.fields(op)}
    given = {name: value for name, (value, default) in values.items() if value != default}
    return [type(op).__name__, {name: vars(v) if dataclasses.is_dataclass(v) else v for name, v in given.items()}]
