"""A conversation to ids, in which only the template can write a control token."""

import datetime
from typing import Any

from samebits.errors import CheckpointError, InputError
from samebits.text.encoder import Encoder
from samebits.text.masking import Mask, control_pattern


class ChatEncoder:
    def __init__(self, encoder: Encoder, templates: dict[str, str]) -> None:
        self._encoder = encoder
        self._templates = templates
        self._control_pattern = control_pattern(encoder.control_tokens.values())

    def encode(self, inputs: dict[str, Any], moment: datetime.datetime) -> list[int]:
        from samebits.text.template import render

        template = self._choose_template(inputs["tools"])
        mask = Mask(self._control_pattern, inputs)
        defaults = {**self._encoder.named_tokens, "add_generation_prompt": True, "documents": None}
        return self._encode_rendered(render(template, defaults | mask.inputs, moment, mask.unmask), mask)

    def _choose_template(self, tools: list[Any] | None) -> str:
        name = "tool_use" if tools is not None and "tool_use" in self._templates else "default"
        if name not in self._templates:
            raise CheckpointError(f"this model has no default chat template, only {', '.join(sorted(self._templates))}")
        if tools and name == "default" and "tools" not in self._templates[name]:
            raise InputError("this model's chat template has no place for tools, so the model would never see them")
        return self._templates[name]

    def _encode_rendered(self, rendered: str, mask: Mask) -> list[int]:
        encoding = self._encoder.encode(rendered)
        control_tokens = self._encoder.control_tokens
        found = [
            (token_id, start, end)
            for token_id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
            if token_id in control_tokens
        ]
        # The others are look-alikes that the normalizer turned into a control token, or unknown characters.
        written = [
            (token_id, start, end) for token_id, start, end in found if control_tokens[token_id] in rendered[start:end]
        ]
        if written == found and mask.unmask(rendered) == rendered:
            return encoding.ids

        ids: list[int] = []
        position = 0
        for token_id, start, end in written:
            ids += self._encoder.encode_literal(mask.unmask(rendered[position:start]), position > 0)
            ids.append(token_id)
            position = end
        return ids + self._encoder.encode_literal(mask.unmask(rendered[position:]), position > 0)
