"""The mixers of Mamba-1 and Mamba-2."""

import math
from dataclasses import dataclass
from typing import Any

from samebits.models.blocks import MOST_MLP_WIDTH
from samebits.models.config import Config
from samebits.program import ProgramBuilder
from samebits.program.builder import MAX_SCAN_SIZE, MAX_TAPS


@dataclass(frozen=True)
class Sizes:
    width: int
    channels: int
    state: int
    taps: int
    bias: bool
    convolution_bias: bool

    @classmethod
    def read(cls, config: Config, width: int, *keys: str) -> "Sizes":
        """Families spell the keys differently."""
        expand, state, taps, bias, convolution_bias = keys
        return cls(
            width,
            int(config.number(expand, 2, least=1 / width, most=MOST_MLP_WIDTH / width) * width),
            config.integer(state, most=MAX_SCAN_SIZE),
            config.integer(taps, 4, most=MAX_TAPS),
            config.flag(bias, False),
            config.flag(convolution_bias, True),
        )


@dataclass(frozen=True)
class Mamba1:
    sizes: Sizes
    rank: int  # of the step sizes' projection

    def __call__(self, b: ProgramBuilder, normed: str, module: str) -> str:
        s = self.sizes
        (both,) = b.linear(normed, s.bias, projected=(f"{module}.in_proj", 2 * s.channels))
        raw, gate = b.split(both, raw=s.channels, z=s.channels)
        x = b.convolve(raw, f"{module}.conv1d", s.taps, s.convolution_bias, True, "mixed")
        (selection,) = b.linear(x, delicate=True, selection=(f"{module}.x_proj", self.rank + 2 * s.state))
        low, b_in, c_in = b.split(selection, low=self.rank, b=s.state, c=s.state)
        (dt,) = b.linear(low, True, delicate=True, dt=(f"{module}.dt_proj", s.channels))
        y = b.scan(x, b.step_size(dt, s.channels, "steps"), b_in, c_in, module, "y")
        return b.linear(b.gated_silu(gate, y, "gated y"), s.bias, update=(f"{module}.out_proj", s.width))[0]


@dataclass(frozen=True)
class Mamba2:
    sizes: Sizes
    heads: int
    groups: int
    limits: tuple[float, float]
    epsilon: float

    @classmethod
    def read(cls, config: Config, sizes: Sizes, epsilon: float, *keys: str) -> "Mamba2":
        heads_key, head_size_key, groups_key = keys
        heads, groups = (config.integer(key, most=sizes.channels) for key in (heads_key, groups_key))
        if sizes.channels % heads or config.unchecked(head_size_key) not in (None, "auto", sizes.channels // heads):
            config.reject(heads_key, f"times {head_size_key} must be the {sizes.channels} channels")
        if heads % groups:
            config.reject(groups_key, f"must divide the {heads} heads")
        return cls(sizes, heads, groups, _read_limits(config), epsilon)

    def __call__(self, b: ProgramBuilder, normed: str, module: str) -> str:
        s, shared = self.sizes, self.groups * self.sizes.state
        mixed = s.channels + 2 * shared
        (whole,) = b.linear(normed, s.bias, projected=(f"{module}.in_proj", s.channels + mixed + self.heads))
        gate, raw, dt = b.split(whole, z=s.channels, raw=mixed, dt=self.heads)
        convolved = b.convolve(raw, f"{module}.conv1d", s.taps, s.convolution_bias, True, "mixed")
        x, b_in, c_in = b.split(convolved, scanned=s.channels, b=shared, c=shared)
        b.add_bias(dt, f"{module}.dt_bias")
        y = b.scan(
            x, b.step_size(dt, s.channels, "steps", self.limits), b_in, c_in, module, "y", self.heads, self.groups
        )
        y = b.rms_norm(b.gated_silu(gate, y, "gated y"), f"{module}.norm.weight", self.epsilon, "gated y", self.groups)
        return b.linear(y, s.bias, update=(f"{module}.out_proj", s.width))[0]


def _read_limits(config: Config) -> tuple[float, float]:
    def number(value: Any) -> Any:
        return math.inf if value == {"__float__": "Infinity"} else value  # as transformers 5 writes it

    given = config.unchecked("time_step_limit") or [0, math.inf]
    match list(map(number, given)) if isinstance(given, list | tuple) else None:
        case [int() | float() as least, int() | float() as most] if 0 <= least <= min(most, 1e30):
            return float(least), float(most) if most < 1e30 else math.inf
    config.reject("time_step_limit", "must be a least and a greatest step size")
