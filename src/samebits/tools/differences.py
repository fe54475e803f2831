"""Finds where two computations of one reply first part."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from samebits.api.results import Output


@dataclass(frozen=True)
class Difference:
    mode: str  # "greedy" or "sampled"
    token: int  # counted from 0 at the start of the prompt
    layer: int | None  # an index into `Model.hidden_states`: 0 is the embedding, and n the output of the nth layer
    what: str

    def __str__(self) -> str:
        return f"{self.what} at token {self.token} ({self.mode})"


def first_in_replies(mode: str, expected: Output, found: Output) -> Difference | None:
    start = len(expected.prompt_token_ids)
    steps = (zip(each.token_ids, map(float.hex, each.logprobs), strict=True) for each in (expected, found))
    for token, (ours, theirs) in enumerate(zip_longest(*steps), start):
        if ours != theirs:
            same_id = ours and theirs and ours[0] == theirs[0]
            return Difference(mode, token, None, f"the {'log-prob' if same_id else 'id'} differs")
    if expected.text != found.text:
        return Difference(mode, start + len(expected.token_ids) - 1, None, "the text differs")
    return None


def first_in_layers(reply: Difference, expected: np.ndarray, found: np.ndarray) -> Difference:
    """Traces a difference in a reply back through hidden states, which are [layers, tokens, width]."""
    # Only earlier tokens can be its cause. Later ones differ merely because their inputs do.
    tokens = min(reply.token, expected.shape[1], found.shape[1])
    differs = (expected[:, :tokens].view(np.uint32) != found[:, :tokens].view(np.uint32)).any(axis=2)
    if not differs.any():
        return Difference(reply.mode, reply.token, None, f"all layers agree when read, but {reply.what}")
    token, layer = map(int, np.argwhere(differs.T)[0])
    return Difference(reply.mode, token, layer, f"{f'layer {layer}' if layer else 'the embedding'} first differs")
