"""Every kernel compiles for four chips, to exact instructions only. The interpreter cannot show that."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from assembly import CHIPS, inexact

EXACT_AMD = {"amdgcn": "denorm_mode_32 3\ndenorm_mode_16_64 3\nv_fmac_f32_e32 v0, v1, v2\n", "llir": "fadd float"}


@pytest.mark.parametrize("chip", CHIPS)
def test_assembly(chip):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).with_name("assembly.py"), chip]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    problems = json.loads(result.stdout)
    assert {name: found for name, found in problems.items() if found} == {}
    assert {name.split()[0] for name in problems} == kernel_names()


def kernel_names():
    """A kernel lets the next one start, and a function that it calls does not."""
    folder = Path(__file__).parents[2] / "src/samebits/backends/gpu/kernels"
    sources = "".join(file.read_text(encoding="utf-8") for file in folder.glob("*.py") if file.stem != "common")
    functions = sources.split("\ndef ")[1:]
    return {text.partition("(")[0] for text in functions if "begin(SM)" in text or "let_next_start(SM)" in text}


@pytest.mark.parametrize(
    "line",
    [
        "div.full.f32 %r1, %r2, %r3;",
        "@%p1 ex2.approx.ftz.f32 %r1, %r2;",
        "add.f32 %r1, %r2, %r3;",  # which the assembler may contract
        "fma.rn.ftz.f32 %r1, %r2, %r3, %r4;",
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%r1};",
    ],
)
def test_inexact_ptx_is_found(line):
    assert inexact({"ptx": f"\tfma.rn.f32 %r1, %r2, %r3, %r4;\n\t{line}\n"}) == [line.removeprefix("@%p1 ").split()[0]]


@pytest.mark.parametrize(
    "fault",
    [
        {"amdgcn": EXACT_AMD["amdgcn"] + "v_mfma_f32_16x16x4_f32 a0, v1\n"},
        {"amdgcn": EXACT_AMD["amdgcn"] + "v_exp_f32_e32 v0, v1\n"},
        {"amdgcn": EXACT_AMD["amdgcn"].replace("32 3", "32 0")},
        {"llir": "fdiv arcp float"},
    ],
)
def test_inexact_amd_code_is_found(fault):
    assert not inexact(EXACT_AMD) and inexact(EXACT_AMD | fault)
