"""Votes: the rule, stopping early, and seeds."""

from itertools import product

import pytest

from cliphive.actors.method.votes import samples_needed, tally
from cliphive.contracts.answers import Reading
from cliphive.contracts.method import Method
from cliphive.contracts.questions import Item

from tests.support.method import ledger_of, observed, plan_for, run

READINGS = {
    "r": Reading(status="observed", parse="clean", value="rain"),
    "s": Reading(status="observed", parse="loose", value="snow"),
    "o": Reading(status="occluded", parse="clean"),
    "t": Reading(status="truncated", parse="truncated"),
    "f": Reading(status="format_error", parse="unparseable"),
}


def vote(samples, rule, early=True):
    method, readings = Method(n=len(samples), vote=rule), [READINGS[each] for each in samples]
    used = 0 if early else len(samples)
    while more := samples_needed(readings[:used], method):
        used += more
    answer = tally(Item(question="q"), readings[:used], method)
    return answer.value or answer.status, used


@pytest.mark.parametrize(
    ("samples", "rule", "expected"),
    [
        ("rrrss", "majority", ("rain", 3)),
        ("rsrss", "majority", ("snow", 5)),
        ("rrss", "majority", ("unknown", 4)),
        ("oor", "majority", ("occluded", 2)),
        ("ttr", "majority", ("rain", 3)),
        ("ttf", "majority", ("truncated", 3)),
        ("rsrrr", "unanimous", ("unknown", 2)),
        ("rrrrs", "unanimous", ("unknown", 5)),
        ("rtr", "unanimous", ("rain", 3)),
        ("f", "unanimous", ("format_error", 1)),
    ],
)
def test_rules(samples, rule, expected):
    assert vote(samples, rule) == expected


@pytest.mark.parametrize("rule", ["majority", "unanimous"])
def test_stopping_early_never_changes_the_result(rule):
    for samples in (each for n in range(1, 7) for each in product("rsot", repeat=n)):
        assert vote(samples, rule)[0] == vote(samples, rule, early=False)[0], samples


async def test_more_votes_buy_only_the_new_samples(autojump_clock):
    _, first = await run(plan_for(ledger_of("q1"), n=3, temperature=0.7))
    result, second = await run(plan_for(ledger_of("q1"), n=7, temperature=0.7), journal=first.journal)
    assert [samples for _, _, samples in first.sent] == [[0], [0, 1]]
    assert [samples for _, _, samples in second.sent] == [[2, 3]]
    assert len({reading.call for reading in result.answers[0].votes}) == 4


async def test_a_voting_run_reuses_the_table_of_a_plain_one(autojump_clock):
    _, first = await run(plan_for())
    _, second = await run(plan_for(n=3, temperature=0.7), journal=first.journal)
    assert (second.requests("scene"), {each.temperature for each in second.requests()}) == ([], {0.7})


async def test_neighbouring_seeds_share_no_sample(autojump_clock):
    seeds = []
    for seed in (0, 1):
        plan = plan_for(ledger_of("q1"), strategy="direct", n=128, vote="unanimous", temperature=1, seed=seed)
        _, calls = await run(plan, lambda *_: observed("rain"))
        seeds += [call.seed for call in calls.journal.values()]
    assert len(set(seeds)) == 256
