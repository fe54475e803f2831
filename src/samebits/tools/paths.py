"""The ways of computing one reply, which must all give the same bits."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from samebits.api.drafters import NAMES
from samebits.api.model import Model
from samebits.api.results import Output
from samebits.api.source import Source
from samebits.backends.choice import cpu_devices, may_have_gpu
from samebits.backends.layout import StateLayout, pages_for
from samebits.drafting.draft import Draft
from samebits.numerics.order import PAGE

BASELINE_OPTIONS = {"draft": None, "prefix_cache": False}
_DRAFT_TOKENS = 6  # fixed, so that drafts are verified whether they pay or not
_CROWD = 2  # neighbours that squeeze a request out of a small cache


def alone(model: Model, prompt: list[int], **options: Any) -> Output:
    return model.generate(prompt, **options)


@dataclass(frozen=True)
class Path:
    name: str
    options: dict[str, Any] = field(default_factory=dict)  # for `load`, on top of BASELINE_OPTIONS
    run: Callable[..., Output] = alone
    slow: bool = False  # gets a few tokens only


class _Scatter:
    """Proposes a bushy tree of nonsense."""

    def propose(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            for start in range(3):
                draft.extend(draft.tokens[start::3])


def paths(source: Source, tokens: int, layout: StateLayout, threads: int) -> list[Path]:
    """For a request of `tokens` in all. The first path of each length, full or slow, is the others' baseline."""
    reusing = {"prefix_cache": True}
    small_cache = {**reusing, "cache_memory": layout.bytes_for(pages_for(tokens - 1) + _CROWD)}
    fast_devices = [device for device in cpu_devices() if device != "cpu:portable"]
    on_cpu = {"device": cpu_devices()[0]} if may_have_gpu() else {}
    drafters = {name: name for name in NAMES if name != "auto"} | {"a model": source, "nonsense": _Scatter()}
    return [
        Path("plain"),
        Path("cold prefix", reusing),
        Path("warm prefix", reusing, _repeated),
        Path("half-warm prefix", reusing, _after_a_relative),
        Path("eviction, pre-emption", small_cache, _crowded_out),
        *(Path(f"chunks of {size}", {"chunk_size": size}) for size in (1, 7, PAGE)),
        Path("in a batch", run=_among_neighbours),
        Path("late arrival", run=_arriving_late),
        Path("streamed", run=_streamed),
        Path("scored", run=_scored),
        Path("reading hidden states", run=_reading_hidden_states),
        Path("draft: auto", {"draft": "auto"}),
        *(Path(f"draft: {name}", {"draft": draft, "draft_tokens": _DRAFT_TOKENS}) for name, draft in drafters.items()),
        Path("draft: self, in a batch", {"draft": "self", "draft_tokens": 3}, _among_neighbours),
        Path("compile off", {"compile": False}),
        *(Path(f"threads: {count}", {"threads": count, **on_cpu}) for count in (1, 2, 3, 4) if count != threads),
        *(Path(device, {"device": device}) for device in fast_devices),
        Path("plain, few tokens", slow=True),
        Path("cache off", {"cache": False}, slow=True),
        Path("cpu:portable", {"device": "cpu:portable"}, slow=True),
        Path("reference", {**reusing, "device": "reference"}, slow=True),
    ]


def _neighbour(model: Model, prompt: list[int], number: int, length: int) -> list[int]:
    """Shares no prefix with the prompt, or with a neighbour of another number."""
    length = min(length, model.context_length - 1)
    return [(prompt[0] + number * (index + 1)) % model.vocabulary_size for index in range(length)]


def _repeated(model: Model, prompt: list[int], **options: Any) -> Output:
    model.generate(prompt, **options)
    return model.generate(prompt, **options)


def _after_a_relative(model: Model, prompt: list[int], **options: Any) -> Output:
    half = len(prompt) // 2
    model.generate(prompt[:half] + _neighbour(model, prompt[half:], 1, len(prompt) - half), max_tokens=1)
    return model.generate(prompt, **options)


def _crowded_out(model: Model, prompt: list[int], **options: Any) -> Output:
    """Older requests soon outgrow their first page. The cache is full by then, so they take the prompt's pages."""
    older = [_neighbour(model, prompt, number + 1, PAGE - 2) for number in range(_CROWD)]
    return model.generate([*older, prompt], **options)[-1]


def _among_neighbours(model: Model, prompt: list[int], **options: Any) -> Output:
    first, *others = (_neighbour(model, prompt, number, length) for number, length in enumerate((1, 40, 5, 17), 1))
    return model.generate([first, prompt, *others], **options)[1]


def _arriving_late(model: Model, prompt: list[int], **options: Any) -> Output:
    with contextlib.ExitStack() as streams:
        for number in (1, 2):
            earlier = model.generate(_neighbour(model, prompt, number, 3), ignore_eos=True, stream=True)
            next(streams.enter_context(earlier))
        return model.generate(prompt, **options)


def _streamed(model: Model, prompt: list[int], **options: Any) -> Output:
    stream = model.generate(prompt, **options, stream=True)
    pieces = list(stream)
    return replace(
        stream.output,
        text="".join(piece.text for piece in pieces),
        token_ids=[token for piece in pieces for token in piece.token_ids],
        logprobs=[logprob for piece in pieces for logprob in piece.logprobs],
    )


def _scored(model: Model, prompt: list[int], **options: Any) -> Output:
    output = model.generate(prompt, **options)
    output = replace(output, logprobs=model.score(output.token_ids, context=prompt).logprobs)
    if output.hidden_states is not None:
        output = replace(output, hidden_states=model.hidden_states(prompt + output.token_ids)[:, len(prompt) - 1 : -1])
    return output


def _reading_hidden_states(model: Model, prompt: list[int], **options: Any) -> Output:
    return model.generate(prompt, **{"hidden_states": [0, -1], **options})
