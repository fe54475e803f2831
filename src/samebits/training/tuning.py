"""The training loop. Each step's data follows from the seed and its number, so a resumed run equals an unbroken one."""

import math
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

import peft
import torch
import transformers

from samebits.errors import NonFiniteError
from samebits.training.loss import draw_states, losses, pack
from samebits.training.progress import Progress
from samebits.training.recipe import Recipe
from samebits.training.trajectories import Trajectory

_WARM_UP = 0.03  # of the steps


def trainable(model: Any, recipe: Recipe) -> Any:
    if not recipe.lora_rank:
        return model
    torch.manual_seed(recipe.seed)
    rank, transposed = recipe.lora_rank, model.config.model_type == "gpt2"
    config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear", fan_in_fan_out=transposed)
    return peft.get_peft_model(model, config)


def tune(
    model: Any,
    trajectories: Sequence[Trajectory],
    recipe: Recipe,
    progress: Progress,
    checkpoint_seconds: float,
    report: Callable[[str, float, str], None],
) -> None:
    draw, count = random.Random(recipe.seed), len(trajectories)
    order = [index for _ in range(recipe.epochs) for index in draw.sample(range(count), count)]
    steps = math.ceil(len(order) / recipe.batch_size)
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    peak = (2e-4 if recipe.lora_rank else 2e-5) if recipe.learning_rate is None else recipe.learning_rate
    optimizer = torch.optim.AdamW(weights.values(), peak, weight_decay=0.0, fused=True)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, int(_WARM_UP * steps), steps)
    if saved := progress.checkpoint():
        model.load_state_dict(saved["weights"], strict=False)
        optimizer.load_state_dict(saved["optimizer"])
        schedule.load_state_dict(saved["schedule"])
    model.eval()  # dropout would make the fixed point a noisy target
    saved_at, recent = time.monotonic(), None
    for step in range(schedule.last_epoch, steps):
        draw = random.Random(f"{recipe.seed} {step}")
        batch = [trajectories[index] for index in order[step * recipe.batch_size :][: recipe.batch_size]]
        for trajectory in batch:
            example = pack(trajectory.prompt, trajectory.reply, draw_states(trajectory, recipe.block, draw))
            with torch.autocast(model.device.type, torch.bfloat16, enabled=recipe.bfloat16):
                consistency, next_token = losses(model, example)
            ((consistency + recipe.next_token_weight * next_token) / len(batch)).backward()
            both = torch.stack([consistency, next_token]).detach()
            recent = both if recent is None else recent.lerp(both, 0.05)
        if not torch.nn.utils.clip_grad_norm_(weights.values(), 1.0, foreach=True).isfinite():
            raise NonFiniteError(f"training diverged at step {step + 1:,}: start again with a lower learning rate")
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if time.monotonic() - saved_at >= checkpoint_seconds:
            progress.save({"weights": weights, "optimizer": optimizer.state_dict(), "schedule": schedule.state_dict()})
            saved_at = time.monotonic()
        assert recent is not None
        shown = f"step {step + 1:,} of {steps:,}, consistency loss {recent[0]:.2f}, next-token loss {recent[1]:.2f}"
        report("Training", (step + 1) / steps, shown)
