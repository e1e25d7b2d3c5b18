"""The question loop: its order, its failures, and asking ahead."""

import dataclasses
import random
from functools import partial

import pytest
import trio
from msgspec.structs import replace

from cliphive.actors.clip_actor import run_clip
from cliphive.actors.method.plan import Shortlisting
from cliphive.actors.method.shortlist import Shortlister
from cliphive.contracts.errors import CallError, EngineError, ServerLost, UnreadableClip
from cliphive.contracts.model import Reply
from cliphive.contracts.questions import Item
from cliphive.contracts.records import AnswerRecord, SceneRecord
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK, load_engine

from tests.support.method import (
    CLIP,
    ListEngine,
    MemoryCalls,
    ledger_of,
    observed,
    plan_for,
    question,
    run,
    usual,
)

BUSY = CallError("The server answered 503.", kind="server_error")
REFUSED = CallError("The server answered 400.", kind="refused")
SIX = ledger_of(*(f"q{index}" for index in range(1, 7)))


def but(**replies):
    """The usual replies, except to these questions or to ``scene``."""
    return lambda request, sample: replies.get(
        request.item.question if request.item else request.purpose, usual(request, sample)
    )


def rows(calls):
    return {record.answer.question: record.answer.status for record in calls.recorded(AnswerRecord)}


async def test_with_no_engine_each_item_is_asked_once_and_all_at_once(autojump_clock):
    ledger = ledger_of("q1", question("q2", subject="party"), question("q3", clip="another"))
    result, calls = await run(plan_for(ledger))
    assert [(each.question, each.party) for each in result.answers] == [
        ("q1", None),
        ("q2", "self"),
        ("q2", "other"),
    ]
    assert (len(calls.sent), trio.current_time(), result.verdict) == (4, 2.0, None)
    assert len(calls.recorded(AnswerRecord)) == 3


async def test_an_answer_is_recorded_while_an_earlier_item_is_still_out(autojump_clock):
    calls = MemoryCalls(delay=lambda request: 100 if request.item.question == "q1" else 1)
    with trio.move_on_after(5):
        await run_clip(plan_for(strategy="direct"), CLIP, calls)
    assert rows(calls) == {"q2": "observed", "q3": "observed"}


async def test_one_failure_stops_no_other_item_and_a_resume_asks_only_that(autojump_clock):
    result, calls = await run(plan_for(), but(q2=BUSY))
    assert (result.outcome, result.retryable, result.error) == ("failed", True, str(BUSY))
    assert rows(calls) == {"q1": "observed", "q2": "provider_fail", "q3": "observed"}
    result, again = await run(plan_for(), journal=calls.journal)
    assert (result.outcome, [request.item for request in again.requests()]) == (
        "finished",
        [Item(question="q2")],
    )


async def test_unusable_replies_are_submitted_as_unknown_and_recorded_as_what_they_are(autojump_clock):
    engine = ListEngine("q1", "q2", "q3")
    cut = Reply(text="<think>", finish_reason="length")
    result, calls = await run(plan_for(engine=engine), but(q1="what?", q2=cut))
    assert [each.value for each in engine.submitted] == ["unknown", "unknown", "rain"]
    assert rows(calls) == {"q1": "format_error", "q2": "truncated", "q3": "observed"}
    last = calls.recorded(AnswerRecord)[-1]
    assert (last.turn, last.before, last.after) == (2, ("차41-1", "차43-3"), result.verdict)


async def test_a_failed_call_is_never_submitted(autojump_clock):
    engine = ListEngine("q1", "q2", "q3")
    result, calls = await run(plan_for(engine=engine), but(q2=REFUSED))
    assert [each.question for each in engine.submitted] == ["q1"]
    assert rows(calls) == {"q1": "observed", "q2": "provider_fail"}
    assert (result.outcome, result.retryable, result.verdict) == ("failed", False, None)


@pytest.mark.parametrize(("engine", "gaps"), [(None, ["q1", "q2", "q3"]), (ListEngine("q2", "q1"), ["q2"])])
async def test_a_failed_scene_call_leaves_visible_gaps(engine, gaps, autojump_clock):
    result, calls = await run(plan_for(engine=engine), but(scene=BUSY))
    assert (result.outcome, result.retryable, calls.asked()) == ("failed", True, [])
    assert rows(calls) == dict.fromkeys(gaps, "provider_fail")


@pytest.mark.parametrize("scene", [REFUSED, "no table here"])
async def test_a_clip_goes_on_without_a_table(scene, autojump_clock):
    result, calls = await run(plan_for(), but(scene=scene))
    (record,) = calls.recorded(SceneRecord)
    assert (result.outcome, record.table, record.parse) == ("finished", None, "unparseable")
    assert {request.context for request in calls.requests()} == {""}


@pytest.mark.parametrize("error", [UnreadableClip("bad"), ServerLost("gone")])
@pytest.mark.parametrize("engine", [None, ListEngine("q1", "q2")])
async def test_graver_errors_come_out_bare(error, engine, autojump_clock):
    with pytest.raises(type(error)):
        await run(plan_for(engine=engine, strategy="direct"), lambda *_: error)


@pytest.mark.parametrize(
    ("ids", "message"),
    [(("q1", "q1"), "asked q1 again"), (("q9",), "ledger lacks"), (("q1", "q2", "q3"), "--max-turns")],
)
async def test_an_engine_that_will_not_end_is_stopped(ids, message, autojump_clock):
    calls = MemoryCalls()
    with pytest.raises(EngineError, match=message):
        await run_clip(plan_for(engine=ListEngine(*ids), max_turns=2), CLIP, calls)
    assert len(calls.asked()) == len(set(calls.asked()))


@pytest.mark.parametrize("engine", [None, ListEngine("q1", "drunk")])
async def test_what_no_video_shows_costs_no_call(engine, autojump_clock):
    ledger = ledger_of("q1", question("drunk", modality="non_vision"))
    _, calls = await run(plan_for(ledger, engine))
    assert (calls.asked(), rows(calls)["drunk"]) == (["q1"], "unknown")
    _, calls = await run(plan_for(ledger, engine, non_vision="ask"))
    assert calls.asked() == ["q1", "drunk"]


@pytest.mark.parametrize(
    ("settings", "room", "seconds"),
    [
        ({}, 32, 1),
        ({}, 0, 4),
        ({"ask_ahead": 1}, 32, 2),
        ({"ask_ahead": 0}, 32, 4),
        ({"history": "A1"}, 32, 4),
    ],
)
async def test_asking_ahead_takes_spare_room_only(settings, room, seconds, autojump_clock):
    plan = plan_for(SIX, ListEngine("q1", "q2", "q3", "q4"), strategy="direct", **settings)
    result, calls = await run(plan, room=room)
    assert (trio.current_time(), len(calls.sent), result.unused_calls) == (seconds, 4, 0)


async def test_the_eager_set_goes_at_once_behind_the_needed_call(autojump_clock):
    ledger = replace(SIX, eager=(Item(question="q3"), Item(question="q2"), Item(question="q1")))
    _, calls = await run(plan_for(ledger, ListEngine("q1", "q2", "q3"), strategy="direct"), room=0)
    assert [(each.item.question, each.ahead) for each in calls.requests()] == [
        ("q1", False),
        ("q3", True),
        ("q2", True),
    ]
    assert trio.current_time() == 1


async def test_unused_calls_are_capped_counted_cancelled_and_harmless(autojump_clock):
    engine = ListEngine("q1", "q2", likely=("q3", "q4", "q5", "q6"))
    plan = plan_for(SIX, engine, strategy="direct", ask_ahead=2)
    result, calls = await run(plan, but(q3=REFUSED), delay=lambda r: 99 if r.item.question == "q4" else 1)
    assert (result.outcome, result.unused_calls, trio.current_time()) == ("finished", 2, 2)
    assert calls.asked() == ["q1", "q3", "q4", "q2"]
    assert list(rows(calls)) == ["q1", "q2"]


@pytest.mark.parametrize(("direction", "goes_on"), [("crossing", False), ("same", True)])
async def test_nothing_is_guessed_while_a_gate_may_end_the_clip(direction, goes_on, autojump_clock):
    engine = load_engine(SAMPLE_RULEBOOK)
    ledger = await engine.ledger()
    replies = but(q_travel_direction_relation=observed(direction))
    result, calls = await run(plan_for(ledger, engine, strategy="direct"), replies, room=100)
    guessed = {each.item for each in calls.requests() if each.ahead} - set(ledger.eager)
    assert (bool(guessed), result.verdict.state != "out_of_scope") == (goes_on, goes_on)


async def test_an_unused_question_counts_every_vote_that_it_drew(autojump_clock):
    def split(request, sample):
        return observed("snow" if sample == 1 and request.item.question == "q2" else "rain")

    plan = plan_for(SIX, ListEngine("q1", likely=("q2",)), strategy="direct", n=3, temperature=0.7)
    result, _ = await run(plan, split, delay=lambda request: 9 if request.item.question == "q1" else 1)
    assert result.unused_calls == 3


def arbitrary(ledger, seed):
    """Replies that depend on the request alone, as a journal's do. Gates mostly let the clip through."""
    questions = ledger.for_clip(CLIP.id)

    def respond(request, sample):
        if request.item is None:
            return usual(request, sample)
        draw = random.Random(f"{seed}{request.item}")
        codes = [option.code for option in questions[request.item.question].options]
        usually = codes[0] if draw.random() < 0.6 else draw.choice(codes)
        draw.seed(f"{seed}{request.item}{sample}")
        return draw.choice([observed(usually, reason=f"REASON-{usually}")] * 12 + ["?", observed(codes[-1])])

    return respond


@pytest.mark.parametrize("seed", range(20))
async def test_neither_room_nor_reply_order_nor_asking_ahead_changes_a_result(seed, autojump_clock):
    engine = load_engine(SAMPLE_RULEBOOK)
    ledger, draw = await engine.ledger(), random.Random(seed)
    settings = {"n": draw.choice([1, 3]), "temperature": 0.7, "order_check": 0.3}
    engine = engine if seed % 4 else None
    outcomes = []
    for ask_ahead, room in [(0, 0), (2, 5), (50, 100)]:
        result, calls = await run(
            plan_for(ledger, engine, ask_ahead=ask_ahead, **settings),
            arbitrary(ledger, seed),
            room=room,
            delay=lambda _: draw.random(),
        )
        latest = {each.turn: (each.answer, each.after) for each in calls.recorded(AnswerRecord)}
        outcomes.append((result.verdict, result.answers, latest))
        assert [latest[turn][0] for turn in sorted(latest)] == list(result.answers)
    assert outcomes[0] == outcomes[1] == outcomes[2]


@pytest.mark.parametrize(("language", "shortlist"), [("en", False), ("ko", False), ("en", True)])
async def test_no_chart_and_no_earlier_answer_enters_a_request(language, shortlist, autojump_clock):
    engine = load_engine(SAMPLE_RULEBOOK, language)
    ledger = await engine.ledger()
    plan, seen = plan_for(ledger, engine, language=language), {}
    if shortlist:
        rank = partial(Shortlister(ledger, budget=100).rank_live, engine)
        plan = dataclasses.replace(plan, shortlisting=Shortlisting(rank, "key"))
    for seed in range(6):
        _, calls = await run(plan, arbitrary(ledger, seed))
        records = calls.recorded(AnswerRecord)
        charts = records[0].before
        assert charts and any(each.answer.asked_by == "shortlist" for each in records) == shortlist
        for request in calls.requests():
            text = f"{request.system}{request.context}{request.text}{request.schema}"
            assert not any(secret in text for secret in (*charts, "REASON-"))
            # Whatever was answered before, an item's request is the same.
            assert seen.setdefault(request.item, text) == text


@pytest.mark.parametrize("engine", [None, ListEngine("q1", "q2", "q3")])
@pytest.mark.parametrize("history", ["A1", "A2"])
async def test_history_shows_past_replies(history, engine, autojump_clock):
    replies = but(q1=observed("snow", reason="white flakes"), q2='{"status": "occluded"}')
    _, calls = await run(plan_for(engine=engine, history=history), replies)
    text = calls.requests()[-1].text
    assert "What about q1? -> snow" in text
    assert "What about q2? -> unconfirmed" in text
    assert ("white flakes" in text) == (history == "A2")
