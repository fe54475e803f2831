"""A regression test with no tolerance. Run it with `pytest examples/test_pinned_digest.py`.

A digest covers a reply's tokens and every bit of their log-probs. It does not depend on the machine, so one that was
recorded on a laptop holds in CI. To record one, run the test and copy the digest from the failure.
"""

import pytest

import samebits

NAME, REVISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"


@pytest.fixture(scope="module")
def model():
    with samebits.load(NAME, revision=REVISION) as loaded:
        yield loaded


def summarise(model, ticket):
    """The code under test: a change to its prompt or its settings changes the digest."""
    return model.chat(f"Summarise in five words: {ticket}", max_tokens=16, temperature=0.7, seed=7)


def test_the_summary_has_not_changed(model):
    reply = summarise(model, "The printer on the second floor jams whenever it prints both sides.")
    assert reply.digest == "a964f616e6670bb0d4befba962a9dcd84bd7e82c870937d5804354a7785a0f79", reply.text
