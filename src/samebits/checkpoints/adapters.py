"""LoRA adapters, as PEFT and mistral-finetune save them."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samebits.checkpoints import hub, layout
from samebits.checkpoints.dialects import mistral, standard_tensors
from samebits.checkpoints.json_file import read_json_object
from samebits.checkpoints.weights import read_file
from samebits.errors import CheckpointError
from samebits.models.config import Config
from samebits.program import Program
from samebits.tensors import FLOAT_TYPES, Tensor

_PEFT_CONFIG, _PEFT_PREFIX = "adapter_config.json", "base_model.model."
_FILES = ("adapter_model.safetensors", "adapter_model.bin", "lora.safetensors")
_UNSUPPORTED = (
    *("use_dora", "use_qalora", "lora_bias", "alpha_pattern", "layer_replication", "target_parameters"),
    *("alora_invocation_tokens", "trainable_token_indices", "arrow_config", "use_bdlora"),
)
_PLAIN_STARTS = (None, True, False, "gaussian", "eva", "orthogonal")  # the others change the base weights too


@dataclass(frozen=True)
class LowRank:
    """Adds `scale * tall @ wide` to a matrix."""

    tall: Tensor
    wide: Tensor
    scale: float
    base: Tensor | None  # in place of the model's matrix: PEFT saves the head along with its adapter


Adapter = dict[str, LowRank | Tensor]  # by the name of the weight that is changed, or replaced


def open_adapter(name: Any, program: Program) -> Adapter:
    try:
        file = _find(name)
        stored = read_file(file)
        is_peft = any(".lora_" in key and mistral.rename(key) == key for key in stored)  # its prefix is optional
        scale = _peft_scale(file.with_name(_PEFT_CONFIG)) if is_peft else _mistral_scale(file.with_name("params.json"))
    except OSError as error:
        raise CheckpointError(f"cannot read {error.filename or name}: {error.strerror or error}") from error
    tensors = standard_tensors(
        {key.removeprefix(_PEFT_PREFIX).replace(".base_layer.", "."): tensor for key, tensor in stored.items()}, program
    )
    if not any(".lora_" in key for key in tensors):
        raise CheckpointError(f"{file} holds no LoRA matrices")
    adapter: Adapter = {}
    for key, tensor in tensors.items():
        module, is_pair, _ = key.partition(".lora_")
        weight, pair = f"{module}.weight" if is_pair else key, [f"{module}.lora_{side}.weight" for side in "BA"]
        if weight not in program.shapes or weight in program.aliases.values() or (is_pair and key not in pair):
            raise CheckpointError(f"{file} holds {key}, which this model has no weight of its own for")
        if tensor.dtype not in FLOAT_TYPES.values() or (is_pair and not tensors.keys() >= set(pair)):
            raise CheckpointError(f"{file}: {key} is not of a float type, or lacks its other half")
        shape, fits = program.shapes[weight], tensor.shape == program.shapes[weight]
        if is_pair:
            tall, wide = (tensors[half] for half in pair)
            rank = wide.shape[0] if wide.shape else 0
            fits = rank > 0 and len(shape) == 2 and (tall.shape, wide.shape) == ((shape[0], rank), (rank, shape[1]))
        if not fits:
            raise CheckpointError(f"{file} is for another model: {key} does not fit {weight}, of shape {list(shape)}")
        if is_pair:
            adapter[weight] = LowRank(tall, wide, scale(rank), tensors.get(weight))
        else:
            adapter.setdefault(weight, tensor)
    return adapter


def _find(name: Any) -> Path:
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise CheckpointError(f"lora is a hub id, a folder or a file, not {name!r}")
    path = Path(os.path.expanduser(name)).absolute()
    if not path.exists():
        if not (isinstance(name, str) and "/" in name and hub.is_model_id(name)):
            raise CheckpointError(f"there is no file or folder {os.fspath(name)!r}")
        from samebits.checkpoints.hub_download import download_some

        path = download_some(name, [_PEFT_CONFIG, "params.json"], _FILES)
    if not path.is_dir():
        return path
    if entry := layout.first_of(_FILES, os.listdir(path)):
        return path / entry
    raise CheckpointError(f"{os.fspath(name)} has none of {', '.join(_FILES)}")


def _peft_scale(file: Path) -> Callable[[int], float]:
    config = Config(read_json_object(file), file=file.name)
    config.choice("peft_type", ["LORA"], "LORA")
    config.refuse_if_set(*_UNSUPPORTED)
    if config.unchecked("init_lora_weights") not in _PLAIN_STARTS:
        config.reject("init_lora_weights", "is not supported: convert the adapter to plain LoRA with PEFT")
    alpha, is_stabilised = config.number("lora_alpha", 8, least=-1e9, most=1e9), config.flag("use_rslora", False)
    return lambda rank: alpha / (math.sqrt(rank) if is_stabilised else rank)


def _mistral_scale(file: Path) -> Callable[[int], float]:
    params = Config(read_json_object(file) if file.exists() else {}, file=file.name)
    scaling = params.section("lora").number("scaling", 2.0, least=-1e9, most=1e9)
    return lambda rank: scaling
