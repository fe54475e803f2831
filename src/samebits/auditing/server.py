"""Black-box checks of an OpenAI-compatible server."""

import logging
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from samebits.api.source import Source, open_source
from samebits.auditing import causes
from samebits.auditing.client import Client, Refused, Reply
from samebits.auditing.measures import largest
from samebits.auditing.replies import Pair, errors_of, judge
from samebits.auditing.report import FAULT, MOST_NOISES, Check, NotRun, Report
from samebits.auditing.rescoring import rescore
from samebits.auditing.texts import TEXTS

logger = logging.getLogger("samebits")
_TOKENS = 24
_NEIGHBOURS = 5  # other requests under load
_ASSUMED_NOISE = 0.25  # excuses 16-bit and 8-bit arithmetic


def audit_server(
    url: str,
    name: str | None = None,
    api_key: str | None = None,
    against: str | None = None,
    texts: Sequence[str] = TEXTS,
    revision: str | None = None,
) -> Report:
    client = Client(url, name, api_key)
    source = None if against is None else open_source(against, revision)
    # No cache can have seen these, even from an earlier audit.
    prompts = [f"{random.SystemRandom().randrange(10**5, 10**6)}. {text}" for text in texts]

    def ask(**options: Any) -> list[Reply]:
        return [client.complete(prompt, _TOKENS, **options) for prompt in prompts]

    logger.info("Asking %s", url)
    cold, warm, again = ask(), ask(), ask()
    noise, calibration, origin = _ASSUMED_NOISE, None, []
    if source:
        check, own_noise = _against(source, prompts, cold)
        origin = [check]
        if own_noise is not None:
            noise, calibration = own_noise, f"{source.name} with float32 activations"

    def attempt(name: str, cause: str, sides: Callable[[], tuple[list[Reply], list[Reply]]]) -> Check:
        logger.info("Checking: %s", name)
        try:
            return judge(name, list(zip(*sides(), strict=True)), noise, cause, sampled=name == "seed")
        except (Refused, NotRun) as reason:
            return Check(name, not_run=str(reason))

    checks = [
        attempt("repeat", causes.STALE, lambda: (warm, again)),
        attempt("warm prefix", causes.PREFIX, lambda: (cold, warm)),
        attempt("streamed", causes.STALE, lambda: (warm, ask(stream=True))),
        attempt("seed", causes.STALE, lambda: (ask(temperature=1, seed=0), ask(temperature=1, seed=0))),
        attempt("echo", causes.ECHO, lambda: _echoes(client, prompts, cold)),
        attempt("under load", causes.MIXED, lambda: (warm, _under_load(client, prompts))),
    ]
    return Report(f"{client.name} at {url}", checks + origin, noise, calibration)


def _under_load(client: Client, prompts: list[str]) -> list[Reply]:
    others = [f"{index}: {TEXTS[index % len(TEXTS)]}" for index in range(_NEIGHBOURS)]
    with ThreadPoolExecutor(_NEIGHBOURS + 3) as pool:
        for index, text in enumerate(others[:2]):  # ahead of the prompts, and ending at other times
            pool.submit(client.complete, text, _TOKENS // 2 + 5 * index)
        replies = pool.map(client.complete, prompts, [_TOKENS] * len(prompts))
        for text in others[2:]:
            pool.submit(client.complete, text, _TOKENS)
        return list(replies)


def _echoes(client: Client, prompts: list[str], replies: list[Reply]) -> tuple[list[Reply], list[Reply]]:
    """Each reply, and its log-probs as part of a prompt, for as long as its text is cut into the same tokens."""
    pairs: list[Pair] = []
    for prompt, reply in zip(prompts, replies, strict=True):
        echoed = client.complete(prompt + reply.text, 1, echo=True).steps[:-1]
        if not echoed or reply.prompt_tokens is None:
            raise NotRun("the server gives no log-probs for a prompt")
        steps = []
        for ours, theirs in zip(reply.steps, echoed[reply.prompt_tokens :], strict=False):
            if ours.token != theirs.token:
                break
            steps.append(theirs)
        if steps:
            pairs.append((reply, replace(reply, steps=steps)))
    if not pairs:
        raise NotRun("each reply was cut into other tokens as a prompt")
    return [first for first, _ in pairs], [second for _, second in pairs]


def _against(source: Source, prompts: list[str], replies: list[Reply]) -> tuple[Check, float | None]:
    """Whether the replies come from the model, and if so the server's noise. The yardstick is what 8-bit arithmetic
    does to the same log-probs here, since a server may round that coarsely."""
    name = "against"
    if not any(reply.steps and reply.text for reply in replies):
        return Check(name, not_run="the replies are empty, or have no log-probs"), None
    logger.info("Scoring the replies with %s", source.name)
    ours = rescore(source, prompts, replies)
    kept = [index for index, reply in enumerate(ours) if reply.steps]
    if not kept:
        return Check(name, FAULT, cause=causes.OTHER_MODEL), None
    yardstick = _ASSUMED_NOISE
    if not source.program.coded:
        coarse = rescore(source, prompts, replies, "int8")
        yardstick = max(largest(errors_of(ours[index].steps, coarse[index].steps)) for index in kept)
    check = judge(name, [(ours[index], replies[index]) for index in kept], yardstick, causes.OTHER_MODEL)
    least = yardstick / MOST_NOISES  # a server that is precise when cold may use coarser kernels under load
    return check, None if check.verdict == FAULT else max(check.largest_difference or 0, least)
