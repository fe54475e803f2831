"""A tokenizer that adds a space spells a chat's reply and a continuation differently, and replay must follow both."""

import dataclasses

from answers import answer
from support import load_plain, tiny

import samebits
from samebits.openai_api import COMPLETIONS


def test_replay(sentencepiece):
    [the] = sentencepiece.ours.encode("the", bos=False)
    with load_plain(dataclasses.replace(tiny(), tokenizer=sentencepiece.ours)) as model:
        options = {"max_tokens": 3, "logit_bias": {the: 100}}
        replies = [ask("Hello", stop=stop, **options) for stop in (None, " t") for ask in (model.chat, model.generate)]
        assert [reply.text for reply in replies] == ["the the the", " the the the", "the", ""]
        scores = [model.score("Hello the"), model.score(" the", "Hello"), model.score("lo", "Hel"), model.score(" a")]
        _, echoed = answer(model, COMPLETIONS, {"prompt": "Hello", "echo": True, "max_tokens": 2})
        assert samebits.replay([*replies, *scores, echoed], model) == samebits.Verdict(9, [])
