"""All that a model is made from, before any weight is read."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from samebits.api import checks
from samebits.checkpoints import open_checkpoint
from samebits.checkpoints.synthetic import synthetic_tensors
from samebits.errors import CheckpointError, InputError
from samebits.models import build_program, check_tensors
from samebits.program import Program
from samebits.tensors import Tensor
from samebits.text import Tokenizer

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


def open_source(name: str | os.PathLike[str], revision: str | None = None) -> Source:
    checkpoint = open_checkpoint(name, revision)
    program = build_program(checkpoint.config, checkpoint.tensors)
    check_tensors(program, checkpoint.tensors)
    tokenizer = Tokenizer.from_folder(checkpoint.folder)
    named = [checkpoint.generation_config.get("eos_token_id"), checkpoint.config.get("eos_token_id"), tokenizer.eos_id]
    listed = [token for ids in named if ids is not None for token in (ids if isinstance(ids, list) else [ids])]
    try:
        end_ids = frozenset(checks.integer("eos_token_id", token, -1, 1 << 31) for token in listed)
    except InputError as error:
        raise CheckpointError(f"in {checkpoint.name}, {error}") from None
    return Source(
        checkpoint.name,
        checkpoint.revision,
        program,
        checkpoint.tensors,
        tokenizer,
        checkpoint.generation_config,
        end_ids,
    )


def tiny_source() -> Source:
    """A built-in model with pseudo-random weights and a tokenizer of bytes. It needs no download."""
    program, tokenizer = build_program(_TINY, ()), Tokenizer.of_bytes()
    end_ids = frozenset({tokenizer.eos_id} if tokenizer.eos_id is not None else ())
    return Source("the built-in tiny model", None, program, synthetic_tensors(program.shapes), tokenizer, {}, end_ids)
