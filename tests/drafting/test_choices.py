"""What is drafted, under made-up timings so that no clock decides a test."""

import pytest
from support import some_ids

from samebits.drafting.costs import Economy, PassCost
from samebits.drafting.custom import CustomDrafter
from samebits.drafting.draft import Draft
from samebits.drafting.jacobi import Jacobi
from samebits.drafting.lookup import Lookup
from samebits.drafting.loops import ends_in_a_loop
from samebits.drafting.odds import Odds
from samebits.drafting.speculation import Speculation


def new_draft(tokens, limit=16, previous=None):
    return Draft(tokens, limit, 300, None, None, previous)


class Ones:
    def propose(self, drafts):
        for draft in drafts:
            draft.extend([1] * 16)


def rows_chosen(seconds, batch, right):
    """Of each reply, after some rounds in which the first `right` proposals are right."""
    economy, odds = Economy(None), Odds()
    speculation = Speculation(CustomDrafter(Ones(), odds), economy, odds)
    for _ in range(150):
        proposals = speculation.propose({key: new_draft([0]) for key in range(batch)}, batch, 256)
        rows = batch + sum(len(proposal.nodes) for proposal in proposals.values())
        replies = [[1] * min(right, len(proposal.nodes)) + [1 if right else 2] for proposal in proposals.values()]
        for proposal, reply in zip(proposals.values(), replies, strict=True):
            speculation.learn(proposal.draft, reply)
        economy.observe(batch, rows, sum(map(len, replies)), 0.0, seconds(rows))
    return rows / batch - 1


def free_up_to_8(rows):
    return max(rows, 8) * 1e-3


def test_drafts_fill_the_rows_that_are_free():
    assert rows_chosen(free_up_to_8, 1, right=16) >= 7


def test_a_drafter_that_is_always_wrong_gets_no_row_that_costs():
    assert rows_chosen(free_up_to_8, 1, right=0) <= 7
    assert rows_chosen(lambda rows: (rows + 1) * 1e-3, 1, right=0) == 0


def test_drafting_backs_off_as_the_batch_fills():
    assert rows_chosen(free_up_to_8, 32, right=2) < 0.5


def test_one_slow_pass_does_not_rule_a_width_out():
    cost = PassCost()
    cost.observe(1, 0.01, is_plain=True)
    cost.observe(4, 5.0)
    assert cost(4) == 5.0
    for _ in range(11):
        cost.age()
    assert cost(1) == 0.01 and cost(4) < 0.02


def test_lookup_follows_the_longest_match():
    draft = new_draft([1, 2, 3, 4, 5, 9, 3, 7, 7, 1, 2, 3], limit=3)
    Lookup(Economy(3), Odds(), across_requests=False).propose([draft])
    assert [node.token for node in draft.root.descendants()] == [4, 5, 9]


@pytest.mark.parametrize("shares", [True, False])
def test_lookup_shares_predictions_between_requests_only_with_the_prefix_cache(shares):
    lookup, first, other = Lookup(Economy(1), Odds(), across_requests=shares), new_draft([1, 2]), new_draft([1, 2])
    lookup.propose([first])
    first.root.prediction = 42
    lookup.propose([new_draft([1, 2, 42], previous=first)])
    lookup.propose([other])
    assert list(other.root.children) == [42] * shares


def test_jacobi_guesses_what_the_last_pass_predicted():
    jacobi, first = Jacobi(Economy(4)), new_draft([1, 2, 3])
    jacobi.propose([first])
    block = first.root.descendants()
    for node, prediction in zip(block, [50, 51, 52, 53], strict=True):
        node.prediction = prediction
    second = new_draft([1, 2, 3, block[0].token, 50], previous=first)
    jacobi.propose([second])
    assert [node.token for node in second.root.descendants()][:3] == [51, 52, 53]


@pytest.mark.parametrize(
    ("tail", "looped"),
    [([], False), ([7] * 10, False), ([7] * 25, True), (some_ids(12, 1) * 2, False), (some_ids(12, 1) * 3, True)],
)
def test_loops(tail, looped):
    assert ends_in_a_loop(some_ids(60) + tail) == looped
