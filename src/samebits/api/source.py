"""All that a model is made from, before any weight is read."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samebits.api import checks
from samebits.api.coded import fit_to_codes
from samebits.checkpoints import Checkpoint, dialects, open_checkpoint
from samebits.checkpoints.dialects import mamba
from samebits.checkpoints.weights import without_repeated_head
from samebits.errors import CheckpointError, InputError
from samebits.models import build_program, check_tensors
from samebits.models.synthetic import synthetic_tensors
from samebits.program import Program
from samebits.tensors import Tensor
from samebits.text import TOKENIZER_FILES, Tokenizer

_TINY = {
    "model_type": "llama",
    "num_hidden_layers": 3,
    "hidden_size": 102,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 18,
    "intermediate_size": 300,
    "vocab_size": 270,
    "max_position_embeddings": 1024,
}


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    revision: str | None
    program: Program
    tensors: Mapping[str, Tensor]
    tokenizer: Tokenizer
    generation_config: Mapping[str, Any]
    end_ids: frozenset[int]

    def __post_init__(self) -> None:
        program, tensors = fit_to_codes(self.program, self.tensors)
        object.__setattr__(self, "program", program)
        object.__setattr__(self, "tensors", tensors)


def open_source(name: str | os.PathLike[str], revision: str | None = None) -> Source:
    return source_of(open_checkpoint(name, revision))


def standard_config(checkpoint: Checkpoint) -> dict[str, Any]:
    return dialects.standard_config(checkpoint.config, checkpoint.config_file, checkpoint.tensors)


def source_of(checkpoint: Checkpoint) -> Source:
    config = standard_config(checkpoint)
    tied = build_program(config, ())  # as if no head were stored
    stored = checkpoint.tensors
    standard = dict(stored) if checkpoint.is_standard else dialects.standard_tensors(stored, tied)
    tensors = without_repeated_head(standard, tied.aliases)
    program = build_program(config, tensors) if tied.aliases and "lm_head.weight" in tensors else tied
    check_tensors(program, tensors)
    if checkpoint.tokenizer:
        tokenizer = Tokenizer.from_source(checkpoint.tokenizer)
    else:
        tokenizer = Tokenizer.from_folder(tokenizer_folder(checkpoint), config["model_type"] in ("mistral", "mixtral"))
    named = [checkpoint.generation_config.get("eos_token_id"), config.get("eos_token_id"), tokenizer.eos_id]
    listed = [token for ids in named if ids is not None for token in (ids if isinstance(ids, list) else [ids])]
    try:
        end_ids = frozenset(checks.integer("eos_token_id", token, -1, 1 << 31) for token in listed)
    except InputError as error:
        raise CheckpointError(f"in {checkpoint.name}, {error}") from None
    defaults = checkpoint.generation_config
    return Source(checkpoint.name, checkpoint.revision, program, tensors, tokenizer, defaults, end_ids)


def tokenizer_folder(checkpoint: Checkpoint) -> Path:
    if not mamba.is_original(checkpoint.config) or any((checkpoint.folder / file).exists() for file in TOKENIZER_FILES):
        return checkpoint.folder
    from samebits.checkpoints.hub_download import download_some

    try:
        return download_some(mamba.TOKENIZER, ["tokenizer_config.json"], ["tokenizer.json"])
    except CheckpointError as error:
        raise CheckpointError(
            f"{checkpoint.name} has no tokenizer.json, and the usual one is not at hand: {error}"
        ) from None


def synthetic_source(name: str, config: dict[str, Any], cycling: bool = False) -> Source:
    """Pseudo-random weights and a tokenizer of bytes. It needs no download."""
    program = build_program(dialects.standard_config(config, name, {}), ())
    tensors, tokenizer = synthetic_tensors(program.shapes, cycling=cycling), Tokenizer.of_bytes()
    end_ids = frozenset({tokenizer.eos_id} if tokenizer.eos_id is not None else ())
    return Source(name, None, program, tensors, tokenizer, {}, end_ids)


def tiny_source() -> Source:
    return synthetic_source("the built-in tiny model", _TINY)
