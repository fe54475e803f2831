"""Under Triton's interpreter, with exact fma and dot, the kernels give the reference's bits."""

import numpy as np
import pytest
from drafters import Seer, assert_same_replies
from invariance.test_extreme_values import DOUBTFUL, FINITE, POISON, SMALL, poison
from invariance.test_shapes import shape
from support import SAMPLED, assert_same_bits, bits, load_tiny, some_ids

from samebits import NonFiniteError
from samebits.backends import probe
from samebits.backends.gpu.backend import GpuBackend
from samebits.backends.gpu.tuning import Tuning
from samebits.backends.interface import PageTable, Plan, Span
from samebits.backends.reference import ReferenceBackend
from samebits.models.synthetic import synthetic_tensors
from samebits.numerics.formats import GROUPED_FORMATS
from samebits.program import ProgramBuilder
from samebits.tensors import FLOAT_TYPES


@pytest.fixture(autouse=True)
def quiet(interpreted):
    with np.errstate(all="ignore"):
        yield


def assert_probe_agrees(small, backend):
    assert probe.probe_digests(small, backend) == probe.probe_digests(small, ReferenceBackend(small.plan))


@pytest.mark.parametrize("case", ["common int8 float32", "other int4 float16", "fused bfloat16 float16"])
def test_every_op(interpreted, monkeypatch, case):
    monkeypatch.setattr(probe, "_PASS_ROWS", (1, 61, 4, 3))
    small = probe.make_probe(*case.split())
    assert_probe_agrees(small, GpuBackend(small.plan, interpreted, 64, probe.PAGES))


def product_probe(name, width):
    b = ProgramBuilder(75, context=128)
    b.tap(x := b.embed("table.weight", width, "x"))
    program = b.finish(b.convolve(x, "convolution", 2, False, False, "mixed"), "table")
    return probe.Probe(Plan(program, {"table.weight": name}, "float16"), ["embed"])


@pytest.mark.parametrize("name", [*FLOAT_TYPES, "bf16", *GROUPED_FORMATS])
def test_every_format(interpreted, monkeypatch, name):
    monkeypatch.setattr(probe, "_PASS_ROWS", (2, 6))
    small = product_probe(name, 800 if name in GROUPED_FORMATS else 290)
    assert_probe_agrees(small, GpuBackend(small.plan, interpreted, 8, probe.PAGES))


@pytest.mark.parametrize(
    ("name", "tile"),
    [*(("bfloat16", tile) for _, tile in Tuning().float_tiles), *(("int4", tile) for _, tile in Tuning().coded_tiles)],
)
def test_the_tiles_that_a_gpu_uses(interpreted, monkeypatch, name, tile):
    monkeypatch.setattr(probe, "_PASS_ROWS", (3,))
    small, tuning = product_probe(name, 290), Tuning(float_tiles=((0, tile),), coded_tiles=((0, tile),))
    assert_probe_agrees(small, GpuBackend(small.plan, interpreted, 8, probe.PAGES, tuning=tuning))


def test_each_family(family):
    def reply(device):
        with load_tiny(family, "int8" if family != "llama" else "bfloat16", device=device) as model:
            assert model.device == device
            return model.generate([some_ids(6)], max_tokens=2, ignore_eos=True, hidden_states=[0, -1], **SAMPLED)

    assert_same_replies(reply("cuda"), reply("reference"))


@pytest.mark.parametrize(
    ("name", "config"), [("mistral", shape() | {"sliding_window": 4}), ("mamba", {"num_hidden_layers": 1})]
)
def test_trees_of_drafts_in_a_batch(name, config):
    prompts, options = [[1, 2], [3, 4, 5]], {"max_tokens": 6, "ignore_eos": True}
    with load_tiny(name, "int8", config, device="cpu") as model:
        expected = model.generate(prompts, **options)
    with load_tiny(name, "int8", config, device="cuda", draft=Seer(expected, mistakes=0.5), draft_tokens=3) as model:
        found = model.generate(prompts, **options)
    assert_same_replies(found, expected)
    assert sum(output.stats.accepted_tokens for output in found) > 0


def test_a_branch_copies_a_page_that_is_new_in_its_pass(interpreted):
    small = probe.make_probe("fused", "int8", "float16")
    spans = [Span([3, 4], 0, [PageTable([2])], 1), Span([5], 1, [PageTable([0], copy_from=2)], 1)]
    backends = GpuBackend(small.plan, interpreted, 8, probe.PAGES), ReferenceBackend(small.plan)
    for name, tensor in synthetic_tensors(small.plan.program.shapes).items():
        for backend in backends:
            backend.write_weight(name, tensor)
    assert_same_bits(*(backend.run(spans).logits for backend in backends))


def test_a_low_bit_copy_drafts():
    with load_tiny(config=shape(), device="cpu") as model:
        expected = model.generate([[1, 2]], max_tokens=6, ignore_eos=True)
    with load_tiny(config=shape(), device="cuda", draft="self", draft_tokens=2) as model:
        found = model.generate([[1, 2]], max_tokens=6, ignore_eos=True)
    assert_same_replies(found, expected)
    assert found[0].stats.accepted_tokens > 0


@pytest.mark.parametrize("case", ["denormal activations", "float16 denormals", "zero attention", "sharp attention"])
def test_extreme_values(case):
    def logits(device):
        with load_tiny("llama", "bfloat16", SMALL, FINITE[case], device=device) as model:
            return model.logits(some_ids(3))

    assert_same_bits(logits("cuda"), logits("reference"))


@pytest.mark.parametrize("case", ["values beyond float16", "inf in v_proj", "nan in lm_head"])
def test_values_that_are_not_finite_are_an_error(case):
    with load_tiny("llama", "int8", SMALL, DOUBTFUL[case], device="cuda") as model, pytest.raises(NonFiniteError):
        model.logits(some_ids(3))


def test_a_nan_never_reaches_earlier_rows():
    ids = [5, 6, 7, POISON, 1]
    with load_tiny(config=SMALL, device="cpu") as clean, load_tiny(config=SMALL, edit=poison, device="cuda") as model:
        with pytest.raises(NonFiniteError, match="after token 3 "):
            model.score(ids)
        assert bits(model.score(ids[:4]).logprobs[1:]) == bits(clean.score(ids[:4]).logprobs[1:])
