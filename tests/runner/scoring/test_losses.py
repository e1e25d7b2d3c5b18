"""Replay on the real embedded engine: why clips were lost, and when to abstain."""

import pytest

from cliphive.runner import score
from cliphive.runner.scoring.summary import summary_blocks

from tests.support import samples
from tests.support.runs import Clip, Turn, labels, make_gold, write_run
from tests.support.samples import interview, sample_run

DIRECTION = ("q_travel_direction_relation", None)
CHART = samples.SAMPLE.clips["s01"].chart
TRUTH = samples.TRUTH["s01"]


def gold_for(clips, answers=TRUTH, **fields):
    return make_gold({name: labels(answers, chart=CHART, **fields) for name in clips})


@pytest.fixture
def clips():
    return {
        "fine": interview(TRUTH),
        "gate1": interview(TRUTH | {DIRECTION: "crossing"}),
        "gate2": interview(TRUTH | {DIRECTION: "opposite"}),
        "moved": interview(TRUTH | {("q_maneuver", "other"): "u_turn"}),
        "shy": interview(TRUTH | {DIRECTION: "occluded"}),
    }


def test_the_fatal_turn_and_the_correction_that_saves_the_clip(tmp_path, clips):
    losses = score(sample_run(tmp_path / "run", clips), gold_for(clips)).losses
    lost = {loss.clip: loss for loss in losses.clips}
    assert list(lost) == ["gate1", "gate2", "moved", "shy"]
    fatal = lost["gate1"].fatal
    assert (fatal.turn, fatal.question, fatal.said, fatal.gold) == (0, DIRECTION[0], "crossing", "same")
    # The model was asked nothing after the gate, and gold must not answer for it.
    assert [(rescue.value, rescue.result) for rescue in lost["gate1"].rescues] == [("same", "alive")]
    assert (lost["moved"].fatal.party, lost["moved"].rescues[0].value) == ("other", "straight")
    assert (lost["shy"].fatal, lost["shy"].rescues[0].result) == (None, "match")
    worst = losses.questions[0]
    assert (worst.question, worst.lost, worst.saved, worst.kept_alive) == (DIRECTION[0], 2, 1, 2)


def test_with_no_labelled_answers_each_option_of_the_fatal_turn_is_tried(tmp_path, clips):
    (loss, *_) = score(sample_run(tmp_path / "run", clips), gold_for(clips, {})).losses.clips
    assert [(rescue.value, rescue.labelled) for rescue in loss.rescues] == [("same", False)]


def test_with_no_rulebook_the_fatal_turn_still_comes_from_the_records(tmp_path, clips):
    losses = score(sample_run(tmp_path / "run", clips, rulebook=False), gold_for(clips)).losses
    assert (losses.replayed, losses.clips[0].fatal.said, losses.clips[0].rescues) == (False, "crossing", None)


@pytest.mark.parametrize(("reviewed", "excluded"), [(False, {"engine_mismatch": ["a"]}), (True, {})])
def test_labels_that_rule_out_their_own_chart_exclude_an_unreviewed_clip(tmp_path, reviewed, excluded):
    gold = gold_for("a", TRUTH | {DIRECTION: "crossing"}, reviewed=reviewed)
    assert score(sample_run(tmp_path / "run", {"a": interview(TRUTH)}), gold).verdicts.excluded == excluded


def test_a_threshold_trades_coverage_for_error_and_changes_verdicts(tmp_path):
    clips = {
        "right": interview(TRUTH, {DIRECTION: ("same",) * 3}),
        "wrong": interview(TRUTH | {DIRECTION: "crossing"}, {DIRECTION: ("crossing", "same", "crossing")}),
    }
    lenient, strict = score(sample_run(tmp_path / "run", clips), gold_for(clips)).abstention
    assert (lenient.confidence, lenient.error.count, lenient.coverage.rate) == (2 / 3, 1, 1)
    assert (strict.confidence, strict.error.count, strict.coverage.count) == (
        1,
        0,
        lenient.coverage.count - 1,
    )
    assert [list(level.outcomes.values()) for level in (lenient, strict)] == [
        [1, 0, 0, 0, 1],
        [1, 0, 1, 0, 0],
    ]


def test_probabilities_give_a_curve_and_single_samples_none(tmp_path):
    turns = [
        Turn(f"q{n}", "a" if n >= 8 else "b", probabilities={"a": n / 20, "b": n / 20}) for n in range(20)
    ]
    gold = make_gold({"c": labels({turn.question: "a" for turn in turns})})
    curve = score(write_run(tmp_path / "one", {"c": Clip(turns)}), gold).abstention
    assert [(level.coverage.count, level.error.count) for level in curve[:2]] == [(20, 8), (10, 0)]
    assert score(write_run(tmp_path / "two", {"c": Clip([Turn("q0", "a")])}), gold).abstention == []


def test_an_engine_gives_verdicts_to_a_file_of_answers(tmp_path):
    rows = [f"{clip},{q},{party or ''},{value}" for clip in "ab" for (q, party), value in TRUTH.items()]
    rows[0] = rows[0].replace(",same", ",crossing")
    path = tmp_path / "answers.csv"
    path.write_text("\n".join(["clip,question,party,value", *reversed(rows)]))
    found = score(path, gold_for("ab"), engine="sample")
    assert (found.verdicts.clips["match"], found.verdicts.clips["scope_error"]) == (["b"], ["a"])
    assert (found.losses.clips[0].fatal.turn, found.losses.clips[0].rescues[0].result) == (0, "match")


async def test_the_summary_works_inside_an_event_loop(tmp_path, clips):
    (table,) = summary_blocks(score(sample_run(tmp_path / "run", clips), gold_for(clips)))
    assert ("charts matched", "1/5", "20.0%") in [row[:3] for row in table.rows]
    assert f"Costliest question: {DIRECTION[0]}, which lost 2." in table.notes
