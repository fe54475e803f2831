"""The formats that only come from files give the reference's bits on every path."""

import dataclasses
import itertools
import json
from importlib import resources

import pytest
from support import CODED_FORMATS, SAMPLED, assert_same_bits, load_plain, outcome, some_ids, tiny

from samebits.backends import probe
from samebits.backends.choice import cpu_devices
from samebits.program import ops
from samebits.tensors import CodedTensor

IDS = some_ids(31)
CONFIG = {"num_hidden_layers": 1, "hidden_size": 258, "intermediate_size": 1100}  # just over a block, and over a slab
SETTINGS = [
    {"cache": False, "compile": False},
    {"threads": 3, "chunk_size": 5, "max_batch": 1},
    {"draft": "self", "draft_tokens": 3},
    *({"device": device} for device in cpu_devices()),
]


def workload(source, **settings):
    with load_plain(source, **settings) as model:
        assert model.device == settings.get("device", cpu_devices()[0])
        replies = model.generate([IDS[:9], IDS[3:5]], max_tokens=5, ignore_eos=True, hidden_states=[0], **SAMPLED)
        return [outcome(reply) for reply in replies], model.logits(IDS).tobytes(), model.fingerprint


@pytest.mark.parametrize("weights", CODED_FORMATS)
def test_no_setting_changes_a_bit(weights):
    source = tiny("llama", weights, **CONFIG)
    expected = workload(source, device="reference")
    for settings in SETTINGS:
        assert workload(source, **settings) == expected, settings


def mixed(family):
    """Matrix after matrix takes the next format, so layers differ from each other too."""
    sources = [tiny(family, weights) for weights in ("q4_k", "q4_k", "q6_k", "float16", "q5_0")]
    tensors = {name: each.tensors[name] for name, each in zip(sources[0].tensors, itertools.cycle(sources))}
    return dataclasses.replace(sources[0], tensors=tensors)


@pytest.mark.parametrize("family", ["llama", "mixtral", "gpt2", "mamba"])
def test_matrices_used_together_may_differ_in_format(family):
    source = mixed(family)
    with load_plain(source) as model, load_plain(source, device="reference") as reference:
        assert_same_bits(model.logits(IDS), reference.logits(IDS))
        formats = model.runtime.backend.plan.formats
    linear = [name for op in source.program.ops if isinstance(op, ops.Linear) for name in op.matrices]
    assert all((formats[name] == "float16") != isinstance(source.tensors[name], CodedTensor) for name in linear)


@pytest.mark.parametrize("weights", ["q5_0", "q4_1", "q5_k", "q6_k"])
def test_the_drafters_copy_is_made_from_the_right_values(weights):
    with load_plain(tiny("llama", weights), draft="self", draft_tokens=1) as model:
        stats = model.generate(IDS, max_tokens=80, ignore_eos=True).stats
    assert stats.accepted_tokens > stats.drafted_tokens / 3  # by chance, 1 in 300


@pytest.mark.parametrize("weights", ["q5_0", "q4_k", "q6_k"])
def test_shipped_digests_are_the_references(weights):
    shipped = json.loads(resources.files("samebits.backends").joinpath("probe_digests.json").read_bytes())
    assert probe.reference_digests("common", weights, "float16") == shipped[f"common {weights} float16"]
