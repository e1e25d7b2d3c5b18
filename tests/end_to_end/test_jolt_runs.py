"""Runs that use the camera's jolt, and what the embedded default is asked."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cliphive.contracts.media import Jolt
from cliphive.runner import Experiment
from cliphive.runner.folder.read import read_run
from cliphive.runner.prepare import make_plan, open_inputs
from cliphive.runner.testing import ScriptedServer
from cliphive.serve import video
from cliphive.serve.hosts.local import DEFAULT_MODEL

from tests.support.clips import make_clip, shaken
from tests.support.method import CLIP, ledger_of, plan_for, preview, question
from tests.support.paths import TESTS

OLD_DEFAULT = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


@pytest.fixture
def run(place):
    """Clip ``hit`` is jolted at 3 s, and ``quiet`` never."""
    make_clip("clips/hit.mp4", 5, paint=shaken(3))
    make_clip("clips/quiet.mp4", 5, paint=shaken(9))
    asked = {"question_id": "lane", "text": "What falls?", "values": ["rain", "snow"]}
    Path("questions.json").write_text(json.dumps({"questions": [asked]}))
    place.inputs = ["--clips=clips", "--questions=questions.json", "--strategy=direct", "--out=run"]
    with ScriptedServer() as server:
        yield lambda *flags, **how: " ".join(place.run("--base-url", server.url, *flags, **how).split())


def shown(clip, folder="run"):
    stored = read_run(folder).clips[clip]
    (key,) = {call.media for call in stored.calls.values() if call.item}
    return stored.media[key].times


def test_one_frame_before_the_jolt_is_shown_recorded_and_told(run):
    said = run("--video=before-jolt")
    hit, quiet = (clip.jolt for clip in read_run("run").clips.values())
    assert (hit.time, hit.weak, quiet.weak) == (pytest.approx(3.05, abs=0.06), False, True)
    assert shown("hit") == (pytest.approx(hit.time - 0.4),)
    assert "The model saw only the frame 0.4 s before the camera's jolt. The jolt is weak in quiet," in said
    assert "in between" not in said


def test_the_preview_shows_that_frame(run, place):
    out, _ = place.cliphive("prompt", *place.inputs[:3], "--clip=hit", "--video=before-jolt")
    run("--video=before-jolt")
    assert f"[{shown('hit')[0]:.2f} s]" in out


@pytest.mark.parametrize("strategy", ["direct", "staged"])
def test_windows_centre_on_a_strong_jolt_and_a_weak_one_shows_the_whole_clip(run, strategy):
    run(f"--strategy={strategy}", "--windows=auto", "--contact=jolt")
    assert (shown("hit")[0], shown("hit")[-1]) == pytest.approx((1.15, 3.35), abs=0.15)
    assert (shown("quiet")[0], shown("quiet")[-1]) == pytest.approx((0.3, 4.6))


@pytest.mark.parametrize("flags", [(), ("--out=second", "--reuse=run")])
def test_a_recorded_jolt_stands_though_this_machine_finds_another(run, monkeypatch, flags):
    run("--video=before-jolt", "--ids=hit", verb="canary")
    first = read_run("run").clips["hit"]
    monkeypatch.setattr(video, "find_jolt", lambda *_: Jolt(time=1, strength=9, weak=False), raising=False)
    run("--video=before-jolt", "--ids=hit", *flags)
    again = read_run("second" if flags else "run").clips["hit"]
    assert again.finished
    assert (again.jolt, again.calls.keys()) == (first.jolt, first.calls.keys())


def test_with_no_windows_the_jolt_is_only_recorded(run):
    run("--out=plain")
    run("--contact=jolt")
    plain, with_jolt = read_run("plain"), read_run("run")
    assert plain.manifest.condition_id == with_jolt.manifest.condition_id
    assert plain.clips["hit"].calls.keys() == with_jolt.clips["hit"].calls.keys()
    assert (plain.clips["hit"].jolt, with_jolt.clips["hit"].jolt.weak) == (None, False)


def test_windows_from_before_the_setting_are_not_mixed_with_the_jolts(run):
    run("--strategy=staged", "--windows=auto", "--ids=hit")
    manifest = json.loads(Path("run/manifest.json").read_bytes())
    del manifest["condition"]["contact"], manifest["experiment"]["contact"]
    Path("run/manifest.json").write_text(json.dumps(manifest))
    said = run("--strategy=staged", "--windows=auto", "--contact=jolt", status=2)
    assert "contact was model and is now jolt" in said


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        (["--windows=auto"], "add --contact jolt"),
        (["--video=before-jolt", "--strategy=chunked"], "shows one frame"),
        (["--video=before-jolt", "--windows=auto", "--contact=jolt"], "shows one frame"),
    ],
)
def test_what_cannot_work_is_refused(run, flags, fix):
    assert fix in run(*flags, status=2)


def test_a_run_that_uses_no_jolt_does_not_load_it():
    code = "import sys, cliphive.runner.opening, cliphive.runner.cli.preview; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "cliphive.actors.calls" in loaded
    assert "jolt" not in loaded


async def planned(clips=("s01",), **flags):
    async with open_inputs(Experiment.load("probe12", **flags), clips) as inputs:
        plan = make_plan(inputs)
    return " ".join(
        map(str, (plan.strategy.name, plan.profile.video, plan.profile.decoding, plan.order_check))
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, "direct before-jolt logprobs 1.0"),
        ({"host": "local", "ids": "s01"}, "direct before-jolt logprobs 1.0"),
        ({"video": "frames-2", "order_check": 0, "decoding": "free"}, "direct frames-2 free 0.0"),
        ({"n": 3}, "direct before-jolt schema 1.0"),
        ({"strategy": "staged"}, "staged frames-4 logprobs 1.0"),
        ({"strategy": "direct"}, "direct frames-4 logprobs 1.0"),
        ({"stage0_only": True, "monitor_rate": 1}, "staged frames-4 schema 1.0"),
        ({"windows": "auto"}, "staged frames-4 logprobs 1.0"),
        ({"model": OLD_DEFAULT}, "staged frames-4 schema 0.0"),
        ({"model": "org/eye-GGUF"}, "staged frames-8 schema 0.0"),
        ({"base_url": "http://127.0.0.1:9/v1"}, "staged frames-8 schema 0.0"),
        ({"serve_cmd": "serve --port {port}"}, "staged frames-8 schema 0.0"),
        ({"host": "vllm", "model": "Qwen/Qwen3-VL-8B-Instruct"}, "staged full schema 0.0"),
    ],
)
async def test_only_the_embedded_default_takes_a_quick_look_and_flags_stand(flags, expected):
    assert await planned(**flags) == expected


async def test_a_users_own_clips_get_no_quick_look_in_a_batch_or_a_service():
    assert await planned(clips=()) == "staged frames-4 logprobs 1.0"
    assert not Experiment.load("probe12", clips=".").quick_look


def test_the_embedded_default_is_asked_by_label_with_no_system_text():
    ledger = ledger_of(question("q1", "rain", "snow", text="What falls?"))
    request, _ = preview(
        plan_for(ledger, prompts="tiny", decoding="logprobs"), CLIP, ledger.questions[0].items[0]
    )
    assert (request.system, request.context) == ("", "")
    assert request.text == "Question: What falls?\nChoices:\nA. rain\nB. snow\nAnswer with the letter."


def test_an_unfinished_run_of_the_old_default_opens_and_is_not_mixed_with_the_new(place):
    shutil.copytree(TESTS / "data" / "released-v1", ".", dirs_exist_ok=True)
    path = Path("unfinished/manifest.json")
    path.write_text(path.read_text().replace('"scripted"', f'"{OLD_DEFAULT}"'))
    rows = place.rows("unfinished")
    place.inputs = ["unfinished.toml", "--host=local", "--out=unfinished"]
    said = " ".join(place.run(f"--model={DEFAULT_MODEL}", status=2).split())
    assert f"model was {OLD_DEFAULT} and is now {DEFAULT_MODEL}" in said
    assert rows and place.rows("unfinished") == rows
