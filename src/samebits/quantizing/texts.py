"""Calibration texts, as ids."""

import random
from functools import partial

from samebits.api.loading import load
from samebits.api.source import Source
from samebits.errors import InputError, MemoryLimitError

TOKENS, LENGTH = 16384, 512
_SEED = 0


def cut_text(source: Source, text: str, tokens: int) -> list[list[int]]:
    """Windows spread evenly over the text."""
    start = source.tokenizer.encode("")
    ids, length = source.tokenizer.encode(text, bos=False), min(LENGTH, source.program.context, tokens) - len(start)
    if not ids:
        raise InputError("the calibration text is empty")
    if max(ids) >= source.program.vocabulary:
        raise InputError(f"the calibration text has token {max(ids)}, which the model lacks")
    windows = [start + ids[first : first + length] for first in range(0, len(ids), length)]
    count = min(len(windows), max(1, tokens // (length + len(start))))
    return [windows[index * len(windows) // count] for index in range(count)]


def sample_texts(source: Source, tokens: int, threads: int) -> list[list[int]]:
    """The model continues single tokens, and if it chats, the opening of a user's turn, so it writes both sides."""
    tokenizer, generator = source.tokenizer, random.Random(_SEED)
    length = min(LENGTH, source.program.context, tokens)
    known = min(tokenizer.size, source.program.vocabulary)
    prompts = [[*tokenizer.encode(""), int(generator.random() ** 2 * known)] for _ in range(tokens // length)]
    if tokenizer.can_chat:
        one, other = (tokenizer.encode_chat(word) for word in ("a", "b"))
        opening = one[: next((i for i, pair in enumerate(zip(one, other, strict=False)) if len(set(pair)) > 1), 0)]
        if 0 < len(opening) < length // 2:
            prompts[3::4] = [opening] * len(prompts[3::4])
    open_as = partial(load, source, generation_config=False, draft=None, device="cpu", threads=threads)
    try:
        model = open_as(quantize="int8")
    except MemoryLimitError:
        model = open_as(quantize="int4")
    with model:
        room, seeds = [length - len(prompt) for prompt in prompts], list(range(_SEED, _SEED + len(prompts)))
        replies = model.generate(prompts, max_tokens=room, temperature=1.0, seed=seeds, ignore_eos=True)
    return [prompt + reply.token_ids for prompt, reply in zip(prompts, replies, strict=True)]
