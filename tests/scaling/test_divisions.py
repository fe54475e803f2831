"""What each rank is given, with no processes."""

import pytest
from support import load_tiny, tiny

from samebits import InputError
from samebits.api.source import synthetic_source
from samebits.api.weights import choose_formats
from samebits.backends.cpu.weights import weight_bytes
from samebits.backends.interface import Plan
from samebits.parallel.pipeline import by_layers
from samebits.parallel.tensor import by_columns
from samebits.program import ops

SMOLLM_135M = {
    **{"model_type": "llama", "num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536},
    **{"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152, "tie_word_embeddings": True},
}


def plan_of(source):
    dtypes = {name: tensor.dtype for name, tensor in source.tensors.items()}
    return Plan(source.program, choose_formats(source.program, dtypes, None), "float16")


def test_each_of_two_ranks_holds_little_more_than_half():
    plan = plan_of(synthetic_source("tied", SMOLLM_135M))
    for shares in (by_columns(plan, 2), by_layers(plan.program, 2)(plan)):
        assert max(weight_bytes(share.plan) for share in shares) <= 0.55 * weight_bytes(plan)
        assert sum(share.plan.layout.bytes_for(9) for share in shares) == plan.layout.bytes_for(9)


def test_a_layer_takes_four_gathers(family):
    plan = plan_of(tiny(family))
    for share in by_columns(plan, 3):
        gathers = sum(isinstance(op, ops.Gather | ops.Experts) for op in share.plan.program.ops)
        assert gathers <= 4 * (len(plan.program.taps) - 1) + 2  # and the embedding and the logits


def test_more_ranks_than_layers_are_refused():
    with pytest.raises(InputError, match="2 layers fill at most 3 ranks"):
        by_layers(tiny().program, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tensor_parallel": 2}, "number of processes is 1: start them with `torchrun --nproc-per-node 2"),
        ({"tensor_parallel": 2, "pipeline_parallel": 2}, "not both"),
        ({"pipeline_parallel": 0}, "pipeline_parallel must be"),
        ({"tensor_parallel_size": 2}, "tensor_parallel"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        load_tiny(**options)


def test_one_rank_needs_no_torchrun(model):
    with load_tiny(tensor_parallel=1) as alone:
        assert alone.generate([1], max_tokens=2).digest == model.generate([1], max_tokens=2).digest
