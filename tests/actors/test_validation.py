"""Stage 2: each rule fires when it should, and only then."""

import json
from pathlib import Path

import pytest

from cliphive.actors.method.rules import DEFAULT_RULES, Actions, load_rules
from cliphive.contracts.errors import SetupError
from cliphive.contracts.records import AnswerRecord, EventRecord, SceneRecord
from cliphive.runner.inputs import load_gold
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK, has_sample_questions, load_engine
from cliphive.runner.testing import ScriptedServer

from tests.support.method import TABLE, ListEngine, ledger_of, observed, plan_for, question, run

DIRECTION = question("q_travel_direction_relation", "same", "opposite", "crossing", subject="relation")
MOVES = ledger_of(
    question("q_maneuver", "straight", "reversing", subject="party"),
    question("q_overtaking", "overtaking", "not_overtaking", subject="party"),
)


def with_boxes(*lefts):
    boxes = [{"t": t, "x0": x, "y0": 400, "x1": x + 100, "y1": 500} for t, x in enumerate(lefts)]
    return {"entities": [{"id": "vehicle_B", "boxes": boxes}]}


def seen(first, last):
    return {"entities": [{"id": "vehicle_B", "first_seen": first, "last_seen": last}]}


async def direction(rules=None, table=None, value="same", reversed_value=None, windows="none", **reply):
    def respond(request, _):
        if request.purpose == "scene":
            return json.dumps(TABLE | (table or {}))
        return observed(reversed_value if request.purpose == "order_check" else value, **reply)

    plan = plan_for(ledger_of(DIRECTION), rules=rules, windows=windows, order_check=bool(reversed_value))
    result, calls = await run(plan, respond)
    return result.answers[0], calls


def evidence(start, end, **more):
    return {"evidence": {"start": start, "end": end}, **more}


CASES = [
    ("reason_names_other", {"reason": "It is crossing."}, {"reason": "Same way, not crossing."}),
    ("reason_names_other", {"reason": "opposite lane"}, {"reason": "It is crisscrossing."}),
    ("evidence_outside_window", evidence(40, 41), evidence(9, 12)),
    ("evidence_outside_window", evidence(1, 2, windows="auto"), evidence(5, 6, windows="auto")),
    ("inconsistent_table", {"table": {"ego_lane": 4, "lane_count": 2}}, {"table": {"ego_lane": 4}}),
    ("inconsistent_table", {"table": {"contact_t": 30}}, {"table": {"contact_t": 10.2}}),
    ("inconsistent_table", {"table": {"counterpart": "x", "contact_t": None}}, {}),
    ("inconsistent_table", {"table": seen(5, 2)}, {"table": seen(2, 5)}),
    ("inconsistent_table", {"table": with_boxes(950)}, {"table": with_boxes(900)}),
    ("doubtful_counterpart", {"table": with_boxes(100, 102, 101)}, {"table": with_boxes(100, 300)}),
    ("doubtful_counterpart", {"table": seen(8, 9)}, {"table": seen(6, 9)}),
    (
        "doubtful_counterpart",
        {"table": {"counterpart": None}},
        {"table": {"counterpart": None, "contact_t": None}},
    ),
    (
        "against_table",
        {"value": "crossing"},
        {"value": "crossing", "table": {"heading_rel": "perpendicular"}},
    ),
    ("repetition", {"reason": "It goes on. " * 5}, {"reason": "It goes on. Then it stops."}),
    ("order_sensitive", {"reversed_value": "crossing"}, {"reversed_value": "same"}),
]


@pytest.fixture
def demote_all(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text(DEFAULT_RULES.read_text().replace('= "flag"', '= "demote"'))
    return str(path)


@pytest.mark.parametrize(("rule", "fires", "_quiet"), CASES)
async def test_fires(rule, fires, _quiet, demote_all, autojump_clock):
    answer, _ = await direction(demote_all, **fires)
    assert [(each.rule, each.action) for each in answer.findings] == [(rule, "demote")]
    assert (answer.status, answer.value, answer.demoted_from) == ("unknown", None, fires.get("value", "same"))
    by_default, _ = await direction(**fires)
    assert [each.rule for each in by_default.findings] == [rule]
    assert (by_default.value is None) == (rule == "order_sensitive")


@pytest.mark.parametrize(("_rule", "_fires", "quiet"), CASES)
async def test_does_not_fire(_rule, _fires, quiet, demote_all, autojump_clock):
    answer, _ = await direction(demote_all, **quiet)
    assert (answer.status, answer.findings) == ("observed", ())


def test_every_rule_is_covered():
    assert {case[0] for case in CASES} | {"against_earlier"} == set(Actions.__struct_fields__)


def moves(reversing, overtaking):
    def respond(request, _):
        if request.item is None:
            return json.dumps(TABLE)
        if request.item.question == "q_maneuver":
            return observed("reversing" if request.item.party == reversing else "straight")
        return observed("overtaking" if request.item.party == overtaking else "not_overtaking")

    return respond


async def test_the_later_of_two_contradicting_answers_is_demoted_and_recorded_again(autojump_clock):
    result, calls = await run(plan_for(MOVES), moves("self", "self"))
    assert [each.submitted for each in result.answers] == [
        "reversing",
        "straight",
        "unknown",
        "not_overtaking",
    ]
    assert result.answers[2].findings[0].rule == "against_earlier"
    assert calls.recorded(AnswerRecord)[-1].answer == result.answers[2]


async def test_answers_about_different_parties_do_not_contradict(autojump_clock):
    result, _ = await run(plan_for(MOVES), moves("other", "self"))
    assert not any(each.findings for each in result.answers)


async def test_direct_validates_nothing(autojump_clock):
    result, _ = await run(plan_for(MOVES, strategy="direct"), moves("self", "self"))
    assert result.answers[2].value == "overtaking"


async def test_the_engine_gets_the_demoted_answer(demote_all, autojump_clock):
    engine = ListEngine("q1")
    await run(plan_for(engine=engine, rules=demote_all), lambda *_: observed("rain", reason="All is snow."))
    assert engine.submitted[0].value == "unknown"


async def test_the_scene_record_has_the_findings_on_its_table(autojump_clock):
    _, calls = await direction(table=with_boxes(100, 100))
    assert [each.rule for each in calls.recorded(SceneRecord)[0].findings] == ["doubtful_counterpart"]


async def test_the_order_check_reverses_the_options(autojump_clock):
    _, calls = await direction(reversed_value="same")
    assert "- crossing\n- opposite\n- same\n- unknown" in calls.requests("order_check")[0].text


@pytest.mark.parametrize("strategy", ["staged", "direct"])
@pytest.mark.parametrize(
    ("again", "value"),
    [(observed("rain"), "rain"), (observed("snow"), None), ('{"status": "occluded"}', None), ("?", "rain")],
)
async def test_it_abstains_where_the_two_orders_disagree(strategy, again, value, autojump_clock):
    plan = plan_for(engine=(engine := ListEngine("q1")), strategy=strategy, order_check=1)
    result, _ = await run(plan, lambda ask, _: again if ask.purpose == "order_check" else observed("rain"))
    assert (result.answers[0].value, result.answers[0].demoted_from) == (value, None if value else "rain")
    assert engine.submitted[0].value == (value or "unknown")


async def test_one_at_a_time_keeps_the_ledgers_order_with_each_check_after_its_question(autojump_clock):
    _, calls = await run(plan_for(strategy="direct", order_check=1, one_at_a_time=True))
    sent = [(request.item.question, request.purpose) for request in calls.requests()]
    assert sent == [(id, purpose) for id in ("q1", "q2", "q3") for purpose in ("predicate", "order_check")]


async def test_the_default_rules_fit_the_sample_ledger_and_pass_its_gold(autojump_clock):
    engine = load_engine(SAMPLE_RULEBOOK)
    ledger, rules = await engine.ledger(), load_rules(None, None)
    codes = {each.id: {option.code for option in each.options} for each in ledger.questions}
    pairs = [side for conflict in rules.against_earlier for side in (conflict.one, conflict.other)]
    for pattern in pairs + [conflict.answer for conflict in rules.against_table]:
        assert set(pattern.values) <= codes[pattern.question]
    for gold in load_gold(SAMPLE_RULEBOOK.with_name("gold")).clips.values():
        replies = {row.item: observed(row.value or row.status) for row in gold.answers}
        plan = plan_for(ledger, engine, scenes={"006": gold.scene})
        result, _ = await run(plan, lambda request, _, replies=replies: replies.get(request.item, "unknown"))
        assert result.verdict.chart == gold.chart
        assert not any(answer.demoted_from for answer in result.answers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = ", " is not valid TOML"),
        ("[actions]", ": missing `version`"),
        ('version = 1\n[actions]\nrepetitoin = "flag"', ", `actions`: 'repetitoin' is not a setting"),
    ],
)
def test_a_bad_rules_file_is_named(text, message, tmp_path):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(SetupError, match=rf"mine\.toml{message}"):
        plan_for(rules=str(path))


def test_a_mistyped_rule_gets_the_nearest_name(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('version = 1\n[actions]\nrepitition = "flag"\n')
    with pytest.raises(SetupError, match=r"Did you mean 'repetition'\?"):
        plan_for(rules=str(path))


@pytest.mark.parametrize("follows_table", [True, False])
async def test_the_swap_check_records_changes_and_makes_none(follows_table, autojump_clock):
    def respond(request, _):
        if request.item is None:
            return json.dumps(TABLE)
        return observed("opposite" if follows_table and "is vehicle_C" in request.context else "same")

    result, calls = await run(plan_for(ledger_of(DIRECTION, "q1"), swap_check=True), respond)
    (event,) = calls.recorded(EventRecord)
    assert (event.name, event.data["before"], event.data["changed"]) == ("swap_check", "same", follows_table)
    assert result.answers[0].value == "same"


async def test_the_swap_check_says_when_there_is_nothing_to_swap(autojump_clock):
    result, calls = await run(plan_for(swap_check=True), lambda *_: observed("rain"))
    assert (result.outcome, [each.name for each in calls.recorded(EventRecord)]) == (
        "finished",
        ["swap_skipped"],
    )


def test_the_samples_contradictions_leave_other_questions_with_the_same_ids_alone(command):
    Path("own.csv").write_text(
        "question_id,text,values\n"
        "q_maneuver,What does the van do?,reversing|straight\n"
        "q_overtaking,What does the taxi do?,overtaking|waiting\n"
    )

    def reply(request):
        said = {"the van": "reversing", "the taxi": "overtaking"}
        return next((observed(value) for who, value in said.items() if who in request.question), None)

    with ScriptedServer(reply=reply) as server:
        inputs = ("run", "--clips=clips", "--questions=own.csv", f"--base-url={server.url}")
        assert command(*inputs, "--out=default").status == 0
        assert command(*inputs, "--out=asked-for", f"--rules={DEFAULT_RULES}").status == 0
    assert [row["value"] for row in command("export", "default").rows] == ["reversing", "overtaking"] * 2
    assert [row["value"] for row in command("export", "asked-for").rows] == ["reversing", None] * 2


@pytest.mark.parametrize(
    ("old", "new", "language", "same"),
    [("", "", "en", True), ("[30, 70]", "[20, 80]", "ko", True), ("overtaking?", "passing?", "en", False)],
)
def test_the_sample_is_known_by_its_questions(tmp_path, old, new, language, same):
    (tmp_path / "copy.toml").write_text(SAMPLE_RULEBOOK.read_text("utf-8").replace(old, new), "utf-8")
    assert has_sample_questions(load_engine(tmp_path / "copy.toml", language).snapshot) == same
