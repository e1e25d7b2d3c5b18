"""The exported tables, and `--ids` and `--by`."""

import codecs
import io
import json
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest

from cliphive.contracts.answers import Finding
from cliphive.contracts.errors import SetupError
from cliphive.contracts.gates import Gate
from cliphive.contracts.records import EventRecord, FailureRecord
from cliphive.runner import compare, score
from cliphive.runner.folder.read import read_manifest
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support.runs import START, Clip, Turn, confirmed, labels, make_gold, write_run
from tests.support.samples import GOLD, perfect_but, sample_run

pytestmark = pytest.mark.usefixtures("command")
OWN = ("--clips", "clips", "--questions", "questions.json")


def test_a_grid_with_rounds_exports_every_run_with_the_settings_that_differ(tmp_path, command):
    for name, history in (("one/round-1", "A0"), ("one/round-2", "A0"), ("two", "A1")):
        write_run(tmp_path / "grid" / name, {"a": Clip([Turn("q", "x")])}, history=history, fps=4)
    rows = command("export", "grid").rows
    assert [(row["run"], row["model"], row["history"]) for row in rows] == [
        ("grid/one/round-1", "model-a", "A0"),
        ("grid/one/round-2", "model-a", "A0"),
        ("grid/two", "model-a", "A1"),
    ]
    assert not {"fps", "gold", "state"} & rows[0].keys()


def test_an_answer_has_its_votes_probabilities_findings_tokens_and_time(tmp_path, command):
    finding = Finding(rule="R1", action="flag", detail="late")
    turn = Turn(
        "q", "x", votes=("x", "unknown", "x"), probabilities={"x": 0.75}, findings=(finding,), seconds=2.5
    )
    write_run(tmp_path / "run", {"a": Clip([turn], confirmed("차41-1", 70))})
    (row,) = command("export", "run").rows
    assert (row["votes"], row["probabilities"]) == ({"x": 2, "unknown": 1}, {"x": 0.75})
    assert row["findings"] == [{"rule": "R1", "action": "flag", "detail": "late"}]
    assert (row["verdict_ratio"], row["prompt_tokens"], row["server_seconds"]) == ([70, 30], 1000, 2.5)
    calls = command("export", "run", "--table", "calls").rows
    assert [(call["sample"], call["status"]) for call in calls] == [
        (0, "observed"),
        (1, "unknown"),
        (2, "observed"),
    ]


@pytest.mark.parametrize("table", ["answers", "verdicts", "calls"])
def test_csv_is_marked_as_utf8_and_holds_no_formula(tmp_path, command, table):
    write_run(
        tmp_path / "=run", {"=비": Clip([Turn("q", "x", reason="=1+1", raw="@눈\r\n")], confirmed("+차"))}
    )
    data = command("export", "=run", "--table", table, "--format", "csv").out.encode()
    assert data.startswith(codecs.BOM_UTF8)
    (row,) = pd.read_csv(io.BytesIO(data)).to_dict("records")
    assert (row["run"], row["clip"]) == ("'=run", "'=비")
    assert not [cell for cell in row.values() if str(cell)[0] in "=+@"]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
@pytest.mark.parametrize("with_gold", [(), ("--gold", GOLD)])
def test_an_export_scores_as_its_run_does(tmp_path, command, form, with_gold):
    move = ("q_maneuver", "self")
    run = sample_run(tmp_path / "run", perfect_but(s03={move: "provider_fail"}, s12={move: "lane_change"}))
    path = tmp_path / f"answers.{form}"
    path.write_text(command("export", run, "--format", form, *with_gold).out, "utf-8")
    original, exported = score(run, GOLD), score(path, GOLD, engine="sample")
    assert (exported.items, exported.verdicts) == (original.items, original.verdicts)


def test_an_export_less_its_wrong_rows_is_no_perfect_score(tmp_path, command):
    run = sample_run(tmp_path / "run", perfect_but(s12={("q_maneuver", "self"): "lane_change"}))
    right = [row for row in command("export", run, "--gold", GOLD).rows if row["state"] == "correct"]
    (tmp_path / "right.json").write_text(json.dumps(right))
    for engine in (None, "sample"):
        items = score(tmp_path / "right.json", GOLD, engine=engine).items
        assert items.omitted > 0
        assert items.bounds[0] < 1


def test_beside_its_run_a_file_is_not_held_to_labels_that_nobody_asked_for(tmp_path, command, weather):
    (tmp_path / "a.jsonl").write_text(command("export", "a").out)
    assert [side.missing for side in compare("a", "a.jsonl", gold=weather).runs] == [0, 0]


def test_an_export_is_compared_only_on_its_own_ledger(tmp_path, command):
    run = sample_run(tmp_path / "sample", perfect_but())
    exported = command("export", run, "--format", "csv").out
    Path("same.csv").write_text(exported, "utf-8")
    Path("other.csv").write_text(exported.replace(read_manifest(run).ledger.version, "older"), "utf-8")
    assert len(compare(run, "same.csv", gold=GOLD).runs) == 2
    for first in (run, "same.csv"):
        with pytest.raises(SetupError, match=r"different ledger versions.*other\.csv has older"):
            compare(first, "other.csv", gold=GOLD)


def test_an_edited_copy_of_the_rulebook_explains_no_verdict(tmp_path):
    run = sample_run(tmp_path / "sample", perfect_but())
    copy, before = run / "rulebook.toml", score(run, GOLD).verdicts.match
    copy.write_text(copy.read_text("utf-8").replace("차41-1", "차41-9"), "utf-8")
    with pytest.raises(SetupError, match=r"rulebook\.toml is not the rulebook that this run used"):
        score(run, GOLD)
    assert score(run, GOLD, engine="sample").verdicts.match == before


def test_rounds_that_lack_the_chosen_clips_give_no_rows(tmp_path, command):
    clips = perfect_but()
    sample_run(tmp_path / "rounds/round-1", clips)
    sample_run(tmp_path / "rounds/round-2", {"s01": clips["s01"]})
    (tmp_path / "rounds/round-2/rulebook.toml").write_text("[damaged")
    assert len(command("export", "rounds", "--table", "verdicts").rows) == 13
    (tmp_path / "rounds/round-2/rulebook.toml").unlink()
    exported = command("export", "rounds", "--table", "verdicts", "--gold", GOLD, "--ids", "s05")
    assert (exported.status, [row["run"] for row in exported.rows]) == (0, ["rounds/round-1"])


def test_an_export_of_several_runs_is_never_scored_as_one(tmp_path, command):
    runs = [sample_run(tmp_path / name, perfect_but()) for name in "ab"]
    (tmp_path / "both.jsonl").write_text(command("export", *runs).out, "utf-8")
    with pytest.raises(SetupError, match="several runs"):
        score(tmp_path / "both.jsonl", GOLD)


def test_a_refusal_prints_no_header(tmp_path, command):
    sample_run(tmp_path / "run", perfect_but())
    refused = command("export", "run", "--format", "csv", "--ids", "s13")
    assert (refused.status, refused.out) == (2, "")
    assert "has no clip 's13'" in refused.err


@pytest.fixture
def weather(tmp_path):
    """Run ``a`` is right by day alone, and ``b`` always."""
    lights = {f"c{n}": "day" if n < 4 else "night" for n in range(6)}
    gold = make_gold(
        {n: labels({"q": "x", "light": light}, chart="A", fault_share=30) for n, light in lights.items()}
    )
    gates = [Gate(measure="accuracy", at_least=0.9)]
    for run in "ab":
        right = {name: run == "b" or light == "day" for name, light in lights.items()}
        clips = {
            n: Clip([Turn("q", "yx"[ok])], confirmed("BA"[ok], 30 if ok else 70)) for n, ok in right.items()
        }
        write_run(tmp_path / run, clips, gates=gates)
    return gold


def test_ids_cut_a_score_and_a_comparison(weather):
    found = score("a", weather, ids=["c3", "c4"])
    assert (found.items.correct, found.items.total, found.verdicts.total, found.cost.calls) == (1, 2, 2, 2)
    assert found.warnings == [
        "The gates were set for all the run's clips, so on these alone they prove nothing."
    ]
    Path("ids.txt").write_text("c3\nc4\n")
    assert score("a", weather, ids=Path("ids.txt")).items == found.items
    assert compare("a", "b", gold=weather, ids="c3,c4").items.difference == 0.5


def test_by_a_question_that_only_gold_labels(weather):
    slices = score("a", weather, by="light").slices
    figures = {n: (s.items.count, s.items.total, s.verdicts.reversed.count) for n, s in slices.items()}
    assert figures == {"day": (4, 4, 0), "night": (0, 2, 2)}
    gaps = compare("a", "b", gold=weather, by="light").pairs[0].slices
    assert {n: (gap.items.difference, gap.match.difference) for n, gap in gaps.items()} == {
        "day": (0, 0),
        "night": (1, 1),
    }
    with pytest.raises(SetupError, match="Did you mean 'light'"):
        score("a", weather, by="ligt")


@pytest.mark.parametrize("by", ["group", "question", "party", "chart", "q_maneuver"])
def test_slices_add_up_to_the_whole(tmp_path, command, by):
    run = sample_run(tmp_path / "run", perfect_but(s12={("q_maneuver", "self"): "lane_change"}))
    found = json.loads(command("score", run, "--gold", GOLD, "--by", by, "--json").out)
    parts = [each["items"] for each in found["slices"].values()]
    assert len(parts) > 1
    assert [sum(part[key] for part in parts) for key in ("count", "total")] == [
        found["items"][key] for key in ("correct", "total")
    ]
    for arguments in (("score", run), ("compare", run, run), ("score", run, run)):
        assert f"By {by}: items correct" in command(*arguments, "--gold", GOLD, "--by", by).out


def test_writers_that_were_cut_off_and_kept_nothing_show_in_the_score(tmp_path, command):
    (tmp_path / "gold.csv").write_text("clip,question,value\nclip00,weather,rain\nclip01,weather,rain\n")
    reply = {"status": "observed", "value": "rain"}
    faults = [
        Fault(containing="What is falling", text=json.dumps(reply)),
        Fault(text="", finish_reason="length"),
    ]
    with ScriptedServer(faults=faults) as server:
        flags = ("--base-url", server.url, "--strategy", "chunked", "--no-canary", "--gold", "gold.csv")
        ran = command("run", *OWN, *flags, "--out", "run")
    replies = score("run").replies
    assert (replies.writers_truncated.count, replies.writers_kept_nothing.count) == (2, 2)
    assert "kept no frame and no note of 2 clips" in ran.out


@pytest.mark.parametrize("closed", [True, False])
def test_wall_time_leaves_out_a_pause_and_the_next_servers_start(tmp_path, closed):
    def at(seconds):
        return START + timedelta(seconds=seconds)

    later = (
        *(
            [EventRecord(at=at(10), name="closed"), EventRecord(at=at(12), name="server_stopped")]
            if closed
            else []
        ),
        EventRecord(at=at(900), name="server_starting"),
        FailureRecord(at=at(905), phase="server", kind="boot", causes=("boot",)),
        EventRecord(at=at(950), name="spend", data={"usd": 0.1}),
        EventRecord(at=at(1000), name="opened", data={"condition": "any"}),
    )
    run = write_run(tmp_path / "run", {"a": Clip([Turn("q", "x", seconds=10)], records=later)}, wall=1030)
    assert score(run, make_gold({"a": labels({"q": "x"})})).cost.wall_seconds == 40
