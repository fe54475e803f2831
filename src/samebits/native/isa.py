"""The instruction sets that kernels are shaped for. All of them give the same bits."""

import functools
import os
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from samebits import system
from samebits.errors import InputError


@dataclass(frozen=True)
class Isa:
    name: str
    family: str  # "x86", "arm" or "portable"
    cpu: str
    features: tuple[str, ...]
    lanes: int  # float32 values in a register
    registers: int
    byte_dot: bool = False  # one instruction adds four byte products to a lane
    pair_dot: bool = False  # one instruction takes two steps of a chain of bfloat16 products


_AVX2 = ("avx", "avx2", "fma", "f16c", "bmi", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# Fastest first.
ISAS = {
    isa.name: isa
    for isa in (
        Isa("avx512-vnni", "x86", "x86-64-v4", (*_AVX512, "avx512vnni"), 16, 32, byte_dot=True),
        Isa("avx512", "x86", "x86-64-v4", _AVX512, 16, 32),
        Isa("avx2-vnni", "x86", "x86-64-v3", (*_AVX2, "avxvnni"), 8, 16, byte_dot=True),
        Isa("avx2", "x86", "x86-64-v3", _AVX2, 8, 16),
        Isa("neon-dot", "arm", "generic", ("neon", "dotprod"), 4, 32, byte_dot=True),
        Isa("neon", "arm", "generic", ("neon",), 4, 32),
        Isa("portable", "portable", "", (), 4, 16),
    )
}
PORTABLE = ISAS["portable"]


def host_family() -> str:
    architecture = llvm.get_process_triple().split("-")[0]
    return {"x86_64": "x86", "aarch64": "arm", "arm64": "arm"}.get(architecture, "portable")


@functools.cache
def _host_features() -> frozenset[str]:
    try:
        found = {name for name, present in llvm.get_host_cpu_features().items() if present}
    except RuntimeError:  # LLVM cannot ask on every system
        found = set()
    if host_family() == "arm":
        found.add("neon")
        if system.arm_has_dot_product():
            found.add("dotprod")
    return frozenset(found)


def _with_extensions(isa: Isa) -> Isa:
    if isa.name == "avx512-vnni" and "avx512bf16" in _host_features():
        return replace(isa, features=(*isa.features, "avx512bf16"), pair_dot=True)
    return isa


def available_isas() -> list[Isa]:
    """What this machine runs, fastest first. SAMEBITS_ISA leaves out those faster than the one it names."""
    isas = [_with_extensions(isa) for isa in ISAS.values() if _host_features().issuperset(isa.features)]
    names = [isa.name for isa in isas]
    chosen = os.environ.get("SAMEBITS_ISA") or names[0]
    if chosen not in names:
        raise InputError(f"SAMEBITS_ISA is {chosen!r}, but this machine runs only {', '.join(names)}")
    return isas[names.index(chosen) :]
