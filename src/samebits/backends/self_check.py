"""Compiled kernels must reproduce the reference's shipped digests on this machine before a model uses them."""

import functools
import itertools
import json
import warnings
from collections.abc import Callable
from importlib import resources

from samebits.backends import probe
from samebits.backends.cpu.backend import CpuBackend
from samebits.backends.cpu.coded import reads_blocks_right
from samebits.backends.cpu.workers import Workers
from samebits.backends.interface import Backend, Plan
from samebits.native.isa import Isa
from samebits.numerics.blocks import BLOCKS


def first_fault(open_backend: Callable[[Plan], Backend], name: str, format_name: str, kv_dtype: str) -> str | None:
    """The first op whose result is not the reference's."""
    shipped = json.loads(resources.files(__package__).joinpath("probe_digests.json").read_bytes())
    small = probe.make_probe(name, format_name, kv_dtype)
    found = probe.probe_digests(small, open_backend(small.plan))
    pairs = zip(found, shipped[f"{name} {format_name} {kv_dtype}"].split(), strict=True)
    return next((f"{op} with {format_name} weights" for (op, digest), expected in pairs if digest != expected), None)


@functools.cache
def faulty_op(isa: Isa, name: str, format_name: str, kv_dtype: str) -> str | None:
    if format_name in BLOCKS and not reads_blocks_right(isa, format_name):
        return f"reading {format_name} blocks"
    case = name, format_name, kv_dtype
    return first_fault(lambda plan: CpuBackend(plan, isa, Workers(1), probe.MAX_ROWS, probe.PAGES), *case)


def cases_for(plan: Plan, *more_probes: str) -> list[tuple[str, str, str]]:
    probes = [*probe.probes_for(plan.program), *more_probes]
    return list(itertools.product(probes, sorted(set(plan.formats.values())), [plan.kv_dtype]))


def proven_isa(plan: Plan, candidates: list[Isa]) -> Isa | None:
    """The first instruction set whose kernels for this plan are right, if there is one."""
    for isa, fallback in zip(candidates, [*(isa.name for isa in candidates[1:]), "the slow reference"], strict=True):
        fault = next(filter(None, (faulty_op(isa, *case) for case in cases_for(plan))), None)
        if fault is None:
            return isa
        warnings.warn(f"the {isa.name} kernel for {fault} failed its self-check; trying {fallback}", stacklevel=2)
    return None
