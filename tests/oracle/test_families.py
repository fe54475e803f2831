"""Each family, and each option that changes its maths, against transformers in float64."""

import numpy as np
import pytest
import torch
import transformers
from oracles import IDS, TEXT, assert_logits, logits_of, oracle
from scipy.special import log_softmax
from support import load_plain
from tiny_checkpoints import CHAT_TEMPLATE, TINY, save_tiny, save_tokenizer

from samebits.checkpoints import open_checkpoint
from samebits.models import FAMILIES, build_program

SLIDING, FULL = "sliding_attention", "full_attention"
QWEN_WINDOWS = [
    {"sliding_window": 5, "use_sliding_window": True, "max_window_layers": 1},
    {"sliding_window": 5, "use_sliding_window": True, "layer_types": [SLIDING, FULL]},
]
LINEAR = {"rope_type": "linear", "factor": 8.0}
OPTIONS = {
    "mistral": [{"sliding_window": size} for size in (None, 1, 64, 65)] + [{"layer_types": [FULL, SLIDING]}],
    "mixtral": [{"num_experts_per_tok": count} for count in (1, 5)] + [{"sliding_window": 9}],
    "qwen2": [*QWEN_WINDOWS, {"tie_word_embeddings": True}, {"rope_scaling": {"type": "yarn", "factor": 4.0}}],
    "qwen3": [*QWEN_WINDOWS, {"attention_bias": True}],
    "qwen3_moe": [
        {"norm_topk_prob": True},
        {"mlp_only_layers": [1]},
        {"decoder_sparse_step": 2},
        {"sliding_window": 5, "use_sliding_window": True},
    ],
    "gemma3_text": [
        {"rope_scaling": LINEAR},
        {"rope_local_base_freq": 50.0},
        {
            "rope_parameters": {
                FULL: {**LINEAR, "rope_theta": 900.0},
                SLIDING: {"rope_type": "default", "rope_theta": 70.0},
            }
        },
        {"layer_types": [FULL, SLIDING], "sliding_window": 3},
        {"query_pre_attn_scalar": 100},
        {"attention_bias": True, "tie_word_embeddings": True},
    ],
    "gpt2": [
        {"scale_attn_weights": False},
        {"scale_attn_by_inverse_layer_idx": True},
        {"n_inner": 77, "activation_function": "gelu_pytorch_tanh"},
        {"tie_word_embeddings": False},
        {"layer_norm_epsilon": 0.01},
    ],
    "mamba": [
        {"use_bias": True, "use_conv_bias": False},
        {"conv_kernel": 2, "expand": 3},
        {"expand": 3, "intermediate_size": 70},
        {"time_step_rank": 9, "tie_word_embeddings": False},
    ],
    "mamba2": [
        {"use_bias": True, "use_conv_bias": False},
        {"n_groups": 1, "conv_kernel": 6},
        {"n_groups": 6, "tie_word_embeddings": True},
        {"time_step_limit": [0.02, 0.05]},
    ],
    "bamba": [
        {"attn_layer_indices": [0, 2], "attention_bias": True, "mlp_bias": True},
        {"mamba_proj_bias": True, "mamba_conv_bias": False, "mamba_d_conv": 3},
        {"rope_theta": 30.0},
    ],
}


def test_every_family_has_a_tiny_model():
    assert {*TINY, "gemma3"} == set(FAMILIES)


def test_as_transformers_saves_it(tmp_path, family):
    theirs = oracle(save_tiny(tmp_path / "ours", family))
    expected = logits_of(theirs)
    assert_logits(tmp_path / "ours", expected)
    theirs.float().save_pretrained(tmp_path / "theirs")
    save_tokenizer(tmp_path / "theirs")
    assert_logits(tmp_path / "theirs", expected)


@pytest.mark.parametrize(("name", "options"), [(name, each) for name in OPTIONS for each in OPTIONS[name]], ids=str)
def test_an_option(tmp_path, name, options):
    expected = logits_of(oracle(save_tiny(tmp_path / "with", name, **options)))
    assert_logits(tmp_path / "with", expected)
    with load_plain(save_tiny(tmp_path / "without", name)) as without:
        assert abs(without.logits(IDS) - expected).max() > 0.01, "the option changes nothing here"


@pytest.mark.parametrize("name", ["qwen2", "qwen3", "qwen3_moe"])
def test_a_window_that_is_switched_off(tmp_path, name):
    folder = save_tiny(tmp_path, name, sliding_window=4, use_sliding_window=False, max_window_layers=0)
    assert_logits(folder, logits_of(oracle(folder)))


def test_absent_keys_take_the_defaults_of_transformers(family):
    theirs = transformers.AutoConfig.for_model(family).to_dict()
    needed = {"head_dim": 128} if family == "ministral" else {}
    assert build_program({"model_type": family}, ()) == build_program(theirs | needed, ())


def test_mamba2_normalises_each_group_apart(tmp_path):
    def amplify_one_group(arrays):
        arrays["backbone.layers.0.mixer.D"][:3] *= 1000

    folder = save_tiny(tmp_path, "mamba2", dtype="float32", edit=amplify_one_group)
    theirs = oracle(folder)
    norm, seen = theirs.backbone.layers[0].mixer.norm, []

    def by_group(_, inputs, __):
        """Written out here, since transformers has had it wrong."""
        groups = (inputs[0] * torch.nn.functional.silu(inputs[1])).unflatten(-1, (2, -1))
        seen.append(groups.square().mean((0, 1, 3)).sqrt())
        return (groups / (groups.square().mean(-1, keepdim=True) + 1e-5).sqrt()).flatten(-2) * norm.weight

    norm.register_forward_hook(by_group)
    assert_logits(folder, logits_of(theirs))
    assert seen[0][0] > 100 * seen[0][1]


def test_gemma3_with_its_vision_tower(tmp_path):
    text = oracle(save_tiny(tmp_path / "text", "gemma3_text", tie_word_embeddings=True))
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=text.config.to_dict(), vision_config=vision | {"image_size": 32})
    whole = transformers.Gemma3ForConditionalGeneration(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    whole.float().save_pretrained(tmp_path / "whole")
    save_tokenizer(tmp_path / "whole")
    assert_logits(tmp_path / "whole", logits_of(text))


def test_gpt2_on_its_real_weights():
    name = "openai-community/gpt2"
    folder, repeating = open_checkpoint(name).folder, "The quick brown fox jumps over the lazy dog. " * 8
    theirs, sentences = oracle(folder), [f"the sky is {word}" for word in ("blue", "pink", "bacon")]
    with load_plain(name, kv_dtype="float32") as model:
        ids, loop = model.encode(TEXT), model.encode(repeating)
        assert ids == transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT)
        np.testing.assert_allclose(model.logits(ids), logits_of(theirs, ids), rtol=0, atol=1e-3)
        # Here a row's logits share an offset of up to 330, on which any float32 forward pass errs by about 1e-3.
        found, expected = (log_softmax(x.astype(float), axis=1) for x in (model.logits(loop), logits_of(theirs, loop)))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)
        blue, pink, bacon = (score.total for score in model.score(sentences, bos=True))
    assert blue > pink > bacon


@pytest.mark.parametrize("name", ["qwen3", "mixtral", "gemma3_text", "gpt2", "bamba"])
def test_hidden_states(tmp_path, name):
    with torch.no_grad():
        expected = torch.cat(
            oracle(save_tiny(tmp_path, name))(torch.tensor([IDS]), output_hidden_states=True).hidden_states
        )
    with load_plain(tmp_path, kv_dtype="float32") as model:
        np.testing.assert_allclose(model.hidden_states(IDS), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("thinking", [None, True, False])
def test_qwen3s_thinking_switch(tmp_path, thinking):
    """The template closes an empty thought to switch thinking off, as Qwen3's does."""
    switch = "{% if enable_thinking is defined and enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
    (save_tiny(tmp_path, "qwen3") / "chat_template.jinja").write_text(CHAT_TEMPLATE + switch)
    messages, kwargs = [{"role": "user", "content": "Hi"}], {} if thinking is None else {"enable_thinking": thinking}
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    with load_plain(tmp_path) as model:
        ids = model.chat(messages, template_kwargs=kwargs, max_tokens=1).prompt_token_ids
        assert ids == theirs.apply_chat_template(messages, add_generation_prompt=True, **kwargs)["input_ids"]
        assert model.decode(ids).endswith("</think>\n\n") == (thinking is False)
