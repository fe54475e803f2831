"""Other projects' configs and tensor names, as transformers spells them. A dialect is told from keys and names."""

import re
from collections.abc import Mapping
from typing import Any

from samebits.checkpoints.dialects import experts, mamba, mistral
from samebits.checkpoints.views import Transposed
from samebits.models.config import Config
from samebits.program import Program
from samebits.tensors import Tensor

_RENAMES = (
    (r"^(model\.language_model|language_model\.model)\.", "model."),  # Gemma 3 with its vision tower
    (r"^language_model\.lm_head\.", "lm_head."),
    (r"^model\.(?=backbone\.|lm_head\.)", ""),  # Codestral Mamba
    (r"^backbone\.embedding\.", "backbone.embeddings."),
    (r"^(?=(h|wte|wpe|ln_f)\.)", "transformer."),  # GPT-2 without its head
)
_GPT2_MATRIX = re.compile(r"transformer\.h\.\d+\.\w+\.c_\w+\.weight")
_LEFT_OUT = re.compile(
    r"transformer\.h\.\d+\.attn\.(masked_)?bias$|(model\.)?(vision_tower|multi_modal_projector)\."  # masks, images
)


def standard_config(config: dict[str, Any], file: str, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    reader = Config(config, file=file)
    if "hidden_size" in config:
        return config
    if "dim" in config:
        return mamba.from_codestral(reader) if config.get("model_type") == "mamba" else mistral.config(reader, tensors)
    return mamba.config(reader) if mamba.is_original(config) else config


def standard_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return mistral.rename(name)


def standard_tensors(tensors: Mapping[str, Tensor], program: Program) -> dict[str, Tensor]:
    """Also for a few of a model's tensors, such as an update or an adapter."""
    renamed = {standard_name(name): tensor for name, tensor in mistral.rearrange(tensors, program).items()}
    return {
        name: Transposed(tensor) if _GPT2_MATRIX.fullmatch(name) else tensor
        for name, tensor in experts.unfused(renamed, program).items()
        if not _LEFT_OUT.match(name)
    }
