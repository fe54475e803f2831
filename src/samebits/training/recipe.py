"""The settings that decide what a run learns."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option


@dataclass(frozen=True)
class Recipe:
    block: Annotated[int, Option(min=1, max=64, help="The tokens that are guessed at once.")] = 16
    max_tokens: Annotated[int, Option(min=3, help="The longest reply to learn from.")] = 256
    lora_rank: Annotated[int, Option(min=0, max=1024, help="0 trains every weight.")] = 32
    epochs: Annotated[int, Option(min=1, help="Each draws new states from the same trajectories.")] = 1
    batch_size: Annotated[int, Option(min=1, help="The replies in one step.")] = 1
    learning_rate: Annotated[
        float | None, Option(min=0, max=1, help="The peak.  [default: 2e-4 with LoRA, else 2e-5]")
    ] = None
    next_token_weight: Annotated[
        float, Option(min=0, max=1e6, help="Of the loss that keeps the answers; the consistency loss has 1.")
    ] = 10.0
    bfloat16: Annotated[bool, Option("--bfloat16", help="Multiply in bfloat16, if your hardware is fast at it.")] = (
        False
    )
    seed: Annotated[int, Option(min=0, max=2**63 - 1)] = 0
