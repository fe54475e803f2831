"""The consistency and next-token losses, from one pass over a reply and some of its Jacobi states."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from samebits.state.prefixes import common_length
from samebits.training.trajectories import State, Trajectory

_LABEL_SMOOTHING = 0.1


class Example(NamedTuple):
    """The prompt, the reply less its last token, and then the wrong part of each state as a branch off them."""

    tokens: Any
    positions: Any
    sees: Any  # [row, column]: whether a row attends to a column
    reply: Any  # the targets of the rows from the prompt's last token on


def draw_states(trajectory: Trajectory, block: int, draw: random.Random) -> list[State]:
    """One from each block's length of the reply."""
    blocks: dict[int, list[State]] = {}
    for state in trajectory.states:
        blocks.setdefault(state[0] // block, []).append(state)
    return [draw.choice(states) for states in blocks.values()]


def pack(prompt: list[int], reply: list[int], states: Sequence[State]) -> Example:
    tokens = prompt + reply[:-1]
    known = len(tokens)
    positions, branches = list(range(known)), []
    for start, guesses in states:
        right = common_length(guesses, reply[start:])
        fork = len(prompt) + start + right
        wrong = guesses[right:][: max(known - fork, 0)]  # nothing follows the reply's last token
        branches.append((fork, slice(len(tokens), len(tokens) + len(wrong))))
        tokens += wrong
        positions += range(fork, fork + len(wrong))
    sees = torch.ones(len(tokens), len(tokens), dtype=torch.bool).tril()
    for fork, rows in branches:
        sees[rows, fork : rows.start] = False
    return Example(torch.tensor(tokens), torch.tensor(positions), sees, torch.tensor(reply))


def losses(model: Any, example: Example) -> tuple[Any, Any]:
    """The consistency loss and the next-token loss, each a mean over its rows."""
    tokens, positions, sees, reply = (tensor.to(model.device) for tensor in example)
    known = int(positions.max()) + 1
    first = known - len(reply)
    mask = torch.zeros_like(sees, dtype=model.dtype).masked_fill(~sees, torch.finfo(model.dtype).min)
    inputs = {"input_ids": tokens[None], "position_ids": positions[None], "attention_mask": mask[None, None]}
    rows = torch.arange(first, len(tokens), device=model.device)
    logits = model(**inputs, use_cache=False, logits_to_keep=rows).logits.squeeze(0).float()
    on_reply, on_states = logits.split([len(reply), len(tokens) - known])
    fixed_point = on_reply.detach()[positions[known:] - first].softmax(-1)
    consistency = functional.cross_entropy(on_states, fixed_point, reduction="sum") / max(len(on_states), 1)
    return consistency, functional.cross_entropy(on_reply, reply, label_smoothing=_LABEL_SMOOTHING)
