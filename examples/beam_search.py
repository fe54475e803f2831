"""A decoding loop on cursors: beam search. Forks share the keys and values of their common prefix."""

import numpy as np

import samebits

PROMPT = "When she opened the door,"


def beam_search(model, prompt, width, steps):
    """Gives the total log-prob and the tokens of the best continuation found."""
    beams = [(0.0, model.cursor().extend(prompt))]
    for _ in range(steps):
        candidates = []
        for total, cursor in beams:
            if len(cursor) > len(prompt) and cursor.token_ids[-1] in model.end_token_ids:
                candidates.append((total, cursor))
                continue
            logprobs = cursor.logprobs()
            for token in np.argsort(-logprobs, kind="stable")[:width].tolist():
                candidates.append((total + float(logprobs[token]), cursor.fork().extend([token])))
        beams = sorted(candidates, key=lambda candidate: -candidate[0])[:width]
    total, cursor = beams[0]
    return total, cursor.token_ids[len(prompt) :]


with samebits.load("HuggingFaceTB/SmolLM2-135M-Instruct") as model:
    prompt = model.encode(PROMPT)
    for width in (1, 4):
        total, tokens = beam_search(model, prompt, width, steps=8)
        scored = model.score(tokens, context=prompt).total
        print(f"width {width}: found {total!r}, scored {scored!r}  {model.decode(tokens)!r}")
