"""`score`, `compare`, `export` and the viewer give the same counts, whatever happened to a run."""

import io
import json
import random
from collections import Counter

import pandas as pd
import pytest

from tests.support.runs import Clip
from tests.support.samples import ENGINE, TRUTH, edited_gold, interview, sample_run
from tests.support.viewing import viewed

OPTIONS = {
    question.id: [option.code for option in question.options] for question in ENGINE.snapshot.questions
}
MISHAPS = ("unknown", "occluded", "format_error", "truncated", "provider_fail")
OUTCOMES = ("match", "misjudgement", "reserved", "zero_candidates", "scope_error")


def any_run(path, chance):
    """A run with mistakes, failures and unfinished clips, and what its clips hold."""
    clips = {}
    for name, truth in TRUTH.items():
        slips = {
            item: chance.choice([*OPTIONS[item[0]] * 2, *MISHAPS]) for item in truth if chance.random() < 0.15
        }
        clip = interview(truth | slips)
        clips[name] = (
            Clip(clip.turns[: chance.randrange(4)], outcome=None) if chance.random() < 0.15 else clip
        )
    lost = chance.choice(list(clips))
    del clips[lost]
    unreadable = [lost] if chance.random() < 0.5 else []
    run = sample_run(
        path, clips, unreadable=unreadable, shards=chance.choice((1, 3)), rulebook=chance.random() < 0.8
    )
    return run, clips


def any_gold(path, chance):
    charts = ENGINE.decide([]).candidates
    edits = [
        {"layer2_exclude": "policy"},
        {"gold_leaf": chance.choice(charts)},
        {"review_leaf": chance.choice(charts)},
        {"answers": []},
        {"fault_share": None},
        {"fault_share": chance.choice((0, 30, 70, 100))},
    ]
    return edited_gold(path, **dict(zip(chance.sample(list(TRUTH), len(edits)), edits, strict=True)))


def pair(rate):
    return rate["count"], rate["total"]


def truths(column):
    known = column.dropna().astype(bool)
    return int(known.sum()), len(known)


@pytest.mark.parametrize("seed", range(16))
def test_all_four_count_alike(tmp_path, command, seed):
    chance = random.Random(seed)
    made = dict(any_run(tmp_path / name, chance) for name in "ab")
    runs, gold = list(made), any_gold(tmp_path / "gold", chance)
    ids = chance.sample(list(TRUTH), 9) if seed % 2 else None
    flags = ["--gold", gold, *(["--ids", ",".join(ids)] if ids else [])]

    def table(name):
        form = chance.choice(("csv", "jsonl"))
        text = io.StringIO(command("export", *runs, "--table", name, "--format", form, *flags).out)
        return pd.read_csv(text) if form == "csv" else pd.read_json(text, lines=True)

    compared = json.loads(command("compare", *runs, "--json", *flags).out)
    shown = viewed(runs, gold=gold, ids=ids and ",".join(ids))
    tables = {name: table(name) for name in ("answers", "verdicts", "calls")}
    for number, run in enumerate(runs):
        scored = json.loads(command("score", run, "--json", *flags).out)
        items, verdicts, side, page = (
            scored["items"],
            scored["verdicts"],
            compared["runs"][number],
            shown["runs"][number]["figures"],
        )
        answers, clips, calls = (rows[rows["run"] == run.name] for rows in tables.values())
        standings = {clip["id"]: clip["runs"][number] for clip in shown["clips"] if clip["runs"][number]}

        labelled = [n for n in made[run] if json.loads((gold / f"{n}.json").read_bytes())["answers"]]
        by_hand = [
            turn.said == TRUTH[name][turn.question, turn.party]
            for name in labelled
            for turn in made[run][name].turns
            if (not ids or name in ids)
            and turn.said != "provider_fail"
            and (turn.question, turn.party) in TRUTH[name]
        ]
        states = Counter(answers["state"].dropna())
        failed = states.pop("provider_fail", 0)
        assert {
            (sum(by_hand), len(by_hand)),
            pair(side["accuracy"]),
            pair(page["accuracy"]),
            (states["correct"], states.total()),
            (clips["items_correct"].sum(), clips["items_scored"].sum()),
            tuple(sum(each[key] for each in standings.values()) for key in ("correct", "total")),
        } == {(items["correct"], items["total"])}
        assert states == Counter({state: rate["count"] for state, rate in items["states"].items()})
        assert Counter(page["states"]) == states + Counter(provider_fail=failed)
        assert items["missing"] == side["missing"] == page["missing"] == clips["items_missing"].sum()
        assert items["blind"] == side["accuracy"]["blind"] == page["accuracy"]["blind"]
        assert truths(answers["blind_right"]) == (round(items["blind"] * items["total"]), items["total"])

        for outcome in OUTCOMES:
            assert pair(verdicts[outcome]) == pair(side["outcomes"][outcome])
            assert verdicts["clips"][outcome] == list(clips["clip"][clips["outcome"] == outcome])
            assert verdicts["clips"][outcome] == [
                n for n, each in standings.items() if each.get("outcome") == outcome
            ]
        for measure in ("match", "exact_ratio", "reversed"):
            assert pair(verdicts[measure]) == pair(page["verdicts"][measure])
        assert page["warnings"] == scored["warnings"]
        for measure in ("exact_ratio", "reversed"):
            assert pair(verdicts[measure]) == pair(side[measure]) == truths(clips[measure])
        assert verdicts["reversed_clips"] == [
            name for name, each in standings.items() if each.get("reversed")
        ]
        excluded = {name: why for why, names in verdicts["excluded"].items() for name in names}
        assert excluded == clips.set_index("clip")["excluded"].dropna().to_dict()
        assert excluded == {
            name: each["excluded"] for name, each in standings.items() if each.get("excluded")
        }
        fatal = {
            loss["clip"]: loss["fatal"]["question"] for loss in scored["losses"]["clips"] if loss["fatal"]
        }
        assert fatal == answers[answers["fatal"]].set_index("clip")["question"].to_dict()
        assert fatal == {name: each["fatal"] for name, each in standings.items() if each.get("fatal")}
        assert "correct" not in set(answers["state"][answers["fatal"]])

        finished = scored["clips"]["finished"]
        assert finished == side["finished"] == (clips["end"] == "finished").sum()
        assert finished == sum(each["end"] == "finished" for each in standings.values())
        assert (len(calls), calls["prompt_tokens"].sum()) == (
            scored["cost"]["calls"],
            scored["cost"]["prompt_tokens"],
        )

    rows = tables["answers"][~tables["answers"]["state"].isin(["provider_fail"])].dropna(subset="state")
    right = rows.fillna({"party": ""}).set_index(["clip", "question", "party", "run"])["state"] == "correct"
    both = right.unstack().dropna().astype(bool)
    gap, differing = compared["items"], compared["pairs"][0]["disagreements"]
    assert (gap["total"], gap["only_a"], gap["only_b"]) == (
        len(both),
        (both.a & ~both.b).sum(),
        (both.b & ~both.a).sum(),
    )
    assert differing["items"] == sorted({clip for clip, *_ in both.index[both.a != both.b]})
    flagged = {
        flag: [c["id"] for c in shown["clips"] if flag in c["flags"]] for flag in ("disagree", "verdicts")
    }
    assert flagged == {
        "disagree": sorted({*differing["items"], *differing["verdicts"]}),
        "verdicts": differing["verdicts"],
    }
