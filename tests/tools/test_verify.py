import dataclasses
import weakref

import numpy as np
import pytest
from support import tiny

from samebits.api import memory
from samebits.api.source import tiny_source
from samebits.backends import choice, self_check
from samebits.backends.cpu.backend import CpuBackend
from samebits.backends.reference import ReferenceBackend
from samebits.tensors import ArrayTensor
from samebits.tools import paths, verify

PROMPT = "Sums of floats"
FASTEST = choice.cpu_devices()[0]


@pytest.fixture
def check(monkeypatch):
    """Verifies the baselines and the paths named."""

    def run(*names, prompt=PROMPT):
        kept = {"plain", "plain, few tokens", *names}
        monkeypatch.setattr(verify, "paths", lambda *facts: [p for p in paths.paths(*facts) if p.name in kept])
        return verify.verify_model(tiny_source(), {}, prompt)

    return run


def test_every_path_agrees_with_one_model_in_memory(monkeypatch):
    monkeypatch.setattr(paths, "cpu_devices", lambda: [FASTEST])  # the others would each need compiling
    load, backends = verify.load, weakref.WeakSet()

    def load_alone(*arguments, **options):
        assert not backends
        model = load(*arguments, **options)
        backends.add(model.runtime.backend)
        return model

    monkeypatch.setattr(verify, "load", load_alone)
    report = verify.verify_model(tiny_source(), {})
    assert report.failures == [] and report.rows[-1].device == "reference"
    assert len({digest for row in report.rows for digest in row.digests.values()}) == 4


@pytest.mark.parametrize("layer", [0, 2])
def test_a_wrong_weight_is_traced_to_its_layer(check, monkeypatch, layer):
    write = ReferenceBackend.write_weight

    def write_wrongly(self, name, tensor):
        values = tensor.read(0, tensor.shape[0])
        if name == f"model.layers.{layer}.self_attn.q_proj.weight":  # the first token's query cannot matter
            values = values[::-1].copy()
        write(self, name, ArrayTensor(values))

    monkeypatch.setattr(ReferenceBackend, "write_weight", write_wrongly)
    [row] = check("reference").failures
    assert (row.name, row.difference.layer, row.difference.token) == ("reference", layer + 1, 1)


def test_a_fault_that_shows_only_when_decoding_in_a_batch(check, monkeypatch):
    run, position = CpuBackend.run, len(PROMPT) + 5

    def run_wrongly(self, spans, hidden=False):
        result = run(self, spans, hidden)
        if len(spans) == 5 and spans[1].position == position:
            result.log_sums[1] += 1e-5
            if hidden:
                result.hidden[2:, 1, 0] = np.nextafter(result.hidden[2:, 1, 0], np.inf)
        return result

    monkeypatch.setattr(CpuBackend, "run", run_wrongly)
    [row] = check("in a batch", "streamed").failures
    assert (row.name, row.problem) == ("in a batch", f"layer 2 first differs at token {position} (greedy)")


def test_a_fault_in_sampling_is_not_blamed_on_a_layer(check, monkeypatch):
    monkeypatch.setattr(ReferenceBackend, "gumbel", lambda self, ids, key: ids * 1000.0)
    [row] = check("reference").failures
    assert dataclasses.astuple(row.difference)[:3] == ("sampled", verify.FEW_PROMPT_TOKENS, None)


def test_a_device_that_fell_back_does_not_pass(check, monkeypatch):
    faulty_op = self_check.faulty_op
    monkeypatch.setattr(
        self_check, "faulty_op", lambda isa, *plan: "matmul" if isa.name == "portable" else faulty_op(isa, *plan)
    )
    with pytest.warns(UserWarning, match="self-check"):
        [row] = check("cpu:portable").failures
    assert (row.name, row.device, row.digests) == ("cpu:portable", "reference", {})


@pytest.mark.parametrize("length", [4, 49, 60, 130])
def test_the_small_cache_really_pre_empts(check, monkeypatch, length):
    run, recomputed = CpuBackend.run, []

    def watch(self, spans, hidden=False):
        from_the_prompt = [span for span in spans if span.position < length and span.tokens[0] == ord("x")]
        recomputed.extend(span.position + len(span.tokens) > length for span in from_the_prompt)
        return run(self, spans, hidden)

    monkeypatch.setattr(CpuBackend, "run", watch)
    check(prompt="x" * length)
    assert not any(recomputed)
    assert check("eviction, pre-emption", prompt="x" * length).failures == []
    assert any(recomputed)


def test_a_fault_that_shows_only_in_drafted_rows(check, monkeypatch):
    run = CpuBackend.run

    def run_wrongly(self, spans, hidden=False):
        result = run(self, spans, hidden)
        if len(result.log_sums) > 1:
            result.log_sums[:] += 1e-5
        return result

    monkeypatch.setattr(CpuBackend, "run", run_wrongly)
    drafters = [f"draft: {name}" for name in ("lookup", "self", "jacobi", "lookahead", "a model", "nonsense")]
    assert [row.name for row in check("streamed", *drafters, prompt=verify.PROMPT).failures] == drafters


def test_a_drafter_that_does_not_fit_is_not_run(check, monkeypatch):
    monkeypatch.setattr(memory, "spare_memory", lambda *_: 100_000)
    report = check("draft: self")
    assert report.failures == [] and 'draft="self" needs' in report.rows[1].not_run


def test_each_way_of_remembering_passes(state_kind, monkeypatch):
    monkeypatch.setattr(paths, "cpu_devices", lambda: [FASTEST])
    assert verify.verify_model(tiny(state_kind), {}, PROMPT * 5).failures == []
