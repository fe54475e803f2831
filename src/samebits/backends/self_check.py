"""Compiled kernels must reproduce the reference's shipped digests on this machine before a model uses them."""

import functools
import itertools
import json
import warnings
from importlib import resources

from samebits.backends import probe
from samebits.backends.cpu.backend import CpuBackend
from samebits.backends.cpu.workers import Workers
from samebits.backends.interface import Plan
from samebits.native.isa import Isa


@functools.cache
def faulty_op(isa: Isa, name: str, format_name: str, kv_dtype: str) -> str | None:
    """The first op whose result is not the reference's."""
    shipped = json.loads(resources.files(__package__).joinpath("probe_digests.json").read_bytes())
    small = probe.make_probe(name, format_name, kv_dtype)
    backend = CpuBackend(small.plan, isa, Workers(1), probe.MAX_ROWS, probe.PAGES)
    pairs = zip(probe.probe_digests(small, backend), shipped[f"{name} {format_name} {kv_dtype}"].split(), strict=True)
    return next((op for (op, found), expected in pairs if found != expected), None)


def proven_isa(plan: Plan, candidates: list[Isa]) -> Isa | None:
    """The first instruction set whose kernels for this plan are right, if there is one."""
    cases = list(itertools.product(probe.probes_for(plan.program), sorted(set(plan.formats.values()))))
    for isa, fallback in zip(candidates, [*(isa.name for isa in candidates[1:]), "the slow reference"], strict=True):
        faults = ((name, faulty_op(isa, which, name, plan.kv_dtype)) for which, name in cases)
        fault = next((f"{op} with {name} weights" for name, op in faults if op), None)
        if fault is None:
            return isa
        warnings.warn(f"the {isa.name} kernel for {fault} failed its self-check; trying {fallback}", stacklevel=2)
    return None
