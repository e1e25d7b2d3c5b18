"""Tags: asked beside the engine's questions, seen by no engine, and free to join a run at any time."""

import json
import shutil
from pathlib import Path

import pytest

from cliphive.contracts.records import CallRecord
from cliphive.runner import Experiment, open_runner
from cliphive.runner.folder.read import all_records, read_manifest, read_run
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support.clips import make_clips
from tests.support.paths import TESTS

LIGHT = {"question_id": "light", "text": "How bright is the sky?", "values": ["day", "night"]}
ROAD = {"question_id": "road", "text": "How wet is the ground?", "values": ["dry", "wet"]}
OWN = """
async def own(clip):
    async def ask(item):
        assert item.question in clip.questions
        return await clip.ask(item)
    await clip.interview(ask=ask)
"""


def tags(*questions):
    Path("tags.json").write_text(json.dumps({"questions": questions}))
    return "--tags=tags.json"


def keys(run="run"):
    return sorted(record.key for record in all_records(Path(run)) if isinstance(record, CallRecord))


def rows_of(place, asked_by, run="run"):
    return [row for row in place.rows(run) if row["asked_by"] == asked_by]


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def run(place, server):
    """Two clips under the sample rulebook."""
    make_clips(place.folder / "clips", 2, seconds=1.0)
    place.inputs = ["--clips=clips", "--out=run", f"--base-url={server.url}", "--no-canary"]
    return place.run


@pytest.mark.parametrize(
    "flags",
    [
        ["--history=A2"],
        ["--strategy=chunked", "--history=A1"],
        ["--strategy=own.py:own"],
        ["--windows=auto", "--shards=2"],
    ],
)
def test_they_change_nothing_else_and_share_a_prefix(run, place, flags):
    Path("own.py").write_text(OWN)
    run(*flags, "--ask-ahead=0", "--out=plain")
    run(*flags, "--ask-ahead=0", tags(LIGHT, ROAD))
    assert rows_of(place, "engine") == place.rows("plain")
    assert [(row["question"], row["status"]) for row in rows_of(place, "tag")] == [
        ("light", "observed"),
        ("road", "observed"),
    ] * 2
    assert set(keys("plain")) < set(keys()) and len(keys()) == len(keys("plain")) + 4
    assert read_manifest(Path("run")).condition_id == read_manifest(Path("plain")).condition_id
    for clip in read_run("run").clips.values():
        of_tags = [call for call in clip.calls.values() if call.item in clip.beside]
        others = {call.media for call in clip.calls.values() if call not in of_tags}
        assert len({call.media for call in of_tags}) == 1 and of_tags[0].media in others
        assert sum(LIGHT["text"] in str(call.sent) for call in clip.calls.values()) == 1


def test_they_vote_and_are_asked_again_in_reverse(run, place):
    def first_listed(request):
        if LIGHT["text"] in request.question:
            value = min(LIGHT["values"], key=lambda value: request.question.index(f"- {value}"))
            return {"status": "observed", "value": value}
        return None

    with ScriptedServer(reply=first_listed) as server:
        run(tags(LIGHT), "--n=3", "--order-check=1", "--strategy=direct", f"--base-url={server.url}")
    for clip in read_run("run").clips.values():
        (tag,) = clip.tags
        assert len(tag.votes) > 1
        assert (tag.status, tag.demoted_from) == ("unknown", "day")


def test_a_finished_run_gains_them_for_the_price_of_their_calls(place):
    make_clips(place.folder / "clips", 2, seconds=1.0)
    with ScriptedServer() as server:
        place.inputs = ["--clips=clips", f"--base-url={server.url}"]
        place.run("--ask-ahead=0", "--no-canary")
        (folder,) = Path("runs").iterdir()
        before, sent = read_run(folder).clips, len(server.requests)
        place.run(tags(LIGHT), "--ask-ahead=20")  # with nothing left to guess, none is asked ahead
        asked = [each.question for each in server.requests[sent:] if "main colour" not in each.question]
    assert list(Path("runs").iterdir()) == [folder]
    assert len(asked) == 2 and all(LIGHT["text"] in question for question in asked)
    for clip in read_run(folder).clips.values():
        assert (clip.finished, clip.answers, len(clip.tags)) == (True, before[clip.id].answers, 1)
        assert clip.end.seconds >= before[clip.id].end.seconds


def test_a_released_run_gains_them(place, server):
    shutil.copytree(TESTS / "data" / "released-v1", place.folder, dirs_exist_ok=True)
    before = keys("finished")
    place.inputs = ["finished.toml", f"--base-url={server.url}", "--out=finished", "--no-canary"]
    place.run(tags(LIGHT))
    assert len(keys("finished")) - len(before) == len(rows_of(place, "tag", "finished")) > 0


@pytest.mark.parametrize("finished_before", [False, True])
def test_a_failed_one_leaves_its_clip_unfinished_and_its_verdict_standing(run, place, finished_before):
    run("--out=plain")
    if finished_before:
        run()
    with ScriptedServer(faults=[Fault(containing=LIGHT["text"], status=400)]) as broken:
        run(tags(LIGHT, ROAD), f"--base-url={broken.url}", status=3)
    status = place.status()
    assert status["state"] == "incomplete" and all("400" in why for why in status["unfinished"].values())
    assert [row["status"] for row in rows_of(place, "tag")] == ["provider_fail", "observed"] * 2
    assert rows_of(place, "engine") == place.rows("plain")

    run(tags(ROAD))
    assert place.status()["state"] == "finished"
    run(tags(LIGHT | {"text": "Is the sun up?"}))  # nothing rests on the old wording
    assert place.status()["state"] == "finished"
    assert sorted(row["question"] for row in rows_of(place, "tag")) == ["light", "light", "road", "road"]


@pytest.mark.parametrize("change", [{"text": "Is the sun up?"}, {"values": ["day", "dusk", "night"]}])
def test_a_changed_one_is_refused_even_after_it_was_dropped(run, place, change):
    run(tags(LIGHT))
    run()
    assert len(rows_of(place, "tag")) == 2
    said = " ".join(run(tags(LIGHT | change), status=2).split())
    assert "tags.json: the wording or values of 'light'" in said and "a new id" in said


def test_a_question_s_id_is_refused(run):
    said = " ".join(run(tags(LIGHT | {"question_id": "q_maneuver"}), status=2).split())
    assert "cannot have the id of a question ('q_maneuver')" in said


def test_an_id_that_by_could_not_reach_is_refused(run):
    assert "another use" in run(tags(LIGHT | {"question_id": "group"}), status=2)


def test_the_canary_and_a_column_mapping_take_them(place, server):
    place.furnish(clips=1, questions=1)
    Path("questions.csv").write_text("name,wording,pick\nfall,What falls?,rain|snow\n")
    Path("columns.toml").write_text('[columns]\nquestion = "name"\ntext = "wording"\nvalues = "pick"\n')
    place.run(tags(LIGHT), "--questions=questions.csv", "--columns=columns.toml", f"--base-url={server.url}")
    assert [(row["question"], row["asked_by"]) for row in place.rows()] == [
        ("fall", "engine"),
        ("light", "tag"),
    ]


async def test_the_library_keeps_them_apart(place, server):
    place.furnish(clips=1, questions=2)
    tags(LIGHT)
    experiment = Experiment.load(questions="questions.json", tags="tags.json", base_url=server.url)
    async with open_runner(experiment) as runner:
        result = await runner.analyze("clips/clip00.mp4")
    assert [(each.question, each.asked_by) for each in result.answers] == [("q0", "engine"), ("q1", "engine")]
    assert [(each.question, each.asked_by) for each in result.tags] == [("light", "tag")]
    assert result.tags[0].value in LIGHT["values"]


def test_the_samples_tags_go_with_their_gold(tmp_path):
    assert Experiment.load("probe12", model="any").tags.endswith("probe12-tags.json")
    for flag in ("clips", "questions", "engine"):
        assert Experiment.load("probe12", **{flag: tmp_path}).tags is None
