"""Writes a GGUF file of random weights in a config's shape, typed as llama.cpp's own tools would type them."""

import re
from pathlib import Path

import gguf
import numpy as np

from samebits.api.source import synthetic_source
from samebits.program import Program, ops
from samebits.tensors import Tensor, read_whole

ARCHITECTURES = {  # where llama.cpp's name is not the model type
    **dict.fromkeys(["mistral", "mixtral"], "llama"),
    **{"qwen3_moe": "qwen3moe", "gemma3_text": "gemma3", "bamba": "granitehybrid"},
}
_EXPERT = re.compile(r"(.*experts)\.(\d+)\.(.*)")
_DISTINCT_ROWS = 64
Type = gguf.GGMLQuantizationType


def _describe(writer: gguf.GGUFWriter, config: dict, program: Program) -> None:
    writer.add_context_length(program.context)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config.get("intermediate_size", 0))
    writer.add_head_count(config.get("num_attention_heads", 0))
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_layer_norm_eps(1e-5)
    if pages := next((state for state in program.states if isinstance(state, ops.KeyValueState)), None):
        layers = range(config["num_hidden_layers"])
        attending = config.get("attn_layer_indices")
        writer.add_head_count_kv([pages.heads * (i in attending) for i in layers] if attending else pages.heads)
        writer.add_key_length(pages.head_size)
        writer.add_value_length(pages.head_size)
        if config["model_type"] == "gemma3_text":
            writer.add_sliding_window(pages.window)
        if attending:  # what tells Bamba from the other hybrids
            writer.add_rope_scaling_finetuned(True)
            writer.add_rope_dimension_count(pages.head_size // 2)
    if mixture := next((op for op in program.ops if isinstance(op, ops.Experts)), None):
        writer.add_expert_count(len(mixture.downs))
        writer.add_expert_used_count(mixture.chosen)
        writer.add_expert_feed_forward_length(program.shapes[mixture.downs[0]][1])
    if isinstance(program.states[0], ops.ConvolutionState):
        convolution, scan = program.states[:2]
        writer.add_ssm_conv_kernel(convolution.taps)
        writer.add_ssm_inner_size(scan.channels)
        writer.add_ssm_state_size(scan.size)
        writer.add_ssm_time_step_rank(config.get("num_heads") or config.get("mamba_n_heads") or program.widths["low"])
        if config["model_type"] != "mamba":
            writer.add_ssm_group_count(scan.groups)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"t{token}" for token in range(len(tokens), program.vocabulary)])
    writer.add_token_scores([0.0] * program.vocabulary)
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * (program.vocabulary - len(kinds)))


def _small(name: str, tensor: Tensor, config: dict) -> np.ndarray:
    values = read_whole(tensor).astype(np.float32).squeeze()
    values = -np.exp(values) if name.endswith("A_log") else values
    if config["model_type"] != "mamba" and name.endswith(("A_log", ".D")):
        return values[:, None]
    return values[None] if name.endswith(("mixer.norm.weight", "mamba.norm.weight")) else values  # one group


def write_random_gguf(config: dict, kind: str, target: Path) -> None:
    """With Q4_0, llama-quantize would give the head 6.6 bits. Here it has 4.5, which favours llama.cpp."""
    source, family = synthetic_source(target.name, config, cycling=True), config["model_type"]
    program, architecture = source.program, ARCHITECTURES.get(family, family)
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, architecture)
    _describe(writer, config, program)
    for name, tensor in source.tensors.items():
        lookup, stacked = name.replace("dt_bias", "dt_proj.bias"), ()
        if expert := _EXPERT.fullmatch(name):
            if expert[2] != "0":
                continue
            lookup, stacked = f"{expert[1]}.{expert[3]}", (config.get("num_experts") or config["num_local_experts"],)
            lookup = re.sub(r"model\.(.*)block_sparse_moe", r"\1feed_forward", lookup)
        theirs = names.get_name(lookup, try_suffixes=(".weight", ".bias"))
        if name not in program.matrices or theirs.endswith(("ffn_gate_inp.weight", "position_embd.weight")):
            writer.add_tensor(theirs, _small(name, tensor, config))
            continue
        stored = Type[kind] if tensor.shape[1] % gguf.GGML_QUANT_SIZES[Type[kind]][0] == 0 else Type.F16
        rows = gguf.quantize(tensor.read(0, _DISTINCT_ROWS).astype(np.float32), stored)
        writer.add_tensor(theirs, np.resize(rows, (*stacked, tensor.shape[0], rows.shape[1])), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
