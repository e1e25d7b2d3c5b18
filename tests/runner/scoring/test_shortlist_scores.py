"""Calibration, and the shortlist in ``score``, ``compare``, gates and ``export``."""

import json
import math
import random
import tomllib

import msgspec
import pytest
from msgspec.structs import replace

from cliphive.contracts.answers import Answer
from cliphive.contracts.gates import Gate
from cliphive.contracts.questions import Option, Question
from cliphive.contracts.records import AnswerRecord
from cliphive.runner import score
from cliphive.runner.inputs.calibration import load_calibration
from cliphive.runner.scoring import shortlist
from cliphive.runner.scoring.calibration import Example, held_out, learn
from cliphive.runner.scoring.judge import Judge

from tests.support.engines import served
from tests.support.paths import ROOT
from tests.support.samples import ENGINE, GOLD, SAMPLE, TRUTH, interview, perfect_but, sample_run

GATE = ("q_travel_direction_relation", None)
QUESTIONS = [
    Question(id=f"q{n}", text="?", options=tuple(Option(code=code) for code in "abc")) for n in range(8)
]


@pytest.fixture(autouse=True)
def one_search(monkeypatch, cache={}):  # noqa: B006
    """The search under even odds takes a second, and is the same each time."""
    make = shortlist.Shortlister
    monkeypatch.setattr(
        shortlist, "Shortlister", lambda ledger, memo: cache.setdefault(ledger.key, make(ledger, memo=memo))
    )


def simulated(clips, *, pull=0.0, sharpness=1.0, misread=0.0, truths=(0, 1, 2)):
    """A model whose probabilities are right but for a pull to ``a``, its sharpness and misread clips."""
    rng, found = random.Random(0), []
    for clip in range(clips):
        sees = rng.random() >= misread
        for question in QUESTIONS:
            right = rng.choice(truths)
            scores = [rng.gauss(0, 1), rng.gauss(0, 1), rng.gauss(0, 1)]
            scores[right if sees else rng.randrange(3)] += 1.5
            scores[0] += pull
            logs = tuple(sharpness * 1.5 * each for each in scores)
            found.append(Example(f"c{clip}", question, "probabilities", logs, right))
    return found


class TestLearning:
    def test_habits_and_overconfidence_are_found(self):
        learned = learn(simulated(100, pull=1.0, sharpness=3.0))
        assert learned.sharpness == pytest.approx(1 / 3, rel=0.2)
        assert len(learned.habits) == 8
        assert all(each["a"] - each["b"] == pytest.approx(1.5, abs=0.6) for each in learned.habits.values())

    def test_a_common_truth_is_no_habit(self):
        learned = learn(simulated(100, truths=(0, 0, 0, 0, 1, 2)))
        assert (learned.habits, learned.sharpness) == ({}, pytest.approx(1, abs=0.2))
        assert learned.misread < 0.1

    def test_misread_clips_do_not_blunt_the_others(self):
        learned = learn(simulated(200, misread=0.35))
        assert (learned.misread, learned.sharpness) == (
            pytest.approx(0.35, abs=0.1),
            pytest.approx(1, abs=0.25),
        )

    @pytest.mark.parametrize("clips", [1, 2])
    def test_little_gold_corrects_little(self, clips):
        learned = learn(simulated(clips, pull=1.0, sharpness=3.0))
        assert abs(math.log(learned.sharpness)) < 0.2
        assert learned.misread < 0.05
        assert all(abs(pull) < 0.5 for each in learned.habits.values() for pull in each.values())

    @pytest.mark.parametrize("clips", [12, 70])
    def test_a_clip_has_no_part_in_its_own_calibration(self, clips):
        examples, names = simulated(clips, pull=1.0), [f"c{n}" for n in range(clips)]
        fold = names[3::60]
        assert held_out(examples, names)["c3"] == learn([e for e in examples if e.clip not in fold])
        assert held_out(examples, names)["c3"] != learn(examples)


def wrong_gates(path, clips=4, **options):
    """The engine ends the first clips at once. The shortlist then asks the rest, and is told the truth."""
    found = perfect_but()
    for name in list(TRUTH)[:clips]:
        found[name] = interview(TRUTH[name] | {GATE: "opposite"})
        found[name].records = [
            AnswerRecord(
                clip=name,
                turn=turn,
                answer=Answer(question=q, party=party, status="observed", value=value, asked_by="shortlist"),
            )
            for turn, ((q, party), value) in enumerate(TRUTH[name].items())
            if (q, party) != GATE
        ]
    return sample_run(path, found, **options)


def test_it_is_scored_apart_from_the_verdicts(tmp_path, command):
    run = wrong_gates(tmp_path / "run")
    plain, found = (
        json.loads(command("score", run, "--gold", GOLD, "--json", *f).out) for f in ([], ["--shortlist"])
    )
    ranked = found.pop("shortlist")
    assert (plain.pop("shortlist"), plain) == (None, found)
    assert found["verdicts"]["match"]["count"] == 8
    assert [(ranked[top]["count"], ranked[top]["total"]) for top in ("top1", "top3", "top5")] == [
        (12, 12)
    ] * 3
    charts = [clip.chart for clip in SAMPLE.clips.values()]
    assert ranked["top1"]["blind"] == max(map(charts.count, charts)) / 12 < ranked["top5"]["blind"]
    assert (ranked["ratio_error"], ranked["sources"]) == (0, {"answers": 12})
    assert sum(band["right"]["total"] for band in ranked["reliability"]) == 12
    assert "gold in top 5" in command("score", run, "--gold", GOLD, "--shortlist").out


def test_a_clips_own_labels_never_move_its_list(tmp_path, monkeypatch):
    run, lists, rank = wrong_gates(tmp_path / "run"), [], shortlist.Ranker.rank

    def spy(self, clip, calibration=None):
        found = rank(self, clip, calibration)
        lists[-1].setdefault(clip.id, []).append(found)
        return found

    monkeypatch.setattr(shortlist.Ranker, "rank", spy)
    own = SAMPLE.clips["s06"]
    options = {q.id: [option.code for option in q.options] for q in ENGINE.snapshot.questions}
    rows = tuple(replace(r, value=options[r.question][-1]) for r in own.answers if r.question in options)
    for labels in (own, replace(own, answers=rows, reviewed=True)):
        lists.append({})
        score(run, replace(SAMPLE, clips=SAMPLE.clips | {"s06": labels}), shortlist=True)
    assert lists[0]["s06"] == lists[1]["s06"]
    assert lists[0]["s06"][-1].calibrated
    assert lists[0]["s07"] != lists[1]["s07"]


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_an_export_scores_as_its_run_does(tmp_path, command, form):
    run, rng = wrong_gates(tmp_path / "run"), random.Random(0)
    options = {q.id: [option.code for option in q.options] for q in ENGINE.snapshot.questions}
    (path,) = (run / "records").glob("*.jsonl")
    records = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    for record in (each for each in records if each["type"] == "answer"):
        answer, codes = record["answer"], [*options[record["answer"]["question"]], "occluded"]
        if record["clip"] < "s07":
            answer["probabilities"] = {code: rng.random() / 8 for code in codes} | {answer["value"]: 0.5}
        else:
            said = [answer["value"], answer["value"], rng.choice(codes[:-1])]
            answer["votes"] = [{"status": "observed", "parse": "clean", "value": value} for value in said]
            answer["votes"] += [{"status": "truncated", "parse": "truncated"}]
        if answer.get("asked_by") and answer["question"] == "q_counterpart_type":
            answer |= {"status": "unknown", "demoted_from": answer.pop("value")}
    first = next(each for each in records if each["type"] == "answer" and each["clip"] == "s08")
    all_votes = {"asked_by": "shortlist", "votes": first["answer"]["votes"] * 2}
    records.append(first | {"answer": first["answer"] | all_votes})
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    export = tmp_path / f"export.{form}"
    export.write_text(command("export", run, "--format", form).out, "utf-8")

    ours, theirs = score(run, GOLD, shortlist=True), score(export, GOLD, engine="sample", shortlist=True)
    assert ours.shortlist.sources == {"probabilities": 6, "votes": 6}
    assert (ours.shortlist, ours.items.agreement) == (theirs.shortlist, theirs.items.agreement)
    assert ours.verdicts == theirs.verdicts


def test_a_released_run_gets_a_shortlist():
    folder = ROOT / "tests/data/released-v1"
    found = score(folder / "finished", folder / "charts.csv", shortlist=True)
    assert found.shortlist.top5.total == found.verdicts.total > 0


def test_compare_and_gates(tmp_path, command):
    gates = [Gate(measure="top1", at_least=1), Gate(measure="top5", against_control=True, above=0)]
    good = wrong_gates(tmp_path / "good", gates=gates)
    bad = sample_run(tmp_path / "bad", perfect_but(s01={GATE: "format_error"}) | {"s02": interview({})})
    found = json.loads(command("compare", bad, good, "--gold", GOLD, "--shortlist", "--json").out)
    assert (found["shortlist"]["top1"]["only_b"], found["shortlist"]["top1"]["total"]) == (1, 12)
    lines = command("compare", bad, good, "--gold", GOLD, "--shortlist").out.splitlines()
    assert ["gold", "in", "top", "1", "11/12", "12/12"] in map(str.split, lines)
    table = command("score", bad, good, "--gold", GOLD, "--shortlist").out.partition("gold in top 1")[2]
    assert [line.split()[:2] for line in table.splitlines()[1:3]] == [["bad", "11/12"], ["good", "12/12"]]
    judged = [(each.decision, each.measured, each.control) for each in score(good, GOLD, control=bad).gates]
    assert judged == [("go", (12, 12), None), ("go", (12, 12), (11, 12))]


def test_without_an_engine(tmp_path, command):
    run = wrong_gates(tmp_path / "run", rulebook=False, gates=[Gate(measure="top1", at_least=1)])
    refused = command("score", run, "--gold", GOLD, "--shortlist")
    assert (refused.status, "Give --engine" in refused.err) == (2, True)
    found = score(run, GOLD)
    assert (found.gates[0].decision, "--engine" in found.warnings[-1]) == ("not measured", True)
    assert {row["shortlist"] for row in command("export", run, "--table", "verdicts").rows} == {None}


def test_the_verdicts_table(tmp_path, command):
    run = wrong_gates(tmp_path / "run")
    row = command("export", run, "--table", "verdicts").rows[0]
    assert (row["state"], row["chart"], row["shortlist_calibrated"]) == ("out_of_scope", None, False)
    assert list(row["shortlist"][0]) == ["chart", "ratio", "probability"]
    assert row["shortlist"][0]["chart"] == SAMPLE.clips["s01"].chart
    assert (
        command("export", run, "--table", "verdicts", "--gold", GOLD).rows[0]["shortlist"] == row["shortlist"]
    )
    with Judge([run], GOLD) as judge:
        further = len(judge.read(run).clips["s01"].further)
    asked_by = [each["asked_by"] for each in command("export", run).rows if each["clip"] == "s01"]
    assert asked_by == ["engine", *["shortlist"] * further]


def test_an_export_searches_an_engine_over_http_only_when_asked(tmp_path, command, monkeypatch):
    run = wrong_gates(tmp_path / "run")
    monkeypatch.setattr("cliphive.runner.scoring.shortlist.Ranker.rank", lambda *_: searched.append(1))
    with served() as url:
        for flags, expected in (((), False), (("--shortlist",), True)):
            searched = []
            rows = command("export", run, "--table=verdicts", "--engine", url, *flags).rows
            assert (rows[0]["state"], bool(searched)) == ("out_of_scope", expected)


class TestCalibrate:
    @pytest.mark.parametrize("name", ["model.toml", "model.json", "model"])
    def test_it_is_used_on_its_own_model_alone(self, tmp_path, command, name):
        run, out = wrong_gates(tmp_path / "run"), tmp_path / name
        for _ in range(2):
            assert command("calibrate", run, "--gold", GOLD, "--out", out).status == 0
        assert (load_calibration(out).clips, load_calibration(out).source) == (12, "answers")
        flags = "--table", "verdicts", "--calibration", out
        assert command("export", run, *flags).rows[0]["shortlist_calibrated"]
        refused = command("export", wrong_gates(tmp_path / "other", model="b"), *flags)
        assert (refused.status, refused.out, "and is 'b'" in refused.err) == (2, "", True)

    def test_from_a_file_with_no_ledger(self, tmp_path, command):
        rows = {"answers": [], "gold": []}
        for each in simulated(40, pull=1.0):
            weights = [math.exp(log) for log in each.logs]
            odds = {
                code: weight / sum(weights) for code, weight in zip(['"차"', "b", "c"], weights, strict=True)
            }
            place = {"clip": each.clip, "question": each.question.id}
            rows["answers"].append(place | {"value": max(odds, key=odds.get), "probabilities": odds})
            rows["gold"].append(place | {"value": list(odds)[each.right]})
        for name, lines in rows.items():
            (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
        done = command("calibrate", "answers.jsonl", "--gold", "gold.jsonl", "--out", "c.toml")
        assert "does not name its model or prompts or ledger" in done.err
        written = tomllib.loads((tmp_path / "c.toml").read_text("utf-8"))
        assert written == msgspec.to_builtins(load_calibration(tmp_path / "c.toml"))
        assert all(pulls['"차"'] > 0.4 for pulls in written["habits"].values())

    def test_no_other_file_is_replaced(self, tmp_path, command):
        run = wrong_gates(tmp_path / "run")
        for out in (run / "manifest.json", run / "rulebook.toml", tmp_path / "questions.json", run):
            before = out.is_file() and out.read_bytes()
            refused = command("calibrate", run, "--gold", GOLD, "--out", out)
            assert (refused.status, "left alone" in refused.err) == (2, True)
            assert before == (out.is_file() and out.read_bytes())


@pytest.mark.parametrize(
    "odds", [[0.5, 0.5], 0.5, "high", {"same": -0.1}, {"same": 80}, {"same": 0}, {"same": None}, {"smae": 1}]
)
def test_bad_probabilities_are_refused(tmp_path, command, odds):
    row = {"clip": "s01", "question": GATE[0], "value": "same", "probabilities": odds}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    refused = command("score", "a.jsonl", "--gold", GOLD, "--engine", "sample", "--shortlist")
    assert refused.status == 2
    assert all(word in refused.err for word in ("a.jsonl", "`probabilities`", "ignore"))
