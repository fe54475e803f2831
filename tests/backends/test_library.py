"""Compiling kernels, and keeping them on disk."""

import logging

import pytest

from samebits.backends.cpu.attention import define_attention
from samebits.backends.cpu.interpreter import define_interpreter
from samebits.backends.cpu.matmul import define_matmul
from samebits.native import library
from samebits.native.isa import ISAS, PORTABLE
from samebits.native.values import I64


def define_double(module):
    @module.function(I64)
    def double(x):
        return x + x


@pytest.fixture
def compiles(tmp_path, monkeypatch, caplog):
    """Loads a kernel as a new process would, and says whether that compiled it."""
    monkeypatch.setenv("SAMEBITS_CACHE", str(tmp_path / "cache"))

    def load():
        caplog.clear()
        with monkeypatch.context() as patch, caplog.at_level(logging.INFO, "samebits"):
            patch.setattr(library, "_loaded", {})
            assert library.load_library(define_double, PORTABLE).function("double", 1)(21) == 42
        return "Compiling kernels" in caplog.text

    return load


@pytest.mark.parametrize(
    "damage",
    [lambda code: b"", lambda code: code[:-9], lambda code: code[:100] + bytes([code[100] ^ 1]) + code[101:]],
    ids=["empty", "cut off", "one bit"],
)
def test_a_corrupt_object_file_is_compiled_again(tmp_path, compiles, damage):
    assert compiles() and not compiles()
    (file,) = tmp_path.rglob("*.o")
    file.write_bytes(damage(file.read_bytes()))
    assert compiles() and not compiles()


def test_kernels_work_without_a_writable_cache(tmp_path, compiles):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert compiles() and compiles()


def arm_assembly(name, define, *options):
    machine = library.target_machine(ISAS[name], "aarch64-linux-gnu")
    return machine.emit_assembly(library.optimised_module(define, ISAS[name], options, machine))


@pytest.mark.parametrize("name", ["neon", "neon-dot"])
def test_only_neon_dot_uses_sdot(name):
    assert ("sdot" in arm_assembly(name, define_matmul, "int4")) == (name == "neon-dot")


@pytest.mark.parametrize(
    ("define", "options", "instruction"), [(define_attention, ["float16"], "fmla"), (define_interpreter, [], "isb")]
)
def test_neon_modules_cross_compile(define, options, instruction):
    assert instruction in arm_assembly("neon", define, *options)
