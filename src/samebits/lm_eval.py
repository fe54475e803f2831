"""samebits as a model of lm-evaluation-harness. It splits and windows texts as that harness's `hf` model does."""

import logging
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from samebits.api import checks
from samebits.api.continuations import Continuation, score_continuations
from samebits.api.loading import load
from samebits.api.model import Model
from samebits.errors import InputError, SamebitsError, needs_extra

try:
    import lm_eval.models  # noqa: F401  # it lists its own models only if no other was registered first
    from lm_eval.api.instance import Instance
    from lm_eval.api.model import TemplateLM
    from lm_eval.api.registry import register_model
    from lm_eval.models.utils import normalize_gen_kwargs
    from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
    from tqdm import tqdm
except ImportError:
    raise SamebitsError(needs_extra("lm-eval", "eval")) from None

_AUTO_BATCH = 256
_OPEN_END = "THE_LAST_MESSAGE_GOES_ON_HERE"
_Pair = tuple[tuple[str, str] | None, list[int], list[int]]  # the texts, then the ids of context and continuation
logger = logging.getLogger("samebits")


@register_model("samebits")
class SamebitsLM(TemplateLM):
    """`pretrained` is a loaded model, or a name to load with `load_options`. `batch_size` changes no result."""

    def __init__(
        self,
        pretrained: Model | str | os.PathLike[str],
        batch_size: int | str = "auto",
        max_length: int | None = None,
        max_gen_toks: int = 256,
        add_bos_token: bool | None = None,
        seed: int = 0,
        template_kwargs: Mapping[str, Any] | None = None,
        **load_options: Any,
    ) -> None:
        super().__init__()
        if isinstance(batch_size, str):  # as the harness's command line gives it
            batch_size = int(batch_size) if batch_size.isdecimal() else _AUTO_BATCH
        self.batch_size = checks.integer("batch_size", batch_size, 1, 1 << 20)
        if isinstance(pretrained, Model) and load_options:
            raise InputError(f"{min(load_options)} cannot be applied to a model that is already loaded")
        self.model = pretrained if isinstance(pretrained, Model) else load(pretrained, **load_options)
        context = self.model.context_length
        self.max_length = context if max_length is None else checks.integer("max_length", max_length, 1, context)
        self._may_cut = max_length is not None
        self.max_gen_toks, self._seed = max_gen_toks, checks.integer("seed", seed, 0, 1 << 63)
        self._add_bos, self._template_kwargs = add_bos_token, template_kwargs

    @property
    def eot_token_id(self) -> int:
        token = self.model.runtime.tokenizer.eos_id
        if token is None:
            raise InputError("a text with no context needs a BOS or EOS token, and this tokenizer names neither")
        return token

    @property
    def prefix_token_id(self) -> int:
        token = self.model.runtime.tokenizer.bos_id
        return self.eot_token_id if token is None else token

    @property
    def tokenizer_name(self) -> str:
        """The harness keys its cache of prompts by this."""
        return self.model.runtime.tokenizer.fingerprint

    def get_model_info(self) -> dict[str, Any]:
        return {"samebits": self.model.runtime.origin()}

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        bos = self._add_bos if add_special_tokens is None else add_special_tokens
        return self.model.encode(string, "auto" if bos is None else bos)

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        *earlier, last = chat_history
        if not add_generation_prompt:
            last = last | {"content": f"{last['content']}{_OPEN_END} "}
        ids = self.model.runtime.tokenizer.encode_chat([*earlier, last], template_kwargs=self._template_kwargs)
        text = self.model.decode(ids)
        if self.model.encode(text, bos=False) != ids:
            raise InputError(
                "lm-eval passes a chat on as text, and this one would turn into other tokens: "
                "a message spells a control token, or the tokenizer adds a space after one"
            )
        if add_generation_prompt:
            return text
        start, _, rest = text.rpartition(_OPEN_END)
        if not start:
            raise InputError("the chat template drops the last message, so it cannot be continued")
        return start if rest.startswith(" ") else start.rstrip()  # as the template would have trimmed it

    def _loglikelihood_tokens(self, requests: Sequence[_Pair], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        choices = [Continuation(ids) for _, _, ids in requests]
        by_context: dict[tuple[int, ...], list[Continuation]] = defaultdict(list)
        for (texts, context, ids), choice in zip(requests, choices, strict=True):
            if not ids:
                raise InputError(f"the continuation {texts and texts[1]!r} adds no token to its context")
            by_context[tuple(context[-self._room_beside(len(ids) - 1) :])].append(choice)
        self._allow_cuts(sum(len(context) + len(ids) - 1 > self.max_length for _, context, ids in requests))
        # Sorting brings contexts that begin alike together, while their start is in the prefix cache.
        for contexts in self._batches(sorted(by_context), "Scoring contexts", disable_tqdm):
            score_continuations(self.model.runtime, {context: by_context[context] for context in contexts})
        return [(choice.total, choice.is_greedy) for choice in choices]

    def loglikelihood_rolling(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[float]:
        windows = [
            list(get_rolling_token_windows(self.tok_encode(request.args[0]), self.prefix_token_id, self.max_length, 1))
            for request in requests
        ]
        pairs = [(None, context, ids) for of_text in windows for context, ids in map(make_disjoint_window, of_text)]
        scores = iter(self._loglikelihood_tokens(pairs, disable_tqdm))
        return [math.fsum(total for total, _ in islice(scores, len(of_text))) for of_text in windows]

    def generate_until(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[str]:
        by_options: dict[str, list[int]] = defaultdict(list)
        seeds, repeats = [], Counter[int]()
        for index, request in enumerate(requests):
            by_options[repr(request.args[1])].append(index)
            seeds.append(self._seed + repeats[id(request)])  # the harness repeats a request to get more samples
            repeats[id(request)] += 1
        texts = [""] * len(requests)
        for indices in by_options.values():
            options = self._options(requests[indices[0]].args[1])
            room = self._room_beside(options["max_tokens"])
            prompts = {index: self.tok_encode(requests[index].args[0]) or [self.prefix_token_id] for index in indices}
            self._allow_cuts(sum(len(prompt) > room for prompt in prompts.values()))
            for batch in self._batches(indices, "Generating", disable_tqdm):
                ids = [prompts[index][-room:] for index in batch]
                outputs = self.model.generate(ids, **{"seed": [seeds[index] for index in batch], **options})
                for index, output in zip(batch, outputs, strict=True):
                    texts[index] = output.text
                    self.cache_hook.add_partial("generate_until", requests[index].args, output.text)
        return texts

    def _options(self, gen_kwargs: dict[str, Any]) -> dict[str, Any]:
        options = dict(normalize_gen_kwargs(gen_kwargs, self.max_gen_toks))
        sampled = options.pop("do_sample")
        temperature = options.pop("temperature", self.model.runtime.defaults.temperature or 1) if sampled else 0
        if options.get("num_beams") == 1:
            del options["num_beams"]
        stop, max_tokens = [text for text in options.pop("until") if text], options.pop("max_gen_toks")
        return options | {"temperature": temperature, "stop": stop or None, "max_tokens": max_tokens}

    def _room_beside(self, tokens: int) -> int:
        if tokens >= self.max_length:
            raise InputError(
                f"{tokens:,} tokens to score or generate leave no room in a context of {self.max_length:,}"
            )
        return self.max_length - tokens

    def _allow_cuts(self, count: int) -> None:
        if count and not self._may_cut:
            raise InputError(
                f"{count:,} requests do not fit the context of {self.max_length:,} tokens: use fewer examples, "
                f"or let them lose their start with --max-length {self.max_length} (max_length= in Python)"
            )
        if count:
            logger.warning("%d requests lose their start, to fit a context of %d tokens", count, self.max_length)

    def _batches(self, items: list[Any], title: str, quiet: bool) -> Iterator[list[Any]]:
        with tqdm(total=len(items), desc=title, disable=quiet) as bar:
            for first in range(0, len(items), self.batch_size):
                yield (batch := items[first : first + self.batch_size])
                bar.update(len(batch))
