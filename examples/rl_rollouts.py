"""Teaches a model to answer "green" by policy gradient: samebits samples and scores, and PyTorch takes the gradient.

Scoring a rollout gives the very log-probs that it was sampled with. So until the weights change, the importance ratio
is exactly 1, and afterwards it measures the update and nothing else. Needs the `train` extra.
"""

import torch
from transformers import AutoModelForCausalLM

import samebits

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "My favourite colour is"

learner = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).requires_grad_(False)
learner.model.layers[-1].mlp.requires_grad_(True)
trained = {name: weight for name, weight in learner.named_parameters() if weight.requires_grad}
optimizer = torch.optim.Adam(trained.values(), lr=1e-3)


def learn(rollouts, rewards):
    prompts = torch.tensor([rollout.prompt_token_ids for rollout in rollouts])
    replies = torch.tensor([rollout.token_ids for rollout in rollouts])
    logits = learner(torch.cat([prompts, replies[:, :-1]], dim=1), logits_to_keep=replies.shape[1]).logits
    logprobs = logits.log_softmax(-1).gather(-1, replies[..., None]).sum((1, 2))
    optimizer.zero_grad()
    (-(rewards - rewards.mean()) * logprobs).mean().backward()
    optimizer.step()


def largest_log_ratio(model, rollouts):
    scores = model.score([rollout.token_ids for rollout in rollouts], context=rollouts[0].prompt_token_ids)
    now = torch.tensor([score.logprobs for score in scores])
    return (now - torch.tensor([rollout.logprobs for rollout in rollouts])).abs().max().item()


with samebits.load(NAME) as model:
    print("step  reward  largest log-ratio before the update  after it")
    for step in (1, 2, 3):
        # Log-probs are the model's own, so they are the sampler's only at a temperature of 1 with no filter.
        rollouts = model.generate(PROMPT, n=32, max_tokens=2, ignore_eos=True, temperature=1, seed=step)
        rewards = torch.tensor([float("green" in rollout.text) for rollout in rollouts])
        before = largest_log_ratio(model, rollouts)

        learn(rollouts, rewards)
        model.update_weights(trained)
        print(f"{step:4}  {rewards.mean():6.2f}  {before!r:>35}  {largest_log_ratio(model, rollouts):8.2f}")
