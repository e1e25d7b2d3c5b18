"""``score`` and ``compare`` as users see them."""

import json

import pytest

from cliphive.contracts.errors import SetupError
from cliphive.runner.cli.compare import compare
from cliphive.runner.cli.score import score

from tests.support.runs import Clip, Turn, confirmed, write_run

CLIPS = [f"{n:03}" for n in range(30)]


@pytest.fixture
def gold(tmp_path):
    path = tmp_path / "gold.csv"
    rows = [f"{clip},{question},rain,A" for clip in CLIPS for question in ("q1", "q2")]
    path.write_text("\n".join(["clip,question,value,chart", *rows]))
    return path


def run_with(path, right, **options):
    clips = {
        clip: Clip(
            [Turn(q, "rain" if n < right else "snow") for q in ("q1", "q2")], confirmed("AB"[n >= right])
        )
        for n, clip in enumerate(CLIPS)
    }
    return write_run(path, clips, **options)


def as_json(capsys, command, *paths, **options):
    command(*paths, json=True, **options)
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def test_a_run_is_scored_against_its_own_gold(tmp_path, gold, capsys):
    items = as_json(capsys, score, run_with(tmp_path / "a", 12, experiment={"gold": str(gold)}))["items"]
    assert (items["correct"], items["total"], items["accuracy"]) == (24, 60, 0.4)
    assert items["ci95"] == pytest.approx([0.24, 0.58], abs=0.01)
    with pytest.raises(SetupError, match="--gold"):
        score(run_with(tmp_path / "b", 12))


def test_a_file_of_answers_as_a_spreadsheet_saved_it(tmp_path, gold, capsys):
    answers = tmp_path / "answers.csv"
    rows = [
        "1,q1,observed,Rain",
        "1,q2,unknown,",
        "2,q1,format_error,",
        "2,q2,provider_fail,",
        "3,q1,truncated,",
    ]
    answers.write_text("\n".join(["clip,question,status,value", *rows]))
    score(answers, gold=gold, json=True)
    out, errors = capsys.readouterr()
    items = json.loads(out)["items"]
    assert (items["correct"], items["total"], items["states"]["wrong"]["count"]) == (1, 4, 0)
    assert (items["missing"], items["omitted"]) == (56, 55)
    assert "cover 3 of 30 gold clips" in errors


def test_a_failure_written_as_the_value_is_no_wrong_answer(tmp_path, gold, capsys):
    answers = tmp_path / "answers.csv"
    answers.write_text("clip,question,value\n000,q1,provider_fail\n000,q2,format_error\n001,q1,truncated\n")
    items = as_json(capsys, score, answers, gold=gold)["items"]
    counts = {state: rate["count"] for state, rate in items["states"].items() if rate["count"]}
    assert (counts, items["missing"] - items["omitted"]) == ({"format_error": 1, "wrong": 1}, 1)


def test_labelled_items_that_a_file_lacks_are_counted_and_warned_of(tmp_path, gold, capsys):
    answers = tmp_path / "answers.csv"
    answers.write_text("\n".join(["clip,question,value", *(f"{clip},q1,rain" for clip in CLIPS)]))
    score(answers, gold=gold, json=True)
    out, errors = capsys.readouterr()
    items = json.loads(out)["items"]
    assert (items["correct"], items["total"], items["missing"], items["unanswered"]) == (30, 30, 30, 0)
    assert items["bounds"] == [0.5, 1]
    assert "lack 30 of the 60 labelled items" in errors


def test_predictions_keyed_by_video_and_question_score_against_a_benchmark_table(tmp_path, capsys):
    """The shape in which NExT-QA is published, with no mapping given."""
    rows = [
        (11, 0, "CW", 2, 2),
        (11, 1, "CH", 0, 3),
        (11, 2, "TN", 4, 4),
        (12, 0, "DC", 1, 0),
        (12, 1, "TC", 0, 0),
    ]
    table, predictions = tmp_path / "val.csv", tmp_path / "predictions.json"
    table.write_text(
        "video,frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4\n"
        + "".join(f"{v},90,640,480,why,{right},{q},{kind},a,b,c,d,e\n" for v, q, kind, right, _ in rows)
    )
    predictions.write_text(
        json.dumps({f"{v}_{q}": {"prediction": said, "answer": right} for v, q, _, right, said in rows})
    )
    found = as_json(capsys, score, predictions, gold=table)
    assert (found["items"]["correct"], found["items"]["total"], found["warnings"]) == (3, 5, [])
    groups = {name: (rate["count"], rate["total"]) for name, rate in found["groups"].items()}
    assert groups == {"causal": (1, 2), "temporal": (2, 2), "descriptive": (0, 1)}


def test_nothing_but_failures_gives_null_and_no_nan(tmp_path, gold, capsys):
    answers = tmp_path / "answers.jsonl"
    answers.write_text(json.dumps({"clip": "000", "question": "q1", "status": "provider_fail"}))
    items = as_json(capsys, score, answers, gold=gold)["items"]
    assert (items["total"], items["accuracy"], items["ci95"], items["bounds"]) == (0, None, None, [0, 1])


def test_compare_is_b_minus_a_on_shared_items(tmp_path, gold, capsys):
    a, b = run_with(tmp_path / "a", 5), run_with(tmp_path / "b", 20, strategy="direct")
    found = as_json(capsys, compare, a, b, a, gold=gold)
    assert (found["items"]["difference"], found["items"]["conclusion"]) == (0.5, "B is higher")
    assert 0 < found["items"]["ci95"][0] < 0.5 < found["items"]["ci95"][1]
    assert found["verdicts"]["misjudgement"]["difference"] == -0.5
    assert (found["axes"], found["warnings"]) == ({"strategy": ["staged", "direct"]}, [])
    assert found["pairs"][1]["items"]["conclusion"] == "no difference"
    part = tmp_path / "part.csv"
    part.write_text("clip,question,status,value\n000,q1,,snow\n001,q1,,rain\n002,q1,provider_fail,\n")
    items = as_json(capsys, compare, a, part, gold=gold)["items"]
    assert (items["total"], items["difference"]) == (2, -0.5)


@pytest.mark.parametrize(
    ("axes", "warned"),
    [
        ({"model": "b", "profile": "p"}, False),
        ({"n": 5, "temperature": 1}, False),
        ({"model": "b", "n": 5}, True),
    ],
)
def test_changing_several_axes_draws_a_warning(tmp_path, gold, capsys, axes, warned):
    compare(run_with(tmp_path / "a", 5), run_with(tmp_path / "b", 6, **axes), gold=gold)
    out = capsys.readouterr().out
    assert ("differ on 2 axes" in out) == warned
    assert "no difference" in out


def test_text_from_users_stays_text(tmp_path, capsys):
    name = "[red]a|<b>\x1b[2J"
    path = tmp_path / "rows.jsonl"
    path.write_text(json.dumps({"clip": "c", "question": name, "value": "비"}))
    score(path, gold=path, details=True)
    assert r"[red]a|<b>\x1b[2J" in capsys.readouterr().out
    score(path, gold=path, markdown=True)
    assert r"| \[red\]a\|\<b\>\\x1b\[2J | 1/1 |" in capsys.readouterr().out


def test_mistakes_on_the_command_line(tmp_path, gold):
    run = run_with(tmp_path / "a", 5)
    with pytest.raises(SetupError, match="Give two runs"):
        compare(run, gold=gold)
    with pytest.raises(SetupError, match="does not exist"):
        compare(run, tmp_path / "b", gold=gold)
    with pytest.raises(SetupError, match="Give only one"):
        score(run, gold=gold, json=True, markdown=True)
