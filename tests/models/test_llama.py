import numpy as np
import pytest
from tiny_checkpoints import TINY_LLAMA, save_tiny_llama

from samebits.checkpoints import open_checkpoint
from samebits.errors import CheckpointError
from samebits.models import build_program, check_tensors
from samebits.models.synthetic import synthetic_tensors
from samebits.program import ops

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def build(tensor_names=(), **overrides):
    return build_program({**TINY_LLAMA, **overrides}, tensor_names)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"attention_bias": True, "shards": 3, "dtype": "float16"},
        {"mlp_bias": True, "tie_word_embeddings": True, "dtype": "float32"},
        {"head_dim": None, "num_key_value_heads": None, "hidden_size": 96},
    ],
)
def test_we_and_transformers_load_the_same_weights(tmp_path, options):
    from transformers import AutoModelForCausalLM

    checkpoint = open_checkpoint(save_tiny_llama(tmp_path, **options))
    theirs = dict(AutoModelForCausalLM.from_pretrained(tmp_path).named_parameters())
    program = build_program(checkpoint.config, checkpoint.tensors)
    check_tensors(program, checkpoint.tensors)
    assert program.shapes == {name: tuple(weight.shape) for name, weight in theirs.items()}
    for name, tensor in checkpoint.tensors.items():
        assert np.array_equal(tensor.read(0, tensor.shape[0]).astype(np.float32), theirs[name].detach().float().numpy())


def test_transformers_reads_the_tiny_tokenizer_and_template(tmp_path):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(save_tiny_llama(tmp_path))
    ids = tokenizer.apply_chat_template([{"role": "user", "content": "é"}], add_generation_prompt=True)["input_ids"]
    assert tokenizer.decode(ids) == "<|im_start|>user\né<|im_end|>\n<|im_start|>assistant\n"


def test_absent_keys_take_the_defaults_of_transformers():
    from transformers import LlamaConfig

    assert build_program({"model_type": "llama"}, ()) == build_program(LlamaConfig().to_dict(), ())


def test_layers_share_buffers_and_offer_one_hidden_state_each():
    program = build(num_hidden_layers=3)
    assert program.widths == build(num_hidden_layers=1).widths
    assert program.states == (ops.KeyValueState(heads=2, head_size=18),) * 3
    assert [tap.source for tap in program.taps] == ["x", "x", "x", "normed"]
    assert [len(op.matrices) for op in program.ops if isinstance(op, ops.Linear)] == [3, 1, 2, 1] * 3 + [1]


@pytest.mark.parametrize(
    ("tied", "stored", "table", "head"),
    [
        (True, [EMBEDDING], EMBEDDING, EMBEDDING),
        (True, [HEAD], HEAD, HEAD),
        (True, [EMBEDDING, HEAD], EMBEDDING, HEAD),
        (False, [EMBEDDING, HEAD], EMBEDDING, HEAD),
        (False, [EMBEDDING], EMBEDDING, HEAD),
    ],
)
def test_tying(tied, stored, table, head):
    program = build(stored, tie_word_embeddings=tied)
    assert (program.ops[0].table, program.ops[-2].matrices) == (table, (head,))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_type", "bert"),
        ("model_type", None),
        ("model_type", ["llama"]),
        ("hidden_act", "gelu"),
        ("quantization_config", {"quant_method": "gptq", "note": "long\n" * 100}),
        ("partial_rotary_factor", 0.5),
        ("rope_interleaved", True),
        ("final_logit_softcapping", 30.0),
        ("sliding_window", 4),
        ("layer_types", ["full_attention", "sliding_attention"]),
        ("auto_map", {"AutoModelForCausalLM": "modeling.Custom"}),
        ("num_hidden_layers", 10**9),
        ("num_hidden_layers", True),
        ("num_attention_heads", 0),
        ("num_key_value_heads", 4),
        ("hidden_size", "102"),
        ("hidden_size", 102.5),
        ("vocab_size", 10**400),
        ("head_dim", 17),
        ("head_dim", 512),
        ("max_position_embeddings", float("inf")),
        ("rms_norm_eps", float("nan")),
        ("rope_theta", -1),
        ("mlp_bias", "false"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_or_unsupported_key_is_named_in_one_line(key, value):
    with pytest.raises(CheckpointError, match=key) as caught:
        build(**{key: value})
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 250


def test_an_unknown_family_gets_the_supported_list():
    with pytest.raises(CheckpointError, match='"bert".*supported: llama'):
        build(model_type="bert")


@pytest.mark.parametrize(
    "keys",
    [
        {"pretraining_tp": 2, "attention_dropout": 0.1, "transformers.js_config": {}},
        {"partial_rotary_factor": 1.0, "rope_interleaved": False, "quantization_config": None},
        {"sliding_window": 4, "use_sliding_window": False},
        {"sliding_window": 512, "layer_types": ["full_attention"] * 2},
    ],
)
def test_keys_that_change_nothing_are_accepted(keys):
    assert build(**keys) == build()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({HEAD: None}, "lacks tensor lm_head.weight"),
        ({"model.norm.weight": (101,)}, r"model.norm.weight has shape \[101\].*\[102\]"),
        ({"model.layers.0.self_attn.q_proj.bias": (108,)}, "holds tensor model.layers.0.self_attn.q_proj.bias"),
        ({"model.layers.1.self_attn.q_norm.weight": (18,), "score.weight": (2, 102)}, "q_norm.weight and 1 more"),
    ],
)
def test_tensors_that_do_not_fit_are_named(changes, message):
    program = build()
    shapes = {name: shape for name, shape in {**program.shapes, **changes}.items() if shape}
    with pytest.raises(CheckpointError, match=message):
        check_tensors(program, synthetic_tensors(shapes))


def test_a_null_size_is_not_called_missing():
    with pytest.raises(CheckpointError, match="hidden_size is null"):
        build(hidden_size=None)


def test_harmless_leftovers_are_accepted():
    program = build(tie_word_embeddings=True)
    leftovers = {HEAD: (300, 102), "model.layers.0.self_attn.rotary_emb.inv_freq": (9,)}
    check_tensors(program, synthetic_tensors({**program.shapes, **leftovers}))
