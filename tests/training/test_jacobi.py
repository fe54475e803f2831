"""The loss, the training run, and the tuned copy as a drafter."""

import json
import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from drafters import assert_same_replies, total
from support import SAMPLED, some_ids
from tiny_checkpoints import save_tiny, save_tiny_llama

import samebits
from samebits.cli import main
from samebits.training.loss import losses, pack
from samebits.training.progress import Progress
from samebits.training.recipe import Recipe
from samebits.training.run import train_jacobi

TEXTS = ["One", "Two two"]


@pytest.fixture
def base(tmp_path):
    return str(save_tiny_llama(tmp_path / "base"))


@pytest.fixture
def prompts(tmp_path):
    lines = "".join(json.dumps({"prompt": text}) + "\r\n\r\n" for text in TEXTS)
    (path := tmp_path / "prompts.jsonl").write_bytes(lines.encode("utf-8-sig"))
    return path


def replies(model, **options):
    with samebits.load(model, threads=1, **options) as loaded:
        return [loaded.generate(text, max_tokens=20) for text in TEXTS]


def test_the_loss_and_its_masks_by_hand():
    # The first state is right for one token, and runs past the reply's end. The second is all right.
    example = pack([7, 8], [0, 1, 1, 0], [(0, [0, 5, 6, 9]), (2, [1, 0]), (2, [4])])
    assert example.tokens.tolist() == [7, 8, 0, 1, 1, 5, 6, 4]
    assert example.positions.tolist() == [0, 1, 2, 3, 4, 3, 4, 4]
    seen = ["".join(str(int(each)) for each in row) for row in example.sees]
    assert seen[4:] == ["11111000", "11100100", "11100110", "11110001"]
    first = [0.5, 0.5, 0.5, 0.25, 0.75, 0.5, 0.25, 0.75]  # each row's chance of token 0, in a vocabulary of two
    logits = torch.tensor([[chance, 1 - chance] for chance in first]).log().requires_grad_()

    class Table:
        device, dtype = "cpu", torch.float32

        def __call__(self, logits_to_keep, attention_mask, **_):
            assert torch.equal(attention_mask[0, 0] == 0, example.sees)
            return SimpleNamespace(logits=logits[None, logits_to_keep])

    consistency, next_token = losses(Table(), example)
    half, quarter, most = math.log(2), math.log(4), math.log(4 / 3)
    assert consistency.item() == pytest.approx(
        (half + (0.75 * quarter + 0.25 * most) + (0.75 * most + 0.25 * quarter)) / 3
    )
    assert next_token.item() == pytest.approx((2 * half + 2 * (0.95 * most + 0.05 * quarter)) / 4)
    consistency.backward()
    assert not logits.grad[:5].any() and logits.grad[5:7].all()  # the fixed point is detached


@pytest.mark.parametrize("rank", [0, 16])
def test_a_tuned_model_needs_fewer_passes_and_drafts_exactly(base, prompts, tmp_path, rank):
    tuned = str(tmp_path / "tuned")
    options = f"--block 4 --max-tokens 20 --epochs 70 --learning-rate 4e-3 --lora-rank {rank} --next-token-weight 1"
    assert (
        main(["train-jacobi", "-m", base, "--prompts", str(prompts), "-o", tuned, *options.split(), "--threads=1"]) == 0
    )
    jacobi = {"draft": "jacobi", "draft_tokens": 4}
    before = replies(base, **jacobi)
    after = replies(base, lora=tuned, **jacobi) if rank else replies(tuned, **jacobi)
    assert not total(after, "looped")
    assert total(after, "tokens_per_pass") > 1.1 * total(before, "tokens_per_pass")
    drafted = replies(base, draft=f"jacobi:{tuned}", draft_tokens=6)
    assert_same_replies(drafted, before)
    assert any("jacobi" in each.stats.proposers for each in drafted)


@pytest.mark.parametrize("family", ["llama", "mamba2"])
@pytest.mark.parametrize("draft_tokens", [None, 5])
def test_a_jacobi_draft_model_changes_nothing(tmp_path, family, draft_tokens):
    draft, ids = f"jacobi:{save_tiny(tmp_path, family)}", [some_ids(70, 1), some_ids(3, 2)]
    with samebits.load(tmp_path, threads=1, draft=draft, draft_tokens=draft_tokens) as model:
        found = model.generate(ids, max_tokens=40, **SAMPLED)
    with samebits.load(tmp_path, threads=1, draft=None) as plain:
        assert_same_replies(found, plain.generate(ids, max_tokens=40, **SAMPLED))
    assert total(found, "accepted_tokens") or not draft_tokens


def test_a_resumed_run_equals_an_unbroken_one(base, prompts, tmp_path):
    recipe, broken = Recipe(block=4, max_tokens=12, epochs=3, lora_rank=2), tmp_path / "broken"
    train_jacobi(base, prompts, tmp_path / "whole", recipe, threads=1)
    steps = []

    def interrupt(stage, done, _):
        if stage == "Training" and done == 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_jacobi(base, prompts, broken, recipe, threads=1, checkpoint_seconds=0, report=interrupt)
    with pytest.raises(samebits.InputError, match="differs in: seed"):
        train_jacobi(base, prompts, broken, Recipe(**vars(recipe) | {"seed": 1}))
    save_tiny_llama(Path(base), edit=lambda arrays: arrays["model.norm.weight"].fill(2))
    with pytest.raises(samebits.InputError, match="differs in: fingerprint"):
        train_jacobi(base, prompts, broken, recipe, threads=1)
    save_tiny_llama(Path(base))
    train_jacobi(base, prompts, broken, recipe, threads=1, report=lambda *step: steps.append(step))
    assert len(steps) == 3
    assert len({(tmp_path / run / "adapter_model.safetensors").read_bytes() for run in ("whole", "broken")}) == 1
    with pytest.raises(samebits.InputError, match="not empty"):
        train_jacobi(base, prompts, broken, recipe)


def test_null_columns_are_left_out_and_a_learning_rate_of_0_learns_nothing(base, tmp_path):
    (tmp_path / "rows").write_text('{"prompt": "One", "messages": null}\n')
    recipe = Recipe(block=4, max_tokens=12, epochs=2, lora_rank=2, learning_rate=0)
    train_jacobi(base, tmp_path / "rows", tmp_path / "out", recipe, threads=1)
    assert_same_replies(replies(base, lora=tmp_path / "out"), replies(base))


def test_an_unfinished_run_of_format_1_opens(tmp_path):
    shutil.copytree(Path(__file__).parent / "version_1", tmp_path / "run")
    progress = Progress(tmp_path / "run", {"block": 4, "fingerprint": "which the first runs did not keep"})
    assert [len(each.reply) for each in progress.trajectories()] == [12, 12]
    assert progress.checkpoint()["schedule"]["last_epoch"] == 1


def test_loops_are_not_learnt(prompts, tmp_path):
    looping = save_tiny_llama(tmp_path / "base", edit=lambda arrays: arrays["lm_head.weight"].fill(0))
    with pytest.raises(samebits.InputError, match="every reply is a loop"):
        train_jacobi(str(looping), prompts, tmp_path / "out", Recipe(block=2, max_tokens=40), threads=1)


@pytest.mark.parametrize(("family", "message"), [("mamba", "recurrent"), ("mistral", "sliding window of 21")])
def test_models_that_one_mask_cannot_describe_are_refused(prompts, tmp_path, family, message):
    with pytest.raises(samebits.SamebitsError, match=message):
        train_jacobi(str(save_tiny(tmp_path / "base", family)), prompts, tmp_path / "out", Recipe())
