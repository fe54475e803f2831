import dataclasses

import numpy as np
import pytest
from support import load_tiny
from tiny_checkpoints import save_tiny_llama

import samebits
from samebits.api.source import tiny_source
from samebits.backends.cpu import bandwidth
from samebits.backends.cpu.weights import weight_bytes
from samebits.native.isa import available_isas
from samebits.native.library import load_library
from samebits.tools.bench import Bench, Workload, bytes_per_pass
from samebits.tools.draft_bench import summarise


def test_the_prefix_cache_never_helps_a_timed_prompt(monkeypatch):
    with samebits.load(tiny_source(), threads=1) as model:
        generate, outputs = model.generate, []

        def recorded(prompts, **options):
            outputs.extend(generate(prompts, **options))
            return outputs[-len(prompts) :]

        monkeypatch.setattr(model, "generate", recorded)
        Bench(model, Workload(prompt_tokens=70, context=9, max_tokens=5, batch=1, runs=2)).measure()
    shapes = [(each.stats.prompt_tokens, each.stats.cached_tokens, each.stats.generated_tokens) for each in outputs]
    assert shapes == [(70, 0, 1), *[(70, 0, 1), (9, 0, 5)] * 2]


def test_a_batch_is_not_timed_with_its_prefill_mixed_in():
    with samebits.load(tiny_source(), prefix_cache=False) as model, pytest.raises(samebits.InputError, match="prefix"):
        Bench(model, Workload(prompt_tokens=4, context=9, max_tokens=2, batch=2, runs=1)).measure()


def test_bytes_count_the_head_and_the_cache_but_not_a_table_that_is_only_looked_up(tmp_path):
    plans = []
    for tied in (True, False):
        with samebits.load(save_tiny_llama(tmp_path / str(tied), tie_word_embeddings=tied)) as model:
            plans.append(model.runtime.backend.plan)
    workload = Workload(prompt_tokens=1, context=100, max_tokens=20, batch=3, runs=1)
    keys_and_values = 3 * 110 * (2 * 2 * 2 * 18 * 2)  # per token: layers, key and value, heads, head size, float16
    assert [bytes_per_pass(plan, workload) for plan in plans] == [weight_bytes(plans[0]) + keys_and_values] * 2


@pytest.mark.parametrize("prefetches", [False, True])
@pytest.mark.parametrize("streams", bandwidth.STREAMS)
def test_the_bandwidth_kernels_read_every_byte_they_count(streams, prefetches):
    words = np.random.default_rng(0).integers(1 << 32, size=1024, dtype=np.uint32)
    library = load_library(bandwidth.define_bandwidth, available_isas()[0])
    read = library.function(bandwidth.kernel_name(streams, prefetches), 3)
    assert read(words.ctypes.data, 640, 1024) == words[: 160 * streams].sum(dtype=np.uint32)


def test_a_reply_that_looped_is_left_out_of_the_speeds(model):
    varied, looped = (model.generate("a", max_tokens=41, temperature=1, seed=1, logit_bias=b) for b in ({}, {7: 99}))
    timed = [dataclasses.replace(each.stats, decode_seconds=s) for each in (varied, looped) for s in (1.0, 4.0)]
    speeds = summarise([tuple(timed[:2]), (dataclasses.replace(timed[2], decode_seconds=0.01), timed[3])])
    assert dataclasses.astuple(speeds)[:4] == (1, 1, len(varied.token_ids) - 1, (len(varied.token_ids) - 1) / 4)


def test_bytes_count_only_the_chosen_experts_and_what_a_window_sees():
    def counted(name, context=1, **config):
        with load_tiny(name, config=config) as model:
            return bytes_per_pass(model.runtime.backend.plan, Workload(1, context, 2, 1, 1))

    assert counted("mixtral", num_local_experts=20) == pytest.approx(counted("mixtral", num_local_experts=2))
    assert counted("mistral") < counted("mistral", 100) == counted("mistral", 400)
