"""Model families. Each is one short function from a checkpoint's config to a Program."""

from collections.abc import Callable, Collection
from typing import Any

from samebits.errors import CheckpointError, InputError
from samebits.models import bamba, gemma, gpt2, llama, mamba, mistral, qwen
from samebits.models.config import Config
from samebits.models.tensor_check import check_tensors
from samebits.program import Program

__all__ = ["FAMILIES", "build_program", "check_tensors", "register_family"]

Family = Callable[[Config, Collection[str]], Program]
FAMILIES: dict[str, Family] = {
    "llama": llama.llama,
    "mistral": mistral.mistral,
    "ministral": mistral.mistral,
    "mixtral": mistral.mixtral,
    "qwen2": qwen.qwen2,
    "qwen3": qwen.qwen3,
    "qwen3_moe": qwen.qwen3_moe,
    "gemma3": gemma.gemma3_with_vision,
    "gemma3_text": gemma.gemma3,
    "gpt2": gpt2.gpt2,
    "mamba": mamba.mamba,
    "mamba2": mamba.mamba2,
    "bamba": bamba.bamba,
}
_BUILT_IN = frozenset(FAMILIES)


def register_family(model_type: str, family: Family) -> None:
    """Lets this process load checkpoints whose config.json has this `model_type`."""
    if not isinstance(model_type, str) or not callable(family):
        raise InputError("register_family takes a model_type, and a function from a config and tensor names")
    if model_type in _BUILT_IN:
        raise InputError(f"{model_type} is a built-in family, and cannot be replaced")
    FAMILIES[model_type] = family


def build_program(config: dict[str, Any], tensor_names: Collection[str]) -> Program:
    """`config` is the content of config.json. `tensor_names` tells the family which optional weights are stored."""
    reader = Config(config)
    if not reader.has("model_type"):
        raise CheckpointError(f"config.json has no model_type (supported: {', '.join(FAMILIES)})")
    return FAMILIES[reader.choice("model_type", FAMILIES)](reader, tensor_names)
