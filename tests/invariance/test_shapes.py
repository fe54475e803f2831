"""Every instruction set gives the reference's bits, whatever the shape."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from properties import seeded
from support import FORMATS, assert_same_bits, load_tiny, some_ids

from samebits.backends.choice import cpu_devices
from samebits.backends.interface import KV_DTYPES


def shape(width=40, key_heads=1, group=2, head_size=8, mlp=33, vocabulary=50):
    return {
        "num_hidden_layers": 1,
        "hidden_size": width,
        "num_key_value_heads": key_heads,
        "num_attention_heads": key_heads * group,
        "head_dim": head_size,
        "intermediate_size": mlp,
        "vocab_size": vocabulary,
        "max_position_embeddings": 1024,
    }


def assert_devices_agree(weights, config, rows, kv_dtype="float16", family="llama", **settings):
    ids = some_ids(rows, below=config["vocab_size"])

    def results(**options):
        with load_tiny(family, weights, config, kv_dtype=kv_dtype, **options) as model:
            return model.logits(ids), model.cursor().extend(ids).logprobs()

    expected = results(device="reference")
    for device in cpu_devices():
        for found, right in zip(results(device=device, **settings), expected, strict=True):
            assert_same_bits(found, right)


@seeded(25)
@given(
    weights=st.sampled_from(FORMATS),
    config=st.builds(
        shape,
        width=st.integers(1, 300),
        key_heads=st.integers(1, 3),
        group=st.integers(1, 7),
        head_size=st.integers(1, 40).map(lambda pairs: 2 * pairs),
        mlp=st.integers(1, 600),
        vocabulary=st.integers(2, 400),
    ),
    rows=st.integers(1, 80),
    kv_dtype=st.sampled_from(KV_DTYPES),
    threads=st.integers(1, 4),
    chunk_size=st.integers(1, 80),
)
def test_random_shapes(weights, config, rows, kv_dtype, threads, chunk_size):
    assert_devices_agree(weights, config, rows, kv_dtype, threads=threads, chunk_size=chunk_size)


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize(
    ("config", "rows"),
    [
        pytest.param(shape(width=257, mlp=1025), 14, id="k just over 256 and 1024"),
        pytest.param(shape(width=32, mlp=2400), 30, id="k over 2048"),
        pytest.param(shape(vocabulary=5003), 3, id="many outputs"),
        pytest.param(shape(width=1, mlp=1, head_size=2, group=1, vocabulary=1), 2, id="smallest"),
    ],
)
def test_matrix_extremes(weights, config, rows):
    assert_devices_agree(weights, config, rows, threads=3)


@pytest.mark.parametrize(
    ("weights", "kv_dtype", "config", "rows"),
    [
        pytest.param("bfloat16", "float16", shape(head_size=256), 67, id="head of 256"),
        pytest.param("bfloat16", "float32", shape(head_size=254, group=3), 35, id="head of 254"),
        pytest.param("bfloat16", "float16", shape(head_size=128, key_heads=2, group=4), 35, id="head of 128"),
        pytest.param("bfloat16", "float16", shape(head_size=64, group=1, key_heads=5), 67, id="no groups"),
        pytest.param("bfloat16", "float32", shape(group=128, head_size=4), 67, id="group of 128"),
        pytest.param("bfloat16", "float16", shape(), 530, id="more rows than a chunk"),
        pytest.param("int4", "float32", shape(width=70, mlp=300), 270, id="hundreds of quantised rows"),
    ],
)
def test_attention_and_row_extremes(weights, kv_dtype, config, rows):
    assert_devices_agree(weights, config, rows, kv_dtype, threads=2)


@seeded(25)
@given(
    weights=st.sampled_from(FORMATS),
    rows=st.integers(1, 140),
    window=st.integers(1, 100),
    group=st.sampled_from([1, 2, 5, 33]),
    chunk_size=st.integers(1, 140),
)
def test_random_windows(weights, rows, window, group, chunk_size):
    config = shape(group=group, head_size=6) | {"sliding_window": window}
    assert_devices_agree(weights, config, rows, family="mistral", threads=2, chunk_size=chunk_size)


@seeded(20)
@given(
    weights=st.sampled_from(FORMATS),
    rows=st.integers(1, 60),
    experts=st.integers(1, 20),
    chosen=st.integers(1, 8),
    width=st.integers(1, 300),
    inner=st.integers(1, 300),
    normalised=st.booleans(),
)
def test_random_mixtures(weights, rows, experts, chosen, width, inner, normalised):
    mixture = {"num_experts": experts, "num_experts_per_tok": min(chosen, experts), "moe_intermediate_size": inner}
    config = shape(width) | mixture | {"norm_topk_prob": normalised}
    assert_devices_agree(weights, config, rows, family="qwen3_moe", threads=3)


@pytest.mark.parametrize("weights", ["float32", "int4"])
def test_an_expert_with_hundreds_of_rows(weights):
    config = shape(mlp=1100) | {"num_local_experts": 2, "num_experts_per_tok": 2}
    assert_devices_agree(weights, config, 200, family="mixtral", threads=3)


@seeded(25)
@given(
    family=st.sampled_from(["mamba", "mamba2"]),
    rows=st.integers(1, 30),
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 70)),
    state=st.integers(1, 40),
    taps=st.integers(1, 6),
    chunk_size=st.integers(1, 30),
)
def test_random_recurrences(family, rows, sizes, state, taps, chunk_size):
    groups, heads, head_size = sizes
    config = {"hidden_size": groups * heads * head_size, "expand": 1, "state_size": state, "conv_kernel": taps}
    config |= {"num_heads": groups * heads, "n_groups": groups, "head_dim": head_size, "vocab_size": 50}
    assert_devices_agree("bfloat16", config, rows, family=family, threads=2, chunk_size=chunk_size)
