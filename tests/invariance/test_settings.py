"""No load option from `device` on changes a bit, in any weight format or kv_dtype."""

import functools

import pytest
from support import FORMATS, SAMPLED, Passes, bits, load_tiny, outcome, some_ids

from samebits.backends.choice import cpu_devices
from samebits.backends.interface import KV_DTYPES

IDS = some_ids(70)
SETTINGS = [
    {"cache": False},
    {"prefix_cache": False},
    {"compile": False},
    {"compile": False, "threads": 3, "chunk_size": 9},
    {"max_batch": 1},
    *({"threads": threads} for threads in (2, 3, 4)),
    *({"chunk_size": size} for size in (1, 3, 13, 63, 64, 65)),
    *({"device": device} for device in [*cpu_devices(), "reference"]),
]


def workload(model):
    options = {"max_tokens": 4, "ignore_eos": True, "top_logprobs": 3}
    replies = model.generate([IDS[:62], IDS[3:6]], hidden_states=[0, -1], **options, **SAMPLED)
    return {
        "replies": [outcome(reply) for reply in [*replies, model.generate(IDS[:62], **options)]],
        "logits": model.logits(IDS).tobytes(),
        "hidden_states": model.hidden_states(IDS[:5]).tobytes(),
        "score": bits(model.score(IDS[60:], context=IDS[:60]).logprobs),
        "fingerprint": model.fingerprint,
    }


@functools.cache
def plain(weights, kv_dtype):
    with load_tiny("llama", weights, kv_dtype=kv_dtype, threads=1) as model:
        return workload(model)


@pytest.mark.parametrize("setting", SETTINGS, ids=str)
@pytest.mark.parametrize("kv_dtype", KV_DTYPES)
@pytest.mark.parametrize("weights", FORMATS)
def test_setting_changes_nothing(weights, kv_dtype, setting):
    with load_tiny("llama", weights, kv_dtype=kv_dtype, **setting) as model:
        assert model.device == setting.get("device", cpu_devices()[0])
        assert workload(model) == plain(weights, kv_dtype)


def test_the_workload_tells_different_models_apart():
    results = [plain(weights, kv_dtype) for weights in FORMATS for kv_dtype in KV_DTYPES]
    assert len({result["logits"] for result in results}) == len(results)


@pytest.mark.parametrize(
    ("setting", "rows"), [({}, [10, 1, 1]), ({"chunk_size": 4}, [4, 4, 2, 1, 1]), ({"cache": False}, [10, 11, 12])]
)
def test_settings_really_change_the_passes(setting, rows):
    with load_tiny(**setting) as model:
        passes = Passes(model)
        model.generate(IDS[:10], max_tokens=3, ignore_eos=True)
        assert passes.rows == rows
