"""Scores a server's replies with a model here."""

from collections.abc import Sequence

from samebits.api.loading import load
from samebits.api.source import Source
from samebits.auditing.client import Reply, Step


def rescore(
    source: Source, prompts: Sequence[str], replies: Sequence[Reply], quantize: str | None = None
) -> list[Reply]:
    """The same tokens with the model's log-probs. A reply ends at a token that the model lacks."""
    spelling = source.tokenizer.spelling
    ids = {spelling[token]: token for token in range(source.program.vocabulary) if spelling[token]}
    rescored = []
    with load(source, draft=None, quantize=quantize) as model:
        for prompt, reply in zip(prompts, replies, strict=True):
            cursor, steps = model.cursor().extend(model.encode(prompt)), []
            for step in reply.steps:
                logprobs = cursor.logprobs()
                known = {token: float(logprobs[ids[token]]) for token in step.logprobs if token in ids}
                if step.token not in ids:  # the end token, or part of a character, as servers spell them in many ways
                    break
                steps.append(Step(step.token, known))
                cursor.extend([ids[step.token]])
            rescored.append(Reply(reply.text, steps, reply.prompt_tokens))
    return rescored
