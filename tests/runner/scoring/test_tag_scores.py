"""Tags and the jolt in a score: apart from the items, each beside its blind baseline."""

import json
import random
from pathlib import Path

import msgspec
import pytest

from cliphive.contracts.answers import Answer
from cliphive.contracts.errors import SetupError
from cliphive.contracts.events import JoltFound
from cliphive.contracts.media import Jolt
from cliphive.contracts.records import AnswerRecord
from cliphive.contracts.scene import SceneTable
from cliphive.runner import compare, score
from cliphive.runner.folder.read import read_manifest

from tests.support.runs import Clip, Turn, labels, ledger_of, make_gold, write_run
from tests.support.samples import GOLD, edited_gold, perfect_but, sample_run

LIGHT = {"c0": "day", "c1": "day", "c2": "day", "c3": "night"}


def tagged_run(path, light):
    """It gets the weather right by day alone."""

    def clip(name, said):
        outcome = {"status": "observed", "value": said} if said in ("day", "night") else {"status": said}
        tag = AnswerRecord(clip=name, turn=0, answer=Answer(question="light", asked_by="tag", **outcome))
        return Clip([Turn("weather", "rain" if LIGHT[name] == "day" else "snow")], records=(tag,))

    run = write_run(path, {name: clip(name, said) for name, said in zip(LIGHT, light.split(), strict=True)})
    manifest = msgspec.structs.replace(read_manifest(run), tags=ledger_of({"light": ["day", "night"]}))
    (run / "manifest.json").write_bytes(msgspec.json.encode(manifest))
    return run


@pytest.fixture
def study(command, tmp_path):
    """Gold has a column a question, and nothing marks ``light`` as a tag."""
    Path("gold.csv").write_text("clip,weather,light\n" + "".join(f"{c},rain,{v}\n" for c, v in LIGHT.items()))
    Path("weather.csv").write_text("clip,question,value\n" + "".join(f"{c},weather,rain\n" for c in LIGHT))
    return tagged_run(tmp_path / "run", "day unknown night night")


def test_they_are_scored_apart_and_an_abstention_is_not_right(study, command):
    found = json.loads(command("score", study, "--gold=gold.csv", "--json").out)
    tags = found["tags"]
    assert (tags["correct"], tags["total"], tags["blind"], tags["abstained"]["rate"]) == (2, 4, 0.75, 0.25)
    assert tags["ci95"][0] < 0.5 < tags["ci95"][1]
    assert tags["each"]["light"]["confusion"]["day"] == {"day": 1, "night": 1, "unknown": 1}
    assert (found["warnings"], list(found["questions"])) == ([], ["weather"])
    assert found["items"] == json.loads(command("score", study, "--gold=weather.csv", "--json").out)["items"]
    assert "light correct" in command("score", study, "--gold=gold.csv").out

    Path("gold.csv").write_text("clip,question,value\nc0,light,day\nc1,light,unknown\n")
    assert (score(study, "gold.csv").tags.correct, score(study, "gold.csv").tags.total) == (1, 1)


@pytest.mark.parametrize("form", ["jsonl", "csv"])
@pytest.mark.parametrize("gold", ["gold.csv", "weather.csv"])
def test_an_export_scores_as_its_run(study, command, tmp_path, form, gold):
    run = tagged_run(tmp_path / "gap", "day unknown provider_fail night")
    Path(f"answers.{form}").write_text(command("export", run, "--format", form).out)
    ours, theirs = score(f"answers.{form}", gold), score(run, gold)
    assert (ours.items, ours.tags, ours.clips) == (theirs.items, theirs.tags, theirs.clips)
    assert ours.clips.unfinished == ["c2"]


@pytest.mark.parametrize(
    ("gold", "basis", "parts", "said"),
    [
        ("gold.csv", "gold", {"day": (3, 3), "night": (0, 1)}, "sorted by gold's light"),
        ("weather.csv", "model", {"day": (1, 1), "night": (1, 2), "unknown": (1, 1)}, "answer, which may be"),
    ],
)
def test_gold_makes_the_cut_and_failing_that_the_model(study, command, tmp_path, gold, basis, parts, said):
    def counts(slices):
        return {name: (each.items.count, each.items.total) for name, each in slices.items()}

    found = score(study, gold, by="light")
    assert (found.by_basis, counts(found.slices)) == (basis, parts)
    other = tagged_run(tmp_path / "other", "night night night night")
    both = compare(study, other, gold=gold, by="light")
    assert [counts(side.slices) for side in both.runs] == [parts, parts]
    assert both.pairs[0].tags.difference == (-0.25 if basis == "gold" else None)
    for arguments in (("score", study), ("score", study, other), ("compare", study, other)):
        assert said in command(*arguments, "--gold", gold, "--by=light").out
    with pytest.raises(SetupError, match="Did you mean 'light'"):
        score(study, gold, by="ligt")


@pytest.mark.parametrize("engine", [None, "sample"])
def test_gold_s_tags_change_no_figure_where_none_was_asked(command, tmp_path, engine):
    run = sample_run(tmp_path / "run", perfect_but(s12={("q_maneuver", "self"): "lane_change"}))
    Path("answers.jsonl").write_text(command("export", run).out)
    (edited_gold(tmp_path / "bare") / "tags.csv").unlink()
    for source in (run, "answers.jsonl"):
        ours, theirs = (score(source, gold, engine=engine) for gold in (GOLD, "bare"))
        assert msgspec.structs.replace(ours, gold_version=theirs.gold_version) == theirs
    assert set(score(run, GOLD, by="light").slices) == {"day", "night"}


def jolted(path, times):
    """From (jolt, contact) pairs. No clip has a scene table."""
    clips, gold = {}, {}
    for number, (time, contact) in enumerate(times):
        event = JoltFound(jolt=Jolt(time=time, strength=3, weak=False), sha256="")
        clips[f"c{number}"] = Clip([Turn("weather", "rain")], records=(event.record(f"c{number}"),))
        gold[f"c{number}"] = labels({"weather": "rain"}, scene=SceneTable(contact_t=contact))
    return score(write_run(path, clips), make_gold(gold)).stage0


def test_the_jolt_is_scored_with_no_scene_table(tmp_path):
    stage0 = jolted(tmp_path / "run", [(1.5, 1.0), (2.6, 2.0), (7.1, 7.0), (9.0, 9.0), (3.0, None)])
    assert (stage0.jolt.count, stage0.jolt.total, stage0.jolt.blind) == (3, 4, 0.5)
    assert stage0.contact.total == stage0.usable.total == 0


@pytest.mark.parametrize("seed", range(5))
def test_no_constant_time_beats_the_jolt_s_blind_baseline(tmp_path, seed):
    tenths = random.Random(seed).choices(range(50), k=12)
    best = max(sum(abs(guess - each) <= 5 for each in tenths) for guess in range(60))
    assert jolted(tmp_path / "run", [(0, each / 10) for each in tenths]).jolt.blind == best / 12
