"""What a shortlist asks beyond the engine's interview."""

import dataclasses

import pytest

from cliphive.actors.method.plan import Shortlisting
from cliphive.contracts.errors import CallError
from cliphive.contracts.questions import Item
from cliphive.contracts.records import AnswerRecord
from cliphive.contracts.shortlist import Shortlist

from tests.support.method import ListEngine, ledger_of, observed, plan_for, question, run

EMPTY = Shortlist(charts=(), out_of_scope=0, source=None)


def wanting(*ids, ledger=None, likely=(), **settings):
    """The engine asks q1 and q2, and then the search asks for these in turn. Also gives what it got."""
    got = {}

    async def rank(ask):
        for id in ids:
            got[id] = await ask(Item(question=id))
        return EMPTY

    plan = plan_for(ledger, ListEngine("q1", "q2", likely=likely), **{"strategy": "direct"} | settings)
    return dataclasses.replace(plan, shortlisting=Shortlisting(rank, "key")), got


def recorded(calls):
    return [each.answer for each in calls.recorded(AnswerRecord) if each.answer.asked_by == "shortlist"]


@pytest.mark.parametrize("seconds", [0.5, 10])
async def test_a_call_that_was_asked_ahead_is_used_even_if_it_is_still_under_way(seconds, autojump_clock):
    class Forgetful(dict):  # as in a service with no run folder
        def __contains__(self, key):
            return False

    plan, _ = wanting("q1", "q3", likely=["q3"])
    delay = {"q1": 1, "q2": 1, "q3": seconds}
    result, calls = await run(plan, journal=Forgetful(), delay=lambda ask: delay[ask.item.question])
    assert sorted(calls.asked()) == ["q1", "q2", "q3"]
    assert (result.unused_calls, result.shortlist, len(result.answers)) == (0, EMPTY, 2)
    assert [answer.question for answer in recorded(calls)] == ["q3"]


async def test_votes_are_completed_on_their_own_history_and_a_new_item_is_shown_none(autojump_clock):
    plan, got = wanting("q2", "q3", n=5, temperature=0.7, history="A1")
    result, calls = await run(plan, lambda _, sample: observed("snow" if sample == 4 else "rain"))
    assert [len(answer.votes) for answer in result.answers] == [3, 3]
    assert [[vote.value for vote in each.votes] for each in got.values()] == [["rain"] * 4 + ["snow"]] * 2
    assert [(ask.item.question, "-> rain" in ask.text, samples) for ask, _, samples in calls.sent[1:]] == [
        ("q2", True, [0, 1, 2]),
        ("q2", True, [3, 4]),
        ("q3", False, [0, 1, 2]),
        ("q3", False, [3, 4]),
    ]
    assert calls.sent[1][0] == calls.sent[2][0]


async def test_nothing_is_bought_after_a_failure(autojump_clock):
    def respond(request, _):
        return CallError("No.", kind="refused") if request.item.question == "q3" else observed("rain")

    plan, _ = wanting("q3", "q4", ledger=ledger_of("q1", "q2", "q3", "q4"))
    result, calls = await run(plan, respond)
    assert calls.asked() == ["q1", "q2", "q3"]
    assert (result.outcome, result.lacks_shortlist, result.lacks_tags) == ("failed", True, False)
    assert (result.verdict.state, result.shortlist) == ("confirmed", None)
    assert [answer.status for answer in recorded(calls)] == ["provider_fail"]


async def test_no_search_follows_an_interview_that_failed(autojump_clock):
    plan, got = wanting("q3")
    result, _ = await run(plan, lambda *_: CallError("No.", kind="refused"))
    assert (got, result.lacks_shortlist, result.verdict) == ({}, False, None)


async def test_a_question_that_no_video_settles_costs_no_call(autojump_clock):
    plan, got = wanting("q3", ledger=ledger_of("q1", "q2", question("q3", modality="non_vision")))
    _, calls = await run(plan)
    assert (calls.asked(), got["q3"].status) == (["q1", "q2"], "unknown")
