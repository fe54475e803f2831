"""Inspects and edits the steps around a tokenizer's vocabulary without serialising the vocabulary."""

import json
from typing import Any

import tokenizers

Step = dict[str, Any]

_SEQUENCE_KEYS = {"normalizer": "normalizers", "pre_tokenizer": "pretokenizers", "decoder": "decoders"}


class Pipeline:
    """An editable copy of a tokenizer's normalizer, pre-tokenizer and decoder, in tokenizer.json's form."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        shell = tokenizers.Tokenizer(tokenizers.models.BPE())
        for stage in _SEQUENCE_KEYS:
            setattr(shell, stage, getattr(backend, stage))
        self._definition = json.loads(shell.to_str())

    def steps(self, stage: str) -> list[Step]:
        return _flatten(self._definition[stage], _SEQUENCE_KEYS[stage])

    def is_byte_level(self) -> bool:
        return any(step["type"] == "ByteLevel" for step in self.steps("decoder"))

    def drop_dummy_space_at_start(self) -> None:
        """Treat the input as if a control token came before it."""
        for step in self.steps("pre_tokenizer"):
            if step.get("prepend_scheme") == "first":
                step["prepend_scheme"] = "never"

    def drop_every_dummy_space(self) -> None:
        kept = [step for step in self.steps("normalizer") if step["type"] != "Prepend"]
        self._definition["normalizer"] = {"type": "Sequence", "normalizers": kept}
        for step in self.steps("pre_tokenizer"):
            if step["type"] == "Metaspace":
                step["prepend_scheme"] = "never"
            elif step["type"] == "ByteLevel":
                step["add_prefix_space"] = False

    def around(self, model: tokenizers.models.Model) -> tokenizers.Tokenizer:
        """A tokenizer with these steps and no added tokens. It shares `model`, so it is cheap."""
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(self._definition))
        tokenizer.model = model
        return tokenizer


def _flatten(step: Step | None, sequence_key: str) -> list[Step]:
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    return [leaf for child in step[sequence_key] for leaf in _flatten(child, sequence_key)]
