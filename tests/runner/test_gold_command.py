"""``cliphive gold``: what a model that is always right would give."""

import json
import re
import shutil

from cliphive.runner.experiment import BUILTIN


def rows(text):
    return {
        match[1]: match.groups()[1:] for match in re.finditer(r"^(s\d\d) +(\S+) +(\S+) +(.*)", text, re.M)
    }


def test_the_samples_gold_gives_its_twelve_charts_and_ratios_and_is_labelled_as_gold(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    out = command("gold", "probe12").out
    assert out.startswith("These verdicts come from gold answers. No model was asked.")
    golds = [json.loads(path.read_bytes()) for path in sorted((BUILTIN / "gold").glob("s*.json"))]
    assert {name: row[:2] for name, row in rows(out).items()} == {
        gold["video_id"]: (gold["gold_leaf"], f"{gold['fault_share']}:{100 - gold['fault_share']}")
        for gold in golds
    }
    deciding = rows(out)["s08"][2]
    assert "q_fallen_load(other)=load_fell" in deciding
    assert "q_travel_direction_relation" not in deciding


def test_gold_that_does_not_lead_to_its_own_chart_is_named(command, tmp_path):
    shutil.copytree(BUILTIN / "gold", folder := tmp_path / "mine")
    path = folder / "s08.json"
    path.write_text(path.read_text().replace('"load_fell"', '"no_load_fell"'))
    out = command("gold", "probe12", "--gold", folder).out
    assert "confirmed for 11 of 12 clips" in out
    assert "No model can match s08" in out


def test_it_takes_ids_needs_no_clips_and_names_what_gold_lacks(command, tmp_path):
    assert list(rows(command("gold", "probe12", "--ids=s01,s02").out)) == ["s01", "s02"]
    (tmp_path / "some.csv").write_text("clip,question,value\ns01,q_travel_direction_relation,same\n")
    assert "The gold of s01 has no answer to q_counterpart_type" in command("gold", "--gold=some.csv").out
    only_tags = command("gold", "probe12", "--gold", BUILTIN / "gold" / "tags.csv")
    assert "has no answer to the engine's questions" in only_tags.err


def test_it_needs_gold_and_charts(command):
    assert "Give --gold" in command("gold", "--clips=clips").err
    assert "has no charts" in command("gold", "--clips=clips", "--questions=questions.json").err
