"""Compiles every kernel for one chip, with no GPU, and prints what must not be in the assembly, as JSON.

It runs in a process of its own, since Triton's interpreter is chosen at import.
"""

import json
import re
import sys

from stand_ins import Noting
from triton.backends.compiler import GPUTarget

from samebits.backends import probe
from samebits.backends.gpu.launches import compile_variant
from samebits.backends.gpu.self_check import checks_for
from samebits.backends.gpu.tuning import tuning_for

CHIPS = {  # with their bytes of shared memory
    "sm_80": (GPUTarget("cuda", 80, 32), 166_912),
    "sm_90": (GPUTarget("cuda", 90, 32), 232_448),
    "gfx1100": (GPUTarget("hip", "gfx1100", 32), 65_536),
    "gfx942": (GPUTarget("hip", "gfx942", 64), 65_536),
}
# Between them, these take every branch that a format selects.
CASES = [
    ("other", "bfloat16", "float16"),
    ("common", "float32", "float32"),
    *(("common", name, "float16") for name in ("int8", "int4", "q4_k", "q6_k")),
]
_EXACT_PTX = re.compile(
    r"(add|sub|mul|fma|div|sqrt)\.rn\.f32|cvt\.rn\.f(16|16x2|32)\.\w+|cvt\.f32\.f16|cvt\.rzi\.s\d+\.f32"
    r"|(abs|neg|max|min|selp|mov)\.f(16|32)|setp\.\w+\.f32|(ld|st)\..*"
)
_EXACT_AMD = re.compile(
    r"v_(pk_|dual_)?(add|sub|subrev|mul|fma|fmac|fmaak|fmamk|max3?|min3?|med3|maxmin|minmax|cmpx?_\w+|ldexp|trunc)_f32"
    r"|v_div_(scale|fmas|fixup)_f32|v_cvt_(f16|f32|[iu]32)_(f16|f32|[iu]32|ubyte\d)|v_fma_mix_f32"
    r"|v_(rcp|rcp_iflag|rsq|sqrt)_f32"  # first guesses, inside the exact expansions of division and roots
)


def inexact(assembly):
    """Anything approximate, flushing, contracted, or on float matrix units."""
    if "ptx" in assembly:
        used = set(re.findall(r"^\s*(?:@!?%p\d+\s+)?([a-z][\w.:]*\.(?:b?f|tf)\d\d[\w.]*)\s", assembly["ptx"], re.M))
        return sorted(op for op in used if not _EXACT_PTX.fullmatch(op))
    used = set(
        re.findall(r"\bv_\w*_[bx]?f(?:16|32|64)\w*?(?=(?:_e32|_e64|_dpp|_sdwa|_e64_dpp)?\s)", assembly["amdgcn"])
    )
    found = sorted(op for op in used if not _EXACT_AMD.fullmatch(op))
    # What would let LLVM stop at a first guess, or contract.
    found += set(
        re.findall(r"\b(?:fast|afn|arcp|contract|reassoc|nsz|fpmath|amdgcn\.(?:rcp|sqrt|fdiv))\b", assembly["llir"])
    )
    return found + [
        f"denormals of {size} bits" for size in ("32", "16_64") if f"denorm_mode_{size} 3" not in assembly["amdgcn"]
    ]


def problems(chip):
    target, shared_bytes = CHIPS[chip]
    device, found = Noting(tuning_for(shared_bytes)), {}
    probe._PASS_ROWS = (1, 2, 29)  # one pass for each tile
    for case in CASES:
        for check in checks_for(probe.make_probe(*case).plan, device, compile=True).values():
            check()
    for variant in device.variants:
        binary = compile_variant(variant, target)
        name = " ".join([variant.kernel.__name__, *(f"{name}={value}" for name, value in variant.constants)])
        found[name] = inexact(binary.asm) + ["too much shared memory"] * (binary.metadata.shared > shared_bytes)
        if dict(variant.constants).get("BITS") and dict(variant.constants).get("SPLITS") == 1:
            text = binary.asm.get("ptx") or binary.asm["amdgcn"]
            found[name] += [] if re.search(r"mma.*s8\.s8|v_[mw][fm]ma_i32", text) else ["no integer matrix unit"]
    return found


if __name__ == "__main__":
    print(json.dumps(problems(sys.argv[1])))
