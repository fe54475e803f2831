"""From a model and prompts to a tuned model or adapter."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from samebits import system
from samebits.api.loading import load
from samebits.api.origin import short_hash
from samebits.api.source import Source, source_of
from samebits.checkpoints import open_checkpoint
from samebits.errors import CheckpointError, InputError, SamebitsError, needs_extra

try:
    import peft  # noqa: F401
    import torch
except ImportError:
    raise SamebitsError(needs_extra("training", "train")) from None

from samebits.program.ops import KeyValueState
from samebits.training.progress import Progress
from samebits.training.prompts import read_prompts
from samebits.training.recipe import Recipe
from samebits.training.trajectories import Trajectory, collect
from samebits.training.tuning import trainable, tune
from samebits.transformers_models import load_tokenizer, load_with_transformers


def train_jacobi(
    name: str,
    prompts_file: Path,
    output: Path,
    recipe: Recipe,
    revision: str | None = None,
    threads: int | None = None,
    checkpoint_seconds: float = 120,
    report: Callable[[str, float, str], None] = lambda *_: None,
) -> tuple[int, int]:
    """Gives the number of replies learnt from, and of those dropped as loops."""
    checkpoint = open_checkpoint(name, revision)
    source = source_of(checkpoint)
    prompts = read_prompts(prompts_file, source)
    _require_full_attention(source, min(max(map(len, prompts)) + recipe.max_tokens, source.program.context))
    torch.set_num_threads(threads or system.usable_cores())
    if source.program.coded or checkpoint.is_standard:
        raise CheckpointError(f"{name} is quantised or a GGUF file: train the original, in transformers' format")
    with load(source, draft=None, threads=threads, generation_config=False) as engine:
        fingerprint = engine.fingerprint  # a folder's name does not say that its weights are the same
    model = load_with_transformers(checkpoint.folder, "bfloat16" if recipe.bfloat16 and recipe.lora_rank else "float32")
    described = {"model": name, "revision": source.revision, "fingerprint": fingerprint, "prompts": short_hash(prompts)}
    progress = Progress(output, described | dataclasses.asdict(recipe))

    def remaining(done: int) -> Iterator[Trajectory]:
        for count, each in enumerate(collect(source, prompts[done:], recipe.block, recipe.max_tokens, threads), 1):
            yield each
            report("Collecting", (done + count) / len(prompts), f"{done + count:,} of {len(prompts):,} replies")

    if (done := len(progress.trajectories())) < len(prompts):
        progress.add(remaining(done))
    trajectories = progress.trajectories()
    useful = [each for each in trajectories if each.states and not each.looped]
    if not useful:
        progress.remove()
        raise InputError("there is nothing to learn from: every reply is a loop, or ends at once")
    model = trainable(model, recipe).to("cuda" if torch.cuda.is_available() else "cpu")
    tune(model, useful, recipe, progress, checkpoint_seconds, report)
    if recipe.lora_rank:
        model.active_peft_config.base_model_name_or_path = name
        model.save_pretrained(output, save_embedding_layers=False)  # or else it asks the hub whether they changed
    else:
        model.save_pretrained(output)
        load_tokenizer(checkpoint.folder).save_pretrained(output)
    progress.remove()
    return len(useful), sum(each.looped for each in trajectories)


def _require_full_attention(source: Source, longest: int) -> None:
    """States are trained as branches off the reply, which only one mask for all layers can describe."""
    for state in source.program.states:
        if not isinstance(state, KeyValueState):
            raise CheckpointError(f"{source.name} has recurrent layers, and training needs attention in every layer")
        if 0 < state.window < longest:
            raise InputError(
                f"a prompt and its reply may take {longest:,} tokens, past the sliding window of {state.window:,}: "
                "lower --max-tokens"
            )
