"""The public Drafter protocol, the `draft` options and the statistics."""

import pytest
from drafters import Failing, Seer, assert_same_replies
from support import load_tiny, some_ids

import samebits

PROMPT, OPTIONS = some_ids(9), {"max_tokens": 20, "ignore_eos": True}


class Calls:
    def __init__(self, action):
        self.action = action

    def propose(self, drafts):
        self.action(drafts[0])


@pytest.fixture(scope="module")
def expected():
    with load_tiny() as plain:
        return plain.generate(PROMPT, **OPTIONS)


@pytest.mark.parametrize(
    ("drafter", "reported"),
    [
        (Failing(), "ZeroDivisionError"),
        (Failing(SystemExit), "SystemExit"),
        (Calls(lambda draft: draft.add(300)), "from 0 to 299, not 300"),
        (Calls(lambda draft: draft.extend([1, -1])), "not -1"),
        (Calls(lambda draft: draft.add("a")), "not 'a'"),
    ],
)
def test_a_failure_is_reported_once(drafter, reported, expected, caplog):
    with load_tiny(draft=drafter, draft_tokens=3) as model:
        assert_same_replies([model.generate(PROMPT, **OPTIONS)], [expected])
    [record] = caplog.records
    assert reported in record.getMessage()


@pytest.mark.parametrize("call", [lambda m: m.logits([1]), lambda m: next(m.generate([1], stream=True))])
def test_a_drafter_that_calls_its_own_model_does_not_hang(call, expected, caplog):
    with load_tiny(draft=Calls(lambda draft: call(model)), draft_tokens=3) as model:
        assert_same_replies([model.generate(PROMPT, **OPTIONS)], [expected])
    assert "cannot call the model" in caplog.text


def test_a_drafter_may_call_another_model(expected):
    def ask(draft):
        draft.extend(twin.generate(list(draft.tokens), max_tokens=draft.limit, ignore_eos=True).token_ids)

    with load_tiny() as twin, load_tiny(draft=Calls(ask), draft_tokens=3) as model:
        output = model.generate(PROMPT, **OPTIONS)
    assert_same_replies([output], [expected])
    assert output.stats.acceptance == 1.0


def test_a_huge_tree_is_cut_down(expected):
    def flood(draft):
        for token in range(300):
            draft.extend([token] * 64)

    with load_tiny(draft=Calls(flood), draft_tokens=64) as model:
        output = model.generate(PROMPT, **OPTIONS)
    assert_same_replies([output], [expected])
    assert 256 <= output.stats.drafted_tokens <= 256 * 19


def test_notes_stay_with_their_reply():
    class Counter:
        def __init__(self):
            self.seen = set()

        def propose(self, drafts):
            for draft in drafts:
                self.seen.add((draft.tokens[0], draft.notes.setdefault("first", draft.tokens[0])))

    with load_tiny(draft=(drafter := Counter()), draft_tokens=2) as model:
        model.generate([[1], [2]], **OPTIONS)
    assert drafter.seen == {(1, 1), (2, 2)}


def test_statistics(expected):
    seer = Seer([expected])

    def right_then_wrong(draft):
        """Passes end after 1, 5, 7, 11, 13, 17 and 19 tokens, and the last has no room for a draft."""
        known = len(draft.tokens)
        right = list(seer.texts[0][known : known + 3])
        draft.extend(right if (known - len(PROMPT)) % 6 == 1 else [right[0], *(token ^ 1 for token in right[1:])])

    with load_tiny(draft=Calls(right_then_wrong), draft_tokens=3) as model:
        stream = model.generate(PROMPT, stream=True, **OPTIONS)
        proposers = [name for piece in stream for name in piece.proposers]
    stats = stream.output.stats
    assert (stats.accepted_histogram, stats.accepted_tokens, stats.drafted_tokens) == ([0, 3, 0, 3], 12, 17)
    assert (stats.mean_accepted, stats.acceptance, stats.tokens_per_pass) == (2.0, 12 / 15, 19 / 7)
    assert proposers == stats.proposers == ["model", *(["custom"] * 3 + ["model", "custom", "model"]) * 3, "model"]
    assert 0 < stats.draft_seconds < stats.draft_seconds + stats.verify_seconds < stats.decode_seconds * 1.5
    assert (expected.stats.tokens_per_pass, expected.stats.acceptance, expected.stats.drafted_tokens) == (1, None, 0)


def test_a_loop_is_flagged(model):
    assert model.generate(PROMPT, max_tokens=40, logit_bias={7: 100}).stats.looped
    assert not model.generate(PROMPT, max_tokens=40, temperature=1, seed=1, ignore_eos=True).stats.looped


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draft": "medusa"}, "'lookahead', a model"),
        ({"draft": True}, "not True"),
        ({"draft": Failing}, "pass an instance"),
        ({"draft": "auto", "draft_tokens": 0}, "draft_tokens"),
        ({"draft": "auto", "draft_tokens": 65}, "64"),
        ({"assistant_model": "x"}, "draft"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(samebits.InputError, match=message):
        load_tiny(**options)
