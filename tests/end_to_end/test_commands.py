"""``run`` as a user sees it, and the commands that prepare one."""

import csv
import io
import json
from pathlib import Path

import jsonschema
import msgspec
import pytest
from PIL import Image

from cliphive.runner import Experiment, read_run
from cliphive.runner.experiment import BUILTIN
from cliphive.runner.inputs import read_document
from cliphive.runner.inputs.engines import SAMPLE_RULEBOOK
from cliphive.runner.testing import ScriptedServer

from tests.support.clips import make_audio_only
from tests.support.engines import ForeignEngine, foreign_mapping, gold_reply, served
from tests.support.paths import ROOT

OWN = ("--clips", "clips", "--questions", "questions.json")


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


def test_right_answers_end_in_the_gold_chart_its_ratio_and_a_score(command):
    gold = json.loads((BUILTIN / "gold" / "s03.json").read_text())
    with ScriptedServer(reply=gold_reply("s03")) as server:
        outcome = command("run", "probe12", "--ids", "s03", "--base-url", server.url)
    assert outcome.status == 0
    ratio = f"{gold['fault_share']}:{100 - gold['fault_share']}"
    (row,) = (line.split() for line in outcome.out.splitlines() if line.startswith("s03 "))
    assert row[-3:] == ["confirmed", gold["gold_leaf"], ratio]
    assert "sample clips" in outcome.err
    for words in ("start-up", "our queue", "Cache hits", "Most worth changing", "100"):
        assert words in outcome.out
    assert "event=server_stopped" in next(Path("runs").glob("*/logs/runner.log")).read_text()
    assert "\x1b" not in outcome.out + outcome.err


def test_the_sample_run_gives_the_same_verdicts_through_three_engines(command, server):
    def verdicts(name, **settings):
        Path(f"{name}.json").write_bytes(msgspec.json.encode({"clips": str(BUILTIN / "clips"), **settings}))
        flags = ("--base-url", server.url, "--no-canary", "--video", "frames-2", "--out", name)
        assert command("run", f"{name}.json", *flags).status == 0
        ends = [clip.end.verdict for clip in read_run(Path(name)).clips.values()]
        return [(end.state, end.chart, end.ratio) for end in ends]

    def reply(request):  # each clip gets some sample's true answers, so that charts are reached
        return gold_reply(f"s{sum(map(ord, ''.join(request.media))) % 12 + 1:02}")(request)

    server.stop()
    with ScriptedServer(reply=reply) as server:
        embedded = verdicts("embedded")
        assert len(embedded) == 12
        assert len({chart for state, chart, _ in embedded if state == "confirmed"}) >= 4
        with served() as url:
            assert verdicts("served", engine=url) == embedded
        with ForeignEngine().serving() as url:
            assert verdicts("foreign", engine=url, engine_mapping=foreign_mapping()) == embedded


def test_without_out_the_same_command_resumes_and_a_changed_one_starts_afresh(command, server):
    flags = (*OWN, "--base-url", server.url, "--no-canary")
    assert command("run", *flags).status == 0
    asked = len(server.requests)
    again = command("run", *flags)
    assert (again.status, len(server.requests)) == (0, asked)
    assert "2 clips already finished" in again.err
    assert command("run", *flags, "--strategy", "direct").status == 0
    assert len(list(Path("runs").iterdir())) == 2


def test_status_and_exit_status_follow_an_unreadable_file_that_comes_and_goes(command, server):
    def try_it():
        status = command("run", *OWN, "--base-url", server.url, "--no-canary", "--out", "run").status
        return status, json.loads(command("status", "run", "--json").out)["state"]

    for _ in range(2):
        Path("clips/empty.mp4").touch()
        assert try_it() == (3, "incomplete")
        Path("clips/empty.mp4").unlink()
        assert try_it() == (0, "finished")


def test_a_folder_with_only_failures_takes_the_mended_setting(command):
    flags = (*OWN, "--no-canary", "--out", "run")
    with ScriptedServer(context=3000) as server:
        assert command("run", *flags, "--base-url", server.url, "--max-tokens", "2999").status == 3
        assert command("run", *flags, "--base-url", server.url, "--max-tokens", "99").status == 0
    assert "provider_fail" not in command("export", "run").out


def test_export_gives_the_same_rows_as_jsonl_and_csv(command, server):
    command("run", *OWN, "--base-url", server.url, "--no-canary", "--out", "run")
    rows = command("export", "run", "--format", "jsonl").rows
    assert [(row["clip"], row["question"], row["party"]) for row in rows] == [
        (clip, question, None) for clip in ("clip00", "clip01") for question in ("weather", "light")
    ]
    table = csv.DictReader(io.StringIO(command("export", "run", "--format", "csv").out))
    assert [(row["clip"], row["status"], row["value"] or None) for row in table] == [
        (row["clip"], row["status"], row["value"]) for row in rows
    ]


def test_answers_from_probabilities_take_one_token_and_give_a_curve(command, server):
    Path("gold.csv").write_text("clip,question,value\nclip00,light,day\nclip01,light,night\n")
    flags = (*OWN, "--base-url", server.url, "--decoding", "logprobs", "--gold", "gold.csv", "--out", "run")
    assert command("run", *flags).status == 0
    assert {
        request.body["max_tokens"] for request in server.requests if "day or night" in request.question
    } == {1}
    for clip in read_run("run").clips.values():
        assert [sum(answer.probabilities.values()) for answer in clip.answers] == pytest.approx(
            [1, 1], abs=0.01
        )
    assert json.loads(command("score", "run", "--json").out)["abstention"]


def test_a_run_that_is_all_wrong_is_not_blamed_on_spelling(command):
    Path("gold.csv").write_text("clip,question,value\nclip00,light,day\nclip00,weather,rain\n")

    def reply(request):
        return {"status": "observed", "value": "night" if "night" in request.question else "snow"}

    with ScriptedServer(reply=reply) as server:
        command("run", *OWN, "--base-url", server.url, "--strategy", "direct", "--out", "run")
    Path("rows.jsonl").write_text(command("export", "run").out)
    for source in ("run", "rows.jsonl"):
        items = json.loads(command("score", source, "--gold", "gold.csv", "--json").out)["items"]
        assert (items["correct"], items["total"]) == (0, 2)
    Path("other.csv").write_text("clip,question,value\nclip00,light,night\nclip00,weather,snow\n")
    assert "Spell them alike" in command("score", "other.csv", "--gold", "gold.csv").err


def test_burn_in_changes_the_frames_that_are_sent(command, server):
    for name, flags in {"plain": (), "marked": ("--burn-in",)}.items():
        assert (
            command("run", *OWN, "--base-url", server.url, "--no-canary", "--out", name, *flags).status == 0
        )
    plain, marked = ({path.name for path in Path(name, "media").iterdir()} for name in ("plain", "marked"))
    assert len(plain) == len(marked) == 16
    assert not plain & marked


def test_stage0_from_sends_no_scene_call(command, server):
    flags = (*OWN, "--base-url", server.url)
    assert command("run", *flags, "--stage0-only", "--out", "scenes").status == 0
    server.requests.clear()
    assert command("run", *flags, "--stage0-from", "scenes", "--out", "run").status == 0
    schemas = [
        request.body["response_format"]["json_schema"]["name"]
        for request in server.requests
        if request.schema
    ]
    assert set(schemas) == {"predicate", "probe"}
    tables = [
        {id: clip.scene.table for id, clip in read_run(Path(run)).clips.items()} for run in ("scenes", "run")
    ]
    assert tables[0] == tables[1]


def test_an_edited_copy_of_a_prompt_file_is_a_new_condition(command, server):
    original = ROOT / "actors/method/templates/en/g3.j2"
    Path("mine.j2").write_text(original.read_text())
    flags = (*OWN, "--base-url", server.url, "--no-canary", "--prompts", "mine.j2", "--out", "run")
    assert command("run", *flags).status == 0
    assert "_mine_" in read_run(Path("run")).manifest.condition_id
    Path("mine.j2").write_text(original.read_text().replace("the", "THE"))
    refusal = command("run", *flags)
    assert refusal.status == 2
    assert "prompts was mine@" in refusal.err
    assert command("run", *flags[:-1], "other").status == 0
    assert "THE" in server.requests[-1].text


def test_the_address_and_key_come_from_a_dotenv_file_below_flags(command):
    with ScriptedServer(api_key="sesame-123") as named, ScriptedServer() as flagged:
        Path(".env").write_text(
            f'\ufeffexport OPENAI_BASE_URL={named.url}\r\nOPENAI_API_KEY="sesame-123"\r\n'
        )
        assert command("run", *OWN, "--out", "a", "--model", "scripted").status == 0
        asked = len(named.requests)
        assert command("run", *OWN, "--out", "b", "--base-url", flagged.url).status == 0
    assert len(named.requests) == asked > 0
    assert "sesame" not in str([request.headers for request in flagged.requests])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("run",), "--clips"),
        (("run", "clips"), "--clips clips"),
        (("run", "--clips", "nowhere"), "nowhere"),
        (("run", *OWN, "--stal", "3"), "--stall"),
        (("run", *OWN, "--video", "frames"), "frames-"),
        (("run", *OWN, "--host", "vllm"), "--model"),
        (("run", *OWN, "--out", "questions.json"), "is a file"),
        (("run", *OWN, "--detach"), "--host slurm"),
        (("export", "clips"), "not a run folder"),
        (("status", "clips"), "not a run folder"),
        (("rnu",), "run"),
    ],
)
def test_bad_input_is_refused_in_words(command, arguments, words):
    outcome = command(*arguments)
    assert outcome.status == 2
    assert words in outcome.err
    assert "Traceback" not in outcome.err
    assert not list(Path().rglob("manifest.json"))


def test_version_and_help(command):
    assert command("--version").out.startswith("cliphive 0.")
    flags = command("run", "--help").out
    assert all(flag in flags for flag in ("--serve-cmd", "--no-canary", "--spend-cap", "--strategy"))
    assert "*lane*" in flags  # a default that is copied from the help must work


def test_init_writes_an_experiment_that_runs_and_never_overwrites(command, server):
    assert command("init").status == 0
    experiment = Experiment.load("probe12")
    assert experiment.clips == str(Path("clips").absolute())
    assert experiment.gates == Experiment.load(BUILTIN / "probe12.toml").gates
    assert "clip01" in Path("experiments/probe12-stage0-gold.csv").read_text()
    assert command("run", "probe12", "--base-url", server.url).status == 0
    assert command("init").status == 2


def test_doctor_names_each_fault_and_calls_no_model(command, server):
    assert command("doctor", *OWN, "--base-url", server.url).status == 0
    make_audio_only(Path("clips/sound.mp4"))
    Path("gold.csv").write_text("clip,question,value\nclip00,weather,hail\n")
    outcome = command("doctor", *OWN, "--base-url", server.url, "--model", "other", "--gold", "gold.csv")
    failed = [line for line in outcome.out.splitlines() if line.split()[0] == "failed"]
    assert outcome.status == 2
    assert [any(words in line for line in failed) for words in ("sound.mp4", "hail", "other")] == [True] * 3
    assert server.requests == []
    assert not Path("runs").exists()


def test_doctor_names_the_field_that_a_mapping_gets_wrong(command):
    with ForeignEngine().serving() as url:
        outcome = command("doctor", "--clips", "clips", "--engine", url)
    assert outcome.status == 2
    assert "engine_mapping" in outcome.out


@pytest.mark.parametrize("question", [None, "light"])
def test_prompt_prints_the_body_that_a_run_sends(command, question):
    with ScriptedServer() as server:
        flags = (*OWN, "--base-url", server.url, "--out", "run")
        command("run", *flags, "--no-canary")
        outcome = command(
            "prompt", *flags, "--clip", "clip01", "--json", *(("--question", question) * bool(question))
        )
    assert json.loads(outcome.out) in [request.body for request in server.requests]
    with Image.open("clip01-frames.jpg") as sheet:
        assert sheet.width > 160


@pytest.mark.parametrize(("name", "flags"), [("clip00-frames.jpg", ()), ("mine.png", ("--sheet=mine.png",))])
def test_prompt_replaces_its_own_sheet_and_no_other_file(command, name, flags):
    sheet = Path(name)
    Image.new("RGB", (8, 8)).save(sheet)
    for mine in (sheet.read_bytes(), b"my notes"):
        sheet.write_bytes(mine)
        outcome = command("prompt", *OWN, *flags)
        assert (outcome.status, sheet.read_bytes()) == (2, mine)
        assert name in outcome.err
    sheet.unlink()
    assert command("prompt", *OWN, *flags, "--video=frames-1").status == 0
    first = sheet.read_bytes()
    assert command("prompt", *OWN, *flags).status == 0
    assert sheet.read_bytes() != first


def test_the_published_schemas_accept_real_files(command, server):
    command("run", "probe12", "--ids", "s01", "--base-url", server.url, "--out", "run")
    (records,) = Path("run/records").iterdir()
    documents = {
        "experiment": [read_document(BUILTIN / "probe12.toml")],
        "rulebook": [read_document(SAMPLE_RULEBOOK)],
        "manifest": [read_document(Path("run/manifest.json"))],
        "record": [json.loads(line) for line in records.read_text().splitlines()],
    }
    for kind, instances in documents.items():
        validator = jsonschema.Draft202012Validator(json.loads(command("schema", kind).out))
        for instance in instances:
            validator.validate(instance)
        assert not validator.is_valid({"n": "many"})


def test_a_plain_run_loads_no_library_that_it_has_no_use_for(place):
    place.furnish(clips=1, questions=1)
    with ScriptedServer() as server:
        run = place.start("--base-url", server.url, "--no-canary", after="export PYTHONPROFILEIMPORTTIME=1")
        imported = {line.rpartition("|")[2].strip() for line in run.finish(0).splitlines()}
    assert "av" in imported
    assert not imported & {"numpy", "httpx", "cliphive.actors.method.shortlist"}
