"""What only a real GPU can show. `pytest --gpu tests/gpu` needs no download."""

import threading

import numpy as np
import pytest
import torch
from drafters import Babbler, Seer, assert_same_replies
from goldens import FAMILY_CASES, TINY_CASES, load_case, measure, recorded
from invariance.test_extreme_values import DOUBTFUL, FINITE, POISON, poison, result
from invariance.test_shapes import shape
from support import SAMPLED, assert_same_bits, bits, load_tiny, outcome, some_ids, tiny

import samebits
from samebits.backends import probe
from samebits.backends.gpu.device import current_device
from samebits.backends.gpu.self_check import prove
from samebits.numerics.formats import GROUPED_FORMATS
from samebits.tools.verify import verify_model

pytestmark = pytest.mark.usefixtures("real_gpu")


@pytest.mark.parametrize("case", [*TINY_CASES, *FAMILY_CASES])
def test_golden_digests_with_and_without_graphs(case):
    for compile in (True, False):
        with load_case(case, compile=compile) as model:
            assert model.device == "cuda"
            assert measure(case, model) == recorded()[case]


@pytest.mark.parametrize("name", GROUPED_FORMATS)
def test_every_format_passes_the_self_check(name):
    prove(probe.make_probe("other", name, "float16").plan, current_device(), compile=True)


def test_every_path(state_kind):
    report = verify_model(tiny(state_kind), {})
    assert not report.failures
    assert {"cuda", "reference"} <= {row.device for row in report.rows}


def on_both(use, *arguments, **options):
    for device in ("cuda", "cpu"):
        with load_tiny(*arguments, device=device, **options) as model:
            yield use(model)


@pytest.mark.parametrize("weights", ["bfloat16", "bf16", "int8", "int4"])
@pytest.mark.parametrize(
    "sizes", [(4096, 8, 1, 128, 11008, 32000), (960, 2, 7, 64, 4360, 150_001), (300, 1, 40, 256, 33, 50)], ids=str
)
def test_real_sizes(weights, sizes):
    config = shape(*sizes) | {"max_position_embeddings": 4096}
    prompts = [some_ids(length, length, below=50) for length in (1, 5, 64, 200, 2100, *range(9, 49))]

    def use(model):
        alone = [model.generate(prompt, max_tokens=3, **SAMPLED) for prompt in prompts[:5]]
        crowds = [model.generate(prompts[:count], max_tokens=4, seed=1, temperature=1) for count in (3, 8, 20, 45)]
        return [outcome(output) for outputs in (alone, *crowds) for output in outputs], model.logits(
            prompts[3]
        ).tobytes()

    found, expected = on_both(use, "llama", weights, config)
    assert found == expected


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("mamba", {"hidden_size": 768, "state_size": 16}),
        ("mamba2", {"hidden_size": 768, "num_heads": 24, "head_dim": 64, "state_size": 128, "n_groups": 1}),
        ("qwen3_moe", {"hidden_size": 384, "num_experts": 130, "num_experts_per_tok": 8, "moe_intermediate_size": 96}),
        ("mixtral", {"hidden_size": 384, "num_local_experts": 4, "intermediate_size": 700}),
    ],
)
def test_real_sizes_of_other_families(name, config):
    def use(model):
        prompts = [some_ids(length, length) for length in (1, 400, *range(2, 70))]
        return [outcome(output) for output in model.generate(prompts, max_tokens=4, **SAMPLED)]

    found, expected = on_both(use, name, "bfloat16", config)
    assert found == expected


def test_trees_of_drafts_in_a_batch(family):
    prompts, options = [some_ids(length, length) for length in (3, 58, 120)], {"max_tokens": 40, **SAMPLED}
    with load_tiny(family, device="cpu") as model:
        expected = model.generate(prompts, **options)
    for draft in (Seer(expected, mistakes=0.4), Babbler(), "self"):
        with load_tiny(family, device="cuda", draft=draft, draft_tokens=9) as model:
            assert_same_replies(model.generate(prompts, **options), expected)


@pytest.mark.parametrize("weights", ["bfloat16", "float32", "int4"])
def test_extreme_values(weights):
    kv_dtype = "float32" if weights == "float32" else "float16"
    for case, edit in (FINITE | DOUBTFUL).items():
        found, expected = (result(weights, edit, kv_dtype=kv_dtype, device=device) for device in ("cuda", "cpu"))
        assert found == expected, case


def test_a_nan_never_reaches_earlier_rows():
    ids = [*some_ids(9), POISON, 1, 2]
    with load_tiny(device="cpu") as clean, load_tiny(edit=poison, device="cuda") as model:
        with pytest.raises(samebits.NonFiniteError, match="after token 9 "):
            model.score(ids)
        assert bits(model.score(ids[:10]).logprobs[1:]) == bits(clean.score(ids[:10]).logprobs[1:])


def test_results_outlive_later_passes():
    with load_tiny(device="cuda") as model:
        kept = [model.logits([1, 2]), model.hidden_states([1, 2]), model.cursor().extend([1, 2]).logprobs()]
        copies = [array.copy() for array in kept]
        model.logits([3, 4]), model.hidden_states([3, 4]), model.cursor().extend([3, 4]).logprobs()
    for array, copy in zip(kept, copies, strict=True):
        assert_same_bits(array, copy)


def test_updated_weights_reach_recorded_graphs():
    def use(model):
        before = model.logits([1, 2])
        model.update_weights({"model.layers.0.mlp.down_proj.weight": np.full((102, 300), 0.01, np.float32)})
        return np.stack([before, model.logits([1, 2])])

    found, expected = on_both(use, "llama", "int4")
    assert_same_bits(found, expected)
    assert not np.array_equal(*found)


def test_the_callers_own_work_on_the_gpu_goes_on_meanwhile():
    done, sums = threading.Event(), []

    def work():
        while not done.is_set():
            sums.append(torch.ones(1 << 10 << len(sums) % 12, device="cuda").mean().item())

    thread = threading.Thread(target=work)
    thread.start()
    try:
        found, expected = on_both(lambda model: [model.logits(some_ids(1 << n)).tobytes() for n in range(8)])
    finally:
        done.set()
        thread.join()
    assert found == expected and set(sums) == {1.0}


def test_running_out_of_memory_names_the_sizes():
    with load_tiny(device="cuda", config=shape(64, 32, 1, 128)) as model:
        expected = model.logits([1, 2])
        torch.cuda.empty_cache()
        total = torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(torch.cuda.memory_reserved() / total)
        try:
            with pytest.raises(samebits.MemoryLimitError, match=r"no room for [\d.,]+ [MG]B of .* GB is free"):
                model.generate([some_ids(1000, seed, below=50) for seed in range(64)], max_tokens=20, ignore_eos=True)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        assert_same_bits(model.logits([1, 2]), expected)
