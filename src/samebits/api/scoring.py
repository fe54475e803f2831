"""The log-probs of given texts."""

from typing import Any

from samebits.api import checks
from samebits.api.batches import collect
from samebits.api.results import Score
from samebits.api.runtime import Runtime
from samebits.backends.interface import PassResult
from samebits.engine import rows
from samebits.engine.jobs import ReadJob
from samebits.errors import InputError
from samebits.text import ScoredText

_SHORT_TEXT = 32  # tokens


def score(runtime: Runtime, texts: Any, context: Any, bos: Any, top_logprobs: Any) -> Any:
    items, many = checks.one_or_many(texts)
    contexts, context_each = checks.one_or_many(context)
    contexts = checks.one_each("context", contexts, len(items)) if context_each else contexts * len(items)
    if not (isinstance(bos, bool) or (isinstance(bos, str) and bos == "auto")):
        raise InputError(f'bos must be True, False or "auto", not {bos!r}')
    top = checks.integer("top_logprobs", top_logprobs, 0, runtime.program.vocabulary)
    started = []
    for index, (item, before) in enumerate(zip(items, contexts, strict=True)):
        try:
            started.append(start(runtime, _split(runtime, item, before, bos), top))
        except InputError as error:
            raise (InputError(f"input {index}: {error}") if many else error) from None
    runtime.engine.run([job for job, _ in started if job.tokens])
    return collect([job.error for job, _ in started], lambda index: started[index][1], many)


def _split(runtime: Runtime, text: Any, context: Any, bos: Any) -> ScoredText:
    tokenizer = runtime.tokenizer
    if isinstance(context, str):
        runtime.text("the context", context)
    if isinstance(text, str):
        if not (context is None or isinstance(context, str)):
            raise InputError("the context of a text must be text; give both as ids to choose the split yourself")
        return tokenizer.split_scored(runtime.text("the text", text), context, bos)
    ids = runtime.ids("the text", text)
    runtime.require_fit("the text", ids)
    if isinstance(context, str):
        before = tokenizer.encode(context, bos)
    else:
        before = [] if context is None else runtime.ids("the context", context)
        if bos is True and (before + ids)[:1] != [tokenizer.bos_id]:
            before = tokenizer.encode("", bos=True) + before
    return ScoredText(before, ids, *tokenizer.pieces(ids, before))


def start(runtime: Runtime, text: ScoredText, top: int) -> tuple[ReadJob, Score]:
    """The job fills in the Score's log-probs."""
    tokens = runtime.ids("the text", [*text.context_ids, *text.token_ids])
    runtime.require_fit("the text with its context" if text.context_ids else "the text", tokens)
    unscored: list[Any] = [] if text.context_ids else [None]
    tops, origin = unscored[:] if top else None, dict(runtime.origin())
    result = Score(text.token_ids, text.pieces, text.offsets, unscored, tops, text.context_ids, origin)

    def read(this_pass: PassResult, row: int, position: int) -> None:
        if position == len(tokens) - 2:  # the weights may have been updated while the job waited
            origin.update(runtime.origin())
        result.logprobs.append(float(rows.logprobs(this_pass, row, tokens[position + 1])))
        if result.top_logprobs is not None:
            result.top_logprobs.append(rows.top_logprobs(this_pass, row, top))

    job = ReadJob(tokens[:-1], max(len(text.context_ids) - 1, 0), read)
    # It can use no prefix, and many like it would fill the cache with pages that are mostly empty.
    job.skips_prefix_cache = job.next_wanted == 0 and len(tokens) <= _SHORT_TEXT
    return job, result
