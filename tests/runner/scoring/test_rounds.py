"""Rounds: who is tried again, pass@k, and comparisons that are not fair."""

import json

import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner import compare, score
from cliphive.runner.scoring.rounds import clips_to_retry
from cliphive.runner.scoring.sources import round_folders

from tests.support.runs import Clip, Turn, confirmed, labels, make_gold, write_run

NAMES = [f"t{n:02}" for n in range(89)]
GOLD = make_gold({name: labels({"q": "yes"}) for name in NAMES})


def attempt(result, seconds=60.0):
    said = {"PASS": "yes", "PASS(TO)": "yes", "FAIL": "no"}.get(result, "provider_fail")
    failure = {"PASS(TO)": "timeout", "TO": "timeout", "ERR": "RuntimeError"}.get(result)
    return Clip(
        [Turn("q", said)], outcome="failed" if failure else "finished", failure=failure, seconds=seconds
    )


def play(folder, rounds, order=NAMES, wall=None, **options):
    """Each round is ``{result: (clips, minutes)}``, dealt to the clips still wrong; the rest fail."""
    left = list(order)
    for number, results in enumerate(rounds, 1):
        dealt = [attempt(r, minutes * 60 / n) for r, (n, minutes) in results.items() for _ in range(n)]
        clips = dict(zip(left, dealt + [attempt("FAIL")] * 89, strict=False))
        write_run(folder / f"round-{number}", clips, seed=number, wall=wall, **options)
        again = clips_to_retry(round_folders(folder), GOLD)
        left = [name for name in order if name in again]
    return folder


def passes(*counts):
    return [{"PASS": (count, 1)} for count in counts]


def test_a_round_that_gains_nothing_shows_where_its_time_went(tmp_path):
    last = {"FAIL": (6, 50), "TO": (24, 860), "ERR": (13, 26)}
    found = score(play(tmp_path, [*passes(35, 11), last], wall=986 * 60), GOLD).rounds
    assert [(r.passed.count, round(r.passed.rate * 100, 1)) for r in found.rounds] == [
        (35, 39.3),
        (46, 51.7),
        (46, 51.7),
    ]
    third = found.rounds[2]
    results = {name: (len(each.clips), round(each.seconds / 60)) for name, each in third.results.items()}
    assert results == {"PASS": (0, 0), "PASS(TO)": (0, 0), **last}
    assert (third.wall_seconds, len(found.missing), found.warnings) == (986 * 60, 13, [])


def test_five_rounds_against_three(tmp_path):
    last = {"PASS": (2, 1), "PASS(TO)": (2, 1), "TO": (20, 1)}
    stock = play(tmp_path / "stock", [*passes(45, 8, 5, 2), last])
    other = play(tmp_path / "other", passes(41, 5, 10), NAMES[12:] + NAMES[:12], experiment={"deadline": 9})
    rounds = score(stock, GOLD).rounds.rounds
    assert [each.passed.count for each in rounds] == [45, 53, 58, 60, 64]
    assert [len(each.clips) for each in rounds[4].results.values()] == [2, 2, 5, 20, 0]
    gold = tmp_path / "gold.jsonl"
    gold.write_text("\n".join(json.dumps({"clip": n, "question": "q", "value": "yes"}) for n in NAMES))
    found = compare(stock, other, gold=gold)
    passed = found.pairs[0].passed
    assert (passed.both, passed.neither, passed.only_a, passed.only_b) == (52, 21, 12, 4)
    assert found.items.difference == pytest.approx((41 - 45) / 89)
    assert "round counts (5 and 3)" in found.warnings[0]
    assert "differ in deadline" in found.warnings[1]


def test_only_clips_that_could_pass_are_tried_again(tmp_path):
    verdicts = {"right": "A", "wrong": "B", "excluded": "B", "unlabelled": "B"}
    clips = {name: Clip(verdict=confirmed(chart)) for name, chart in verdicts.items()}
    run = write_run(tmp_path / "round-1", clips | {"cut": Clip(outcome=None)}, unreadable=["empty"])
    gold = {name: labels(chart="A") for name in ("right", "wrong", "cut", "empty")}
    gold["excluded"] = labels(chart="A", excluded="policy")
    assert clips_to_retry([run], make_gold(gold)) == ["cut", "wrong"]


def test_a_timeout_with_items_left_is_no_pass(tmp_path):
    run = write_run(tmp_path / "round-1", {"a": attempt("PASS(TO)"), "b": Clip([Turn("r", "yes")])})
    assert clips_to_retry([run], make_gold({"a": labels({"q": "yes", "r": "yes"})})) == ["a"]


def test_a_round_under_another_condition_is_flagged_and_a_gap_refused(tmp_path):
    play(tmp_path, passes(80))
    write_run(tmp_path / "round-2", {"t88": attempt("PASS")}, seed=2, temperature=1)
    assert "round-2 differs from round 1 in temperature" in score(tmp_path, GOLD).warnings[0]
    (tmp_path / "round-2").rename(tmp_path / "round-3")
    with pytest.raises(SetupError, match="no round-2"):
        score(tmp_path, GOLD)
