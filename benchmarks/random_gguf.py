"""Writes a GGUF file of random weights in a config's shape, typed as llama.cpp's own tools would type them."""

from pathlib import Path

import gguf
import numpy as np

from samebits.api.source import synthetic_source
from samebits.program import Program, ops
from samebits.tensors import Tensor, read_whole

ARCHITECTURES = {"mistral": gguf.MODEL_ARCH.LLAMA, "mamba": gguf.MODEL_ARCH.MAMBA, "mamba2": gguf.MODEL_ARCH.MAMBA2}
_DISTINCT_ROWS = 64
Type = gguf.GGMLQuantizationType


def _describe(writer: gguf.GGUFWriter, config: dict, program: Program) -> None:
    writer.add_context_length(program.context)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config.get("intermediate_size", 0))
    writer.add_head_count(config.get("num_attention_heads", 0))
    writer.add_layer_norm_rms_eps(1e-5)
    if isinstance(program.states[0], ops.KeyValueState):
        writer.add_head_count_kv(config["num_key_value_heads"])
    else:
        convolution, scan = program.states[:2]
        writer.add_ssm_conv_kernel(convolution.taps)
        writer.add_ssm_inner_size(scan.channels)
        writer.add_ssm_state_size(scan.size)
        writer.add_ssm_time_step_rank(config.get("num_heads") or program.widths["low"])
        if "n_groups" in config:
            writer.add_ssm_group_count(scan.groups)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens + [f"t{token}" for token in range(len(tokens), program.vocabulary)])
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * (program.vocabulary - len(kinds)))


def _small(name: str, tensor: Tensor, config: dict) -> np.ndarray:
    values = read_whole(tensor).astype(np.float32).squeeze()
    values = -np.exp(values) if name.endswith("A_log") else values
    if "n_groups" in config and name.endswith(("A_log", ".D")):
        return values[:, None]
    return values.reshape(config["n_groups"], -1) if name.endswith("mixer.norm.weight") else values


def write_random_gguf(config: dict, kind: str, target: Path) -> None:
    """With Q4_0, llama-quantize would give the head 6.6 bits. Here it has 4.5, which favours llama.cpp."""
    source, architecture = synthetic_source(target.name, config, cycling=True), ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    _describe(writer, config, source.program)
    for name, tensor in source.tensors.items():
        theirs = names.get_name(name.replace("dt_bias", "dt_proj.bias"), try_suffixes=(".weight", ".bias"))
        if name not in source.program.matrices:
            writer.add_tensor(theirs, _small(name, tensor, config))
            continue
        stored = Type[kind] if tensor.shape[1] % gguf.GGML_QUANT_SIZES[Type[kind]][0] == 0 else Type.F16
        rows = gguf.quantize(tensor.read(0, _DISTINCT_ROWS).astype(np.float32), stored)
        writer.add_tensor(theirs, np.resize(rows, (tensor.shape[0], rows.shape[1])), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
