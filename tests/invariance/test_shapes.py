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


def assert_devices_agree(family, weights, config, rows, kv_dtype="float16", **settings):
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
def test_random_shapes(family, weights, config, rows, kv_dtype, threads, chunk_size):
    assert_devices_agree(family, weights, config, rows, kv_dtype, threads=threads, chunk_size=chunk_size)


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
def test_matrix_extremes(family, weights, config, rows):
    assert_devices_agree(family, weights, config, rows, threads=3)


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
def test_attention_and_row_extremes(family, weights, kv_dtype, config, rows):
    assert_devices_agree(family, weights, config, rows, kv_dtype, threads=2)
