"""Denormal, huge and non-finite values give the same bits, or the same failure, on every path."""

import numpy as np
import pytest
from support import FORMATS, SAMPLED, assert_idle, bits, load_tiny, outcome, some_ids

from samebits import NonFiniteError
from samebits.backends.choice import cpu_devices
from samebits.backends.interface import KV_DTYPES

SMALL = {"num_hidden_layers": 1, "hidden_size": 40, "intermediate_size": 40, "num_attention_heads": 2}
POISON = 299


def scaled(**factors):
    def edit(arrays):
        for part, factor in factors.items():
            (name,) = (name for name in arrays if part in name)
            arrays[name] *= np.float32(factor)

    return edit


def planted(part, value):
    def edit(arrays):
        (name,) = (name for name in arrays if part in name)
        arrays[name].flat[5] = value

    return edit


FINITE = {
    "denormal embeddings": scaled(embed_tokens=1e-38),
    "denormal activations": scaled(input_layernorm=1e-39, post_attention=1e-20),
    "denormal logits": scaled(lm_head=1e-39),
    "float16 denormals": scaled(k_proj=1e-5, v_proj=1e-5, o_proj=1e4),
    "around the negligible group": scaled(post_attention=4e-31, up_proj=1e4, lm_head=2e-30),
    "around the smallest bf16 operand": scaled(**{"model.norm": 1e-15, "lm_head": 1e-14}),
    "products that would be denormal": scaled(**{"model.norm": 1e-19, "lm_head": 1e-19}),
    "zero embeddings": scaled(embed_tokens=0),
    "zero attention": scaled(q_proj=0, v_proj=-0.0),
    "zero head": scaled(lm_head=-0.0),
    "sharp attention": scaled(q_proj=1e4, k_proj=1e3),
    "saturated gates": scaled(gate_proj=300),
    "spread logits": scaled(lm_head=1e4),
}
DOUBTFUL = {
    "squares overflow": scaled(embed_tokens=1e25),
    "values beyond float16": scaled(input_layernorm=3e4),
    "scores overflow": scaled(input_layernorm=1e19),
    "huge logits": scaled(lm_head=7e37),
    "huge products": scaled(post_attention=1e19),
    **{
        f"{value} in {part}": planted(part, value)
        for part in ("q_proj", "k_proj", "v_proj", "gate_proj", "lm_head", "input_layernorm")
        for value in (np.inf, np.nan)
    },
}


def result(weights, edit, **options):
    with np.errstate(over="ignore"), load_tiny("llama", weights, SMALL, edit, threads=1, **options) as model:
        try:
            ids = some_ids(5)
            return model.logits(ids).tobytes(), outcome(model.generate(ids, max_tokens=2, top_logprobs=2, **SAMPLED))
        except NonFiniteError as error:
            return str(error)


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize("case", [*FINITE, *DOUBTFUL])
def test_devices_agree(case, weights):
    edit, kv_dtype = (FINITE | DOUBTFUL)[case], "float32" if weights in ("float32", "int8") else "float16"
    expected = result(weights, edit, kv_dtype=kv_dtype, device="reference")
    if case in FINITE or case.startswith("nan"):
        assert isinstance(expected, str) == (case not in FINITE)
    for device in cpu_devices():
        assert result(weights, edit, kv_dtype=kv_dtype, device=device) == expected, device


def test_values_beyond_float16_say_what_to_do():
    edit = scaled(v_proj=1e6)
    assert 'kv_dtype="float32"' in result("bfloat16", edit)
    assert np.isfinite(np.frombuffer(result("bfloat16", edit, kv_dtype="float32")[0], np.float32)).all()


def poison(arrays):
    arrays["model.embed_tokens.weight"][POISON] = np.nan


@pytest.mark.parametrize("kv_dtype", KV_DTYPES)
@pytest.mark.parametrize("device", cpu_devices())
def test_a_nan_fails_only_its_own_request(device, kv_dtype):
    healthy, options = some_ids(20), {"max_tokens": 5, "logit_bias": {POISON: -np.inf}}
    prompts = [healthy[:4], [*healthy[:9], POISON, 1], healthy]
    with load_tiny(kv_dtype=kv_dtype) as clean, load_tiny(edit=poison, device=device, kv_dtype=kv_dtype) as model:
        expected = [outcome(clean.generate(prompt, **options)) for prompt in prompts[::2]]
        with pytest.raises(NonFiniteError, match="input 1") as raised:
            model.generate(prompts, **options)
        assert raised.value.results[1] is None
        assert [outcome(output) for output in raised.value.results[::2]] == expected
        after = [*healthy[:9], 3]  # continues on a page whose later positions hold NaN
        assert outcome(model.generate(after, **options)) == outcome(clean.generate(after, **options))
        assert_idle(model)


@pytest.mark.parametrize("chunk_size", [1, 4, 512])
@pytest.mark.parametrize("device", cpu_devices())
def test_a_nan_never_reaches_earlier_rows(device, chunk_size):
    ids = [*some_ids(9), POISON, 1, 2]
    with load_tiny() as clean, load_tiny(edit=poison, device=device, chunk_size=chunk_size) as model:
        with pytest.raises(NonFiniteError, match="after token 9 "):
            model.score(ids)
        assert bits(model.score(ids[:10]).logprobs[1:]) == bits(clean.score(ids[:10]).logprobs[1:])
