"""Both layers, Stage 0, replies and cost, on records built to known counts."""

import pytest

from cliphive.contracts.answers import Answer, Finding
from cliphive.contracts.engine import Verdict
from cliphive.contracts.errors import SetupError
from cliphive.contracts.gold import Row
from cliphive.contracts.model import Usage
from cliphive.contracts.records import SCENE_REFUSED, EventRecord, SceneRecord
from cliphive.contracts.scene import Box, Entity, SceneTable
from cliphive.runner import score
from cliphive.runner.scoring.facts import OUTCOMES, item_state
from cliphive.runner.scoring.reply_quality import collision_claims

from tests.support.runs import (
    START,
    Clip,
    Turn,
    confirmed,
    labels,
    make_gold,
    random_run,
    undecided,
    write_run,
)

CHART, OTHER = "차41-1", "차43-3"
DIRECTION = "q_travel_direction_relation"


def counts(rate):
    return rate.count, rate.total


def score_clips(tmp_path, clips, gold, **options):
    return score(write_run(tmp_path / "run", clips, **options), make_gold(gold))


def score_pairs(tmp_path, turns_and_labels):
    """Each (turn, label) pair gets a clip and question of its own; ``None`` is no label."""
    clips, gold = {}, {}
    for number, (turn, label) in enumerate(turns_and_labels):
        turn.question = f"q{number // 68}"
        clips.setdefault(f"{number % 68:03}", Clip()).turns.append(turn)
        gold.setdefault(f"{number % 68:03}", {}).update({turn.question: label} if label else {})
    return score_clips(tmp_path, clips, {name: labels(answers) for name, answers in gold.items()})


@pytest.mark.parametrize(
    ("status", "value", "label", "expected"),
    [
        ("observed", "a", "a", "correct"),
        ("observed", "b", "a", "wrong"),
        ("observed", "a", None, "unfounded"),
        ("unknown", None, "a", "missed"),
        ("not_applicable", None, "a", "missed"),
        ("occluded", None, None, "correct"),
        ("format_error", None, None, "format_error"),
        ("truncated", None, None, "truncated"),
        ("provider_fail", None, None, "provider_fail"),
    ],
)
def test_item_states(status, value, label, expected):
    gold = Row(clip="c", question="q", status="observed" if label else "unknown", value=label)
    assert item_state(Answer(question="q", status=status, value=value), gold) == expected


@pytest.mark.parametrize(
    ("outcomes", "survival"),
    [((1, 2, 32, 5, 13), (17, 37)), ((2, 1, 13, 18, 19), (1, 31)), ((1, 3, 10, 22, 17), (3, 32))],
)
def test_outcomes_and_survival_of_68_clips_with_15_excluded(tmp_path, outcomes, survival):
    match, misjudged, reserved, zero, scope = outcomes
    verdicts = [confirmed(CHART)] * match + [confirmed(OTHER)] * misjudged + [undecided()] * zero
    verdicts += [Verdict(state="leading", chart=CHART, candidates=(CHART, OTHER))] * survival[0]
    verdicts += [undecided(OTHER, "차48-1")] * (reserved - survival[0])
    verdicts += [Verdict(state="out_of_scope")] * scope + [confirmed(CHART)] * 15
    classes = [None] * 53 + ["policy"] * 6 + ["out_of_section"] * 7 + ["direction_only"] * 2
    found = score_clips(
        tmp_path,
        {f"{n:03}": Clip(verdict=verdict) for n, verdict in enumerate(verdicts)},
        {
            f"{n:03}": labels(chart=CHART, equivalent_charts=(OTHER,), excluded=c)
            for n, c in enumerate(classes)
        },
    ).verdicts
    assert [counts(getattr(found, outcome)) for outcome in OUTCOMES] == [(n, 53) for n in outcomes]
    assert counts(found.gold_survival) == survival
    assert len(found.equivalent) == misjudged
    excluded = {why: len(clips) for why, clips in found.excluded.items()}
    assert excluded == {"policy": 6, "out_of_section": 7, "direction_only": 2}


@pytest.mark.parametrize(
    ("right", "wrong", "missed", "both_abstain", "expected"),
    [(202, 104, 88, 5, (207, 399, 306, 66)), (190, 133, 26, 1, (191, 350, 323, 59))],
)
def test_layer_one_counts_only_items_that_both_answered(
    tmp_path, right, wrong, missed, both_abstain, expected
):
    pairs = [("a", "a")] * right + [("b", "a")] * wrong + [("occluded", "a")] * missed
    pairs += [("unknown", "off_screen")] * both_abstain + [("a", None)] * 74
    items = score_pairs(tmp_path, [(Turn("", said), label) for said, label in pairs]).items
    assert (
        items.correct,
        items.total,
        items.observation.count,
        round(items.precision.rate * 100),
    ) == expected
    assert (items.states["wrong"].count, items.states["missed"].count) == (wrong, missed)
    assert sum(state.count for state in items.states.values()) == items.total


@pytest.mark.parametrize(
    ("turns", "errors", "loose", "cited", "values", "looping", "seconds"),
    [(609, 0, 0, 491, 491, 0, 5.3), (424, 2, 283, 135, 392, 2, 14.0), (454, 6, 69, 338, 411, 7, 12.9)],
)
def test_format_evidence_repetition_and_cost(tmp_path, turns, errors, loose, cited, values, looping, seconds):
    said = ["a"] * values + ["unknown"] * (turns - values - errors) + ["format_error"] * errors
    made = [
        Turn(
            "",
            each,
            parse="loose" if n < loose else "clean",
            evidence=(1, 2) if n < cited else None,
            reasoning="The car moves to the left lane. " * (5 if n < looping else 1),
            constrained=False,
            seconds=seconds,
            usage=Usage(prompt_tokens=100, cached_tokens=85, cost=1.08 / turns),
        )
        for n, each in enumerate(said)
    ]
    found = score_pairs(tmp_path, [(turn, "a") for turn in made])
    replies, cost = found.replies, found.cost
    assert (replies.turns, replies.format_error.count, replies.format_loose.count) == (turns, errors, loose)
    assert counts(replies.evidence) == (cited, values)
    assert counts(replies.repetition) == (looping, turns)
    assert counts(replies.format_validity) == (turns - errors - loose, turns)
    assert (cost.median_turn_seconds, cost.usd, cost.cache_hit.rate) == pytest.approx((seconds, 1.08, 0.85))
    assert cost.peak_in_flight == 68


@pytest.mark.parametrize(
    ("same", "scope", "agreed", "found_changes", "contradicting"),
    [
        (4, 8, (8, 24), (2, 11), 0),
        (7, 4, (7, 23), (1, 10), 6),
        (4, 8, (5, 23), (2, 10), 0),
        (9, 2, (10, 24), (5, 11), 7),
        (10, 1, (7, 24), (1, 11), 10),
        (10, 2, (6, 23), (3, 10), 0),
        (9, 1, (6, 24), (1, 11), 3),
    ],
)
def test_the_probe_table(tmp_path, same, scope, agreed, found_changes, contradicting):
    caught, changes = found_changes
    moves = [("lane_change",) * 2] * caught + [("left_turn", "lane_change")] * (changes - caught)
    moves += [("straight",) * 2] * (agreed[0] - caught)
    moves += [("stopped", "straight")] * (agreed[1] - len(moves)) + [("provider_fail", "straight")]
    clips, gold = {}, {}
    for n in range(12):
        parties = dict(zip(("self", "other"), moves[2 * n :], strict=False))
        denial = "No collision is visible." if n < contradicting else ""
        turns = [
            Turn(DIRECTION, "same" if n < same else "crossing", reason="They collide; it collides at 90°.")
        ]
        turns += [Turn("q_maneuver", said, party, reason=denial) for party, (said, _) in parties.items()]
        verdict = Verdict(state="out_of_scope") if n < scope else undecided(CHART, OTHER)
        clips[f"c{n}"] = Clip(turns, verdict)
        gold[f"c{n}"] = labels({("q_maneuver", p): truth for p, (_, truth) in parties.items()}, chart=CHART)
    found = score_clips(tmp_path, clips, gold)
    maneuver = found.questions["q_maneuver"]
    assert found.questions[DIRECTION].answered == {"same": same, "crossing": 12 - same}
    assert counts(found.verdicts.scope_error) == (scope, 12)
    assert counts(maneuver.accuracy) == agreed
    assert maneuver.confusion["lane_change"] == {"lane_change": caught, "left_turn": changes - caught}
    assert counts(found.replies.contradicts_on_collision) == (contradicting, 12)


def test_denials_counterpart_contradictions_and_reasons_that_cite_the_impact(tmp_path):
    clips = {}
    for n in range(68):
        denials = 3 if n < 15 else 2 if n < 42 else 0
        reason = "It hits us at a right angle." if n < 17 else "It comes out of a side road."
        turns = [Turn(f"d{i}", "unknown", reason="There is no accident.") for i in range(denials)]
        turns += [Turn(DIRECTION, "crossing" if n < 19 else "same", reason=reason)]
        turns += [Turn("q_maneuver", "straight", "other", reason="It collided with us." if n < 30 else "")]
        clips[f"c{n}"] = Clip([*turns, Turn("q_signal", "not_applicable" if n < 23 else "occluded", "other")])
    found = score_clips(tmp_path, clips, {name: labels({DIRECTION: "same"}) for name in clips})
    replies = found.replies
    assert (replies.clips_denying_collision.count, replies.denies_collision.count) == (42, 99)
    assert counts(replies.contradicts_on_collision) == (30, 68)
    assert counts(replies.contradicts_on_counterpart) == (23, 68)
    assert counts(found.questions[DIRECTION].wrong_citing_impact) == (17, 19)


@pytest.mark.parametrize(
    ("text", "claims"),
    [
        ("The truck collides with the car.", {True}),
        ("The cars do not collide. There is no sign of a crash.", {False}),
        ("No collision occurs.", {False}),
        ("A collision occurs at 4 s. The video does not show any accident.", {True, False}),
        ("It did not signal before the collision.", set()),
        ("충돌이 발생하지 않았습니다.", {False}),
        ("4초에 두 차량이 충돌했습니다.", {True}),
    ],
)
def test_collision_claims(text, claims):
    assert collision_claims(text) == claims


def test_infrastructure_failures_are_missing_data_and_unfinished_clips_are_named(tmp_path):
    clips = {
        "a": Clip([Turn("q1", "x"), Turn("q2", "format_error")], confirmed(CHART)),
        "b": Clip([Turn("q1", "x"), Turn("q2", "truncated")], confirmed(OTHER)),
        "c": Clip([Turn("q1", "provider_fail")], outcome="failed", failure="server_error"),
    }
    gold = {name: labels({"q1": "x", "q2": "x"}, chart=CHART) for name in "abcde"}
    found = score_clips(tmp_path, clips, gold, unreadable=["d"])
    assert (found.items.correct, found.items.total, found.items.missing) == (2, 4, 4)
    assert found.items.bounds == (2 / 8, 6 / 8)
    assert (counts(found.verdicts.match), found.verdicts.bounds) == ((1, 2), (1 / 4, 3 / 4))
    assert found.warnings[0] == "Only 2 of 4 clips finished. Unfinished: c. Unreadable: d."
    assert found.warnings[1] == "The answers cover 4 of 5 gold clips. Absent: e."
    assert "--max-tokens" in found.warnings[2]
    assert found.cost.failures == {"server_error": 1}


def table(contact=5.0, x=100, heading="parallel", drift=100):
    boxes = tuple(Box(t=t, x0=x + d, y0=400, x1=x + d + 100, y1=500) for t, d in ((3, -drift), (5, drift)))
    entities = (Entity(id="v1", boxes=boxes),)
    return SceneTable(entities=entities, counterpart="v1", contact_t=contact, heading_rel=heading)


def test_stage0_measures_and_the_accuracy_that_follows(tmp_path):
    seen = Entity(id="B", boxes=(Box(t=4, x0=110, y0=400, x1=210, y1=500),))
    truth = SceneTable(entities=(seen,), counterpart="B", contact_t=4.6, heading_rel="parallel")
    tables = [table(5.1), table(drift=0), table(5.2), table(x=700), table(heading=None)]
    clips = {f"c{n}": Clip([Turn("q", "a" if n < 3 else "b")], scene=t) for n, t in enumerate(tables)}
    found = score_clips(tmp_path, clips, {name: labels({"q": "a"}, scene=truth) for name in clips}).stage0
    assert [counts(rate) for rate in (found.contact, found.counterpart, found.heading_rel)] == [(4, 5)] * 3
    assert (counts(found.static_box), counts(found.ego_lane)) == ((1, 5), (0, 0))
    assert (counts(found.accuracy_given_right), counts(found.accuracy_given_wrong)) == ((2, 2), (1, 3))
    assert counts(found.accuracy_given_wrong_contact) == (1, 1)


def test_a_scene_request_that_the_server_refused_is_no_mistake_of_the_model(tmp_path):
    refusal = Finding(rule=SCENE_REFUSED, action="flag", detail="HTTP 400")
    clips = {"good": Clip([Turn("q", "a")], scene=table(5.0))}
    for name, findings in {"garbled": (), "refused": (refusal,)}.items():
        record = SceneRecord(clip=name, table=None, parse="unparseable", findings=findings)
        clips[name] = Clip([Turn("q", "a")], records=(record,))
    gold = {name: labels({"q": "a"}, scene=SceneTable(contact_t=5.0)) for name in clips}
    found = score_clips(tmp_path, clips, gold)
    assert (counts(found.stage0.usable), counts(found.stage0.contact)) == ((1, 2), (1, 2))
    assert found.warnings == ["The server refused Stage 0 for refused, which went on without a table."]


def test_a_swap_that_a_resume_repeats_counts_once(tmp_path):
    swaps = [{"question": "q", "changed": True}] * 2 + [{"question": "r", "changed": False}]
    events = tuple(EventRecord(name="swap_check", clip="a", data=data) for data in swaps)
    found = score_clips(tmp_path, {"a": Clip([Turn("q", "x")], records=events)}, {"a": labels({"q": "x"})})
    assert counts(found.replies.entity_swap) == (1, 2)


def test_wall_time_leaves_out_the_pause_before_a_resume_and_cost_has_the_rent(tmp_path):
    resumed = START.replace(hour=5)
    events = (
        EventRecord(at=resumed, name="opened", data={"condition": "any"}),
        EventRecord(at=resumed.replace(second=30), name="spend", data={"usd": 0.5, "estimated": True}),
    )
    clips = {"a": Clip([Turn("q", "x", seconds=10)], records=events)}
    cost = score_clips(tmp_path, clips, {"a": labels({"q": "x"})}).cost
    assert (cost.wall_seconds, cost.usd, cost.usd_is_estimate) == (40, 0.5, True)


def test_shards_change_no_figure(tmp_path):
    whole, split = (score(*random_run(tmp_path / str(n), clips=10, shards=n)) for n in (1, 3))
    assert (whole.items, whole.verdicts, whole.replies) == (split.items, split.verdicts, split.replies)


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        ({"b": labels({"q": "x"})}, "share no clip"),
        ({"a": labels({("q", "self"): "x"})}, r"gold has q \(self\)"),
    ],
)
def test_gold_for_something_else_is_refused(tmp_path, gold, message):
    with pytest.raises(SetupError, match=message):
        score_clips(tmp_path, {"a": Clip([Turn("q", "x")])}, gold)
