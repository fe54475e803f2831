"""Healthy and broken models, live in transformers or behind functions."""

import json

import numpy as np
import pytest
import torch
import transformers
from support import load_tiny, some_ids
from tiny_checkpoints import save_tiny

import samebits
from samebits.auditing import causes
from samebits.cli import main

PROMPTS = [some_ids(19, 41), some_ids(12, 42)]
ALIGNED = {"hidden_size": 96, "intermediate_size": 64}  # for transformers' kernel of experts
dtypes = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


@pytest.fixture
def live(tmp_path):
    def load(family="llama", dtype="float32"):
        folder = save_tiny(tmp_path, family, **ALIGNED if family == "mixtral" else {})
        return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)

    return load


def audit(model, compile=False):
    return samebits.audit(model, prompts=PROMPTS, compile=compile)


def assert_fault(check, cause, module):
    assert (check.verdict, check.cause, check.module) == ("fault", cause, module)


@dtypes
@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3_text", "mixtral", "mamba2"])
def test_healthy_models_have_no_fault(live, family, dtype):
    report = audit(live(family, dtype))
    assert not report.faults, report
    assert report.calibration == {"float32": "float64", "bfloat16": "float32"}[dtype]
    assert [check.name for check in report.checks if not check.verdict] == ["compile"]
    assert report["repeat"].verdict == "identical"
    assert (report.noise > 1e-3) == (dtype == "bfloat16")


@dtypes
def test_no_causal_mask_without_a_cache(live, dtype):
    def unmask(module, args, kwargs):
        if kwargs.get("cache", kwargs.get("past_key_values")) is None:
            hidden = kwargs["hidden_states"]
            return args, kwargs | {"attention_mask": hidden.new_zeros(1, 1, hidden.shape[1], hidden.shape[1])}

    model = live(dtype=dtype)
    model.model.layers[1].self_attn.register_forward_pre_hook(unmask, with_kwargs=True)
    report = audit(model)
    for name in ("causality", "cache"):
        assert_fault(report[name], causes.NO_CAUSAL_MASK, "model.layers.1.self_attn.o_proj")
    assert report["repeat"].verdict == "identical"


@dtypes
@pytest.mark.parametrize("rows", [1, -1])
def test_logits_read_one_row_off(live, dtype, rows):
    model = live(dtype=dtype)
    model.lm_head.register_forward_hook(lambda _, __, logits: logits.roll(rows, 1))
    assert_fault(audit(model)["cache"], causes.SHIFTED, "lm_head")


@dtypes
def test_recurrent_state_not_carried_over(live, dtype):
    def forget(module, args, kwargs):
        return args, kwargs | {name: None for name in ("cache", "cache_params") if name in kwargs}

    model = live("mamba2", dtype)
    model.backbone.layers[1].mixer.register_forward_pre_hook(forget, with_kwargs=True)
    report = audit(model)
    assert [check.name for check in report.faults] == ["cache", "chunks"]
    assert_fault(report["cache"], causes.NOT_CARRIED, "backbone.layers.1.mixer.norm")
    assert report["cache"].position == len(PROMPTS[report["cache"].prompt]) - 8


@dtypes
def test_a_reused_output_buffer(live, dtype):
    model, buffers = live(dtype=dtype), {}
    model.lm_head.register_forward_hook(lambda _, __, out: buffers.setdefault(out.shape, out).copy_(out))
    report = audit(model)
    assert report.faults == [report["kept output"]]
    assert_fault(report["kept output"], causes.ALIASED, "lm_head")


@dtypes
@pytest.mark.parametrize("longest", [1, 99])
def test_a_kernel_that_returns_nan(live, dtype, longest):
    model = live(dtype=dtype)
    kernel = model.model.layers[1].mlp.up_proj
    kernel.register_forward_hook(lambda _, __, out: out * torch.nan if out.shape[1] <= longest else out)
    report = audit(model)
    assert_fault(report["cache"], causes.NON_FINITE, "model.layers.1.mlp.up_proj")
    json.dumps(report.to_dict(), allow_nan=False)


def test_a_fault_smaller_than_the_rounding_is_found_in_higher_precision(live):
    model = live(dtype="bfloat16")
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, out: out * 1.01 if out.shape[1] == 1 else out)
    report = audit(model)
    assert_fault(report["cache"], causes.NOT_CARRIED, "model.layers.0.mlp")
    assert report["cache"].largest_difference < report.noise


def test_a_batch_that_leaks_and_a_lost_padding_mask(live):
    model = live()
    with model.model.layers[0].mlp.register_forward_hook(lambda _, __, out: out.mean(0).expand_as(out)):
        assert_fault(audit(model)["isolation"], causes.MIXED, "model.layers.0.mlp")

    def unmask(module, args, kwargs):
        return args, kwargs | {"attention_mask": torch.ones_like(kwargs["input_ids"])}

    model.register_forward_pre_hook(unmask, with_kwargs=True)
    assert_fault(audit(model)["left padding"], causes.NO_PADDING_MASK, "model.layers.0.self_attn.o_proj")


def test_a_compiler_is_judged_too(live):
    def miscompile(graph, _):
        for node in graph.graph.nodes:
            if node.target is torch.nn.functional.silu:
                node.target = torch.nn.functional.relu
        graph.recompile()
        return graph

    model = live()
    assert audit(model, "eager")["compile"].verdict == "identical"
    assert_fault(audit(model, miscompile)["compile"], causes.COMPILER, "model.layers.0.mlp.act_fn")


def test_the_model_is_left_as_it_was_found(live):
    def remember(module, _, out):
        module.calls += 1
        stale, module.last = module.last, out[0, -1]
        return out + stale

    model = live("gpt2").train()
    mlp = model.transformer.h[0].mlp
    mlp.register_buffer("calls", torch.zeros(()))
    mlp.last = last = torch.ones(())
    mlp.register_forward_hook(remember)

    def state():
        hooks = [(len(each._forward_hooks), each.training, sorted(vars(each))) for each in model.modules()]
        values = [(each.dtype, each.data_ptr(), each.sum().item()) for each in model.state_dict().values()]
        return hooks, values, torch.get_rng_state().tolist()

    before = state()
    assert audit(model)["repeat"].cause == causes.DROPOUT
    assert state() == before and mlp.last is last
    assert_fault(audit(model.eval())["history"], causes.STALE, "transformer.h.0.mlp")


@dtypes
def test_functions(live, dtype):
    model = live(dtype=dtype)

    def whole(ids):
        return model(torch.tensor([ids]), use_cache=False)

    def by_prefix(ids):
        return torch.stack([whole(ids[: end + 1]).logits[0, -1] for end in range(len(ids))])

    def late(ids):
        return whole(ids).logits[0, [0, *range(len(ids) - 1)]]

    healthy = samebits.audit(whole, by_prefix, prompts=PROMPTS[1])
    assert not healthy.faults and healthy.calibration == "float64"
    broken = samebits.audit((whole, late), prompts=PROMPTS)
    assert {check.name: check.cause for check in broken.faults} == dict.fromkeys(
        ["first against second", "alignment (second)"], causes.SHIFTED
    )


def test_a_precise_function_tightens_the_verdict():
    table = np.random.default_rng(0).normal(size=(300, 300))
    pair = (lambda ids: table[ids].astype(np.float32), lambda ids: (table[ids] * 1.01).astype(np.float32))
    assumed = samebits.audit(*pair)
    assert (assumed.verdict, assumed.calibration) == ("rounding", None)
    assert samebits.audit(*pair, precise=lambda ids: table[ids]).verdict == "fault"


def test_our_own_models():
    with load_tiny() as model, load_tiny(chunk_size=3) as chunked:
        assert samebits.audit(model, chunked, prompts=PROMPTS).verdict == "identical"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"prompts": "text"}, "need a tokenizer"), ({"prompts": [1, 2]}, "2 tokens"), ({"prompts": [300] * 9}, "300")],
)
def test_bad_prompts(live, options, message):
    with pytest.raises(samebits.InputError, match=message):
        samebits.audit(live(), **options)


def test_the_command(tmp_path, capsys):
    def run(folder, *options):
        return main(["audit", "-m", str(folder), "--no-compile", "--prompt", "Some short text", *map(str, options)])

    def poison(arrays):
        arrays["model.layers.1.mlp.down_proj.weight"][0, 0] = np.nan

    healthy = save_tiny(tmp_path / "healthy", "llama")
    assert run(healthy, "--dtype", "float32", "--json", "--plot", tmp_path / "plot.PNG") == 0
    assert json.loads(capsys.readouterr().out)["verdict"] == "rounding"
    assert (tmp_path / "plot.PNG").read_bytes().startswith(b"\x89PNG")
    assert run(save_tiny(tmp_path / "broken", "llama", edit=poison), "--plot", tmp_path / "plot.svg") == 3
    assert "model.layers.1.mlp.down_proj" in capsys.readouterr().out
    assert run(healthy, "--plot", tmp_path / "plot.txt") == main(["audit"]) == 1
    assert capsys.readouterr().err.count("error: ") == 2
