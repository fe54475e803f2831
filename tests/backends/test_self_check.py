"""Kernels that give wrong bits are named and never used."""

import json
from importlib import resources

import llvmlite.binding as llvm
import pytest
from support import assert_same_bits, load_tiny, some_ids, tiny

from samebits.backends import probe, self_check
from samebits.backends.choice import cpu_devices
from samebits.backends.cpu import lowering
from samebits.backends.cpu.experts import define_experts
from samebits.backends.cpu.extra_row_ops import define_extra_row_ops
from samebits.backends.cpu.recurrences import define_recurrences
from samebits.backends.cpu.row_ops import define_row_ops
from samebits.native.isa import available_isas
from samebits.native.library import Library, optimised_module, target_machine


@pytest.fixture
def plant(monkeypatch):
    """Compiles one function with one kind of instruction swapped for another, as a faulty compiler might."""

    def plant_fault(isas, define, function, instruction, wrong):
        load_library, faulty = lowering.load_library, {}

        def load(wanted, isa, *options):
            if wanted is not define or isa not in isas:
                return load_library(wanted, isa, *options)
            if (isa, options) not in faulty:
                machine = target_machine(isa)
                text = str(optimised_module(define, isa, options, machine))
                start = text.index(f"define i64 @{function}(")
                end = text.index("\n}\n", start)
                assert f" {instruction} " in text[start:end]
                text = text[:start] + text[start:end].replace(f" {instruction} ", f" {wrong} ") + text[end:]
                faulty[isa, options] = Library(isa, machine.emit_object(llvm.parse_assembly(text)))
            return faulty[isa, options]

        monkeypatch.setattr(lowering, "load_library", load)
        self_check.faulty_op.cache_clear()

    yield plant_fault
    self_check.faulty_op.cache_clear()


def logits_and_device(**options):
    with load_tiny(**options) as model:
        return model.logits(some_ids(6)), model.device


@pytest.mark.parametrize("op", ["rms_norm", "rope", "gated_silu"])
def test_a_faulty_kernel_is_named_and_the_next_path_is_used(plant, op):
    expected, _ = logits_and_device()
    best = available_isas()[0]
    plant([best], define_row_ops, op, "fmul", "fadd")
    with pytest.warns(UserWarning, match=f"the {best.name} kernel for {op} with bfloat16 weights failed"):
        found, device = logits_and_device()
    assert device == [*cpu_devices(), "reference"][1]
    assert_same_bits(found, expected)


def test_the_reference_takes_over_when_every_kernel_is_faulty(plant):
    expected, _ = logits_and_device()
    plant(available_isas(), define_row_ops, "rope", "fsub", "fadd")
    with pytest.warns(UserWarning, match="kernel for rope") as warned:
        found, device = logits_and_device()
    assert device == "reference" and len(warned) == len(cpu_devices())
    assert "slow reference" in str(warned[-1].message)
    assert_same_bits(found, expected)


@pytest.mark.parametrize(
    ("op", "define", "function", "family"),
    [
        ("gelu", define_extra_row_ops, "gelu", "gpt2"),
        ("convolve", define_recurrences, "convolve", "mamba"),
        ("scan", define_recurrences, "scan_heads", "mamba2"),
        ("scan", define_recurrences, "scan_channels", "mamba"),
        ("experts", define_experts, "route", "mixtral"),
    ],
)
def test_a_familys_own_kernels_are_checked(plant, op, define, function, family):
    expected, _ = logits_and_device(family=family)
    plant(available_isas()[:1], define, function, "fmul", "fadd")
    with pytest.warns(UserWarning, match=f"kernel for {op} with"):
        found, _ = logits_and_device(family=family)
    assert_same_bits(found, expected)


def test_only_programs_with_nothing_new_skip_the_second_probe(family):
    assert (probe.probes_for(tiny(family).program) == ["common"]) == (family in ("llama", "qwen2"))


@pytest.mark.parametrize("name", probe.PROBES)
@pytest.mark.parametrize("case", ["bfloat16 float16", "int8 float32", "int4 float16"])
def test_shipped_digests_are_the_references(name, case):
    shipped = json.loads(resources.files("samebits.backends").joinpath("probe_digests.json").read_bytes())
    assert probe.reference_digests(name, *case.split()) == shipped[f"{name} {case}"]
