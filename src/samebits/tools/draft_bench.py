"""Times replies to real questions with drafts and without, turn by turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from samebits.api.model import Model
from samebits.engine.stats import Stats
from samebits.errors import SamebitsError
from samebits.tools.bench import without_drafts

WARM_UP = "Describe, step by step, how bread is made."
WARM_UP_TOKENS = 160  # by when the default drafter has made its copy of the model
QUESTIONS = (
    "Why do leaves change colour in autumn?",
    "Write a Python function that counts the words in a file, and explain how it works.",
    "A train covers 180 km in 2 hours and then 120 km in 3 hours. What is its average speed? Show your steps.",
    "Make this more formal: we can't come on friday cos the van broke down, is next tuesday morning ok for you?",
)


@dataclass(frozen=True)
class DraftSpeeds:
    """Over the replies that did not loop."""

    replies: int
    looped_replies: int
    tokens_per_second: float | None = None
    plain_tokens_per_second: float | None = None
    tokens_per_pass: float | None = None
    mean_accepted: float | None = None
    accepted_histogram: Sequence[int] = ()
    draft_seconds: float = 0.0
    verify_seconds: float = 0.0


def measure_drafts(model: Model, max_tokens: int, on_reply: Callable[[int], None] = lambda _: None) -> DraftSpeeds:
    def reply(question: str, tokens: int, ignore_eos: bool = False) -> tuple[str, Stats]:
        tokenizer = model.runtime.tokenizer
        ids = tokenizer.encode_chat(question) if tokenizer.can_chat else tokenizer.encode(question)
        ids = ids[-max(1, model.context_length - tokens) :]
        output = model.generate(ids, max_tokens=tokens, temperature=0, ignore_eos=ignore_eos, stop=[])
        return output.digest, output.stats

    reply(WARM_UP, WARM_UP_TOKENS, ignore_eos=True)
    pairs = []
    for number, question in enumerate(QUESTIONS, 1):
        on_reply(number)
        digest, drafted = reply(question, max_tokens)  # first, so that the drafter has not seen it
        with without_drafts(model):
            plain_digest, plain = reply(question, max_tokens)
        if digest != plain_digest:
            raise SamebitsError(f"drafts changed the reply to {question!r}, which is a fault: run samebits verify")
        pairs.append((drafted, plain))
    return summarise(pairs)


def summarise(pairs: Sequence[tuple[Stats, Stats]]) -> DraftSpeeds:
    """Each pair is one reply, with drafts and without."""
    looped = sum(drafted.looped for drafted, _ in pairs)
    kept = [pair for pair in pairs if not pair[0].looped and pair[0].generated_tokens > 1]
    if not kept:
        return DraftSpeeds(0, looped)
    drafted, plain = zip(*kept, strict=True)
    tokens = sum(each.generated_tokens - 1 for each in drafted)
    histogram = [sum(counts) for counts in zip_longest(*(each.accepted_histogram for each in drafted), fillvalue=0)]
    return DraftSpeeds(
        replies=len(kept),
        looped_replies=looped,
        tokens_per_second=tokens / sum(each.decode_seconds for each in drafted),
        plain_tokens_per_second=tokens / sum(each.decode_seconds for each in plain),
        tokens_per_pass=tokens / sum((each.generated_tokens - 1) / each.tokens_per_pass for each in drafted),
        mean_accepted=sum(each.accepted_tokens for each in drafted) / max(sum(histogram), 1),
        accepted_histogram=histogram,
        draft_seconds=sum(each.draft_seconds for each in drafted),
        verify_seconds=sum(each.verify_seconds for each in drafted),
    )
