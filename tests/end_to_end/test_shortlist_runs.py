"""``--rotate`` and ``--shortlist`` in whole runs. A shortlist changes nothing else, and may come later."""

import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import anyio
import pytest

from cliphive.contracts.errors import EngineError
from cliphive.contracts.records import CallRecord
from cliphive.runner import Experiment, open_runner
from cliphive.runner.folder.read import all_records, read_manifest, read_run
from cliphive.runner.inputs.calibration import AXES
from cliphive.runner.inputs.engines import load_engine
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.serve.hosts.local import LocalHost
from cliphive.serve.hosts.process import PORT, ProcessHost
from cliphive.serve.model import open_model

from tests.support.clips import make_clips
from tests.support.model import described, serving
from tests.support.paths import TESTS
from tests.support.shortlists import BRAKED, RULEBOOK, sees
from tests.support.waiting import wait_for

BOOT = 900


def keys(run="run"):
    return Counter((each.clip, each.key) for each in all_records(Path(run)) if isinstance(each, CallRecord))


def ends(run="run"):
    return {clip.id: (clip.answers, clip.end.verdict) for clip in read_run(run).clips.values()}


def shortlists(run="run"):
    return [clip.shortlist for clip in read_run(run).clips.values()]


def calibration(of="run", **fields):
    condition = read_manifest(Path(of)).condition
    axes = {axis: condition[axis] for axis in AXES if axis in condition}
    Path("cal.json").write_text(json.dumps({"condition": axes, "source": "probabilities"} | fields))
    return "--calibration=cal.json"


@pytest.fixture
def server():
    with ScriptedServer(probabilities=sees) as server:
        yield server


@pytest.fixture
def run(place, server):
    make_clips(place.folder / "clips", 2, seconds=1.0)
    Path("rules.toml").write_text(RULEBOOK)
    place.inputs = [
        *("--clips=clips", "--engine=rules.toml", "--out=run", "--decoding=logprobs", "--ask-ahead=0"),
        *(f"--base-url={server.url}", "--no-canary"),
    ]
    return place.run


@pytest.mark.parametrize("kind", ["plain", "vllm"])
def test_a_liking_for_the_letter_a_misleads_a_plain_run_and_not_one_that_rotates(place, kind):
    def likes_a(request):
        options = re.findall(r"^([A-Z])\. (rain|snow)", request.question, re.MULTILINE)
        return {letter: 0.3 * (code == "snow") + 0.7 * (letter == "A") for letter, code in options}

    place.furnish(clips=1, questions=2)
    with ScriptedServer(probabilities=likes_a, kind=kind) as server:
        place.inputs += [f"--base-url={server.url}", "--no-canary"]
        place.run("--decoding=logprobs")
        assert "rotate was False and is now True" in " ".join(place.run("--rotate", status=2).split())
        place.run("--rotate", "--out=rotated", "--reuse=run")
        place.run("--decoding=logprobs", "--out=rotated", status=2)
        assert sum("What falls" in request.question for request in server.requests) == 4
    assert set(place.observed().values()) == {"rain"}
    assert set(place.observed("rotated").values()) == {"snow"}
    assert "rotate" not in read_manifest(Path("run")).condition
    assert "_logprobs_rotate_" in read_manifest(Path("rotated")).condition_id


@pytest.mark.parametrize(
    "flags",
    [
        ["--rotate", "--history=A2"],
        ["--strategy=chunked"],
        ["--strategy=own.py:own"],
        ["--windows=auto", "--shards=2"],
    ],
)
def test_it_overrules_a_doubtful_answer_and_changes_nothing_else(run, place, flags):
    Path("own.py").write_text("async def own(clip):\n    await clip.interview(ask=clip.ask)\n")
    run(*flags, "--out=plain")
    said = run(*flags, "--shortlist")
    assert ends() == ends("plain") and keys("plain") < keys()
    assert read_manifest(Path("run")).condition_id == read_manifest(Path("plain")).condition_id
    for clip in read_run("run").clips.values():
        leader = clip.shortlist.charts[0]
        assert (clip.end.verdict.state, leader.chart, leader.ratio) == ("none", "chart-1", (50, 50))
        assert [(each.question, each.answered, each.value) for each in leader.overrules] == [
            ("place", "beside", "behind")
        ]
        assert {(each.question, each.asked_by) for each in clip.further} == {
            ("braked", "shortlist"),
            ("signal", "shortlist"),
        }
        shown = {(call.media, call.sent[-1].parts[:-1]) for call in clip.calls.values() if call.item}
        assert len(shown) == 1 + ("--windows=auto" in flags)  # the signal has a window of its own
        assert "chart-" not in str([call.sent for call in clip.calls.values()])
    assert re.search(r"not verdicts\.\n.*\nclip00 +\d+% chart-1 50:50", said)
    assert "Ranked from the model's token probabilities, not calibrated." in said


@pytest.mark.parametrize(
    ("flags", "source"), [(["--n=3"], "votes"), ([], "answers")], ids=["votes", "answers"]
)
def test_it_says_where_its_probabilities_come_from(run, flags, source):
    run("--decoding=schema", "--shortlist", *flags)
    for clip in read_run("run").clips.values():
        assert clip.shortlist.source == source
        assert {len(answer.votes) for answer in clip.fullest.values()} == {3 if flags else 1}
        assert {len(answer.votes) for answer in clip.answers} == {2 if flags else 1}


def test_the_search_gives_the_same_lists_offline_as_it_gave_live(run, place):
    def wavers(request):
        if values := request.schema and request.schema["properties"].get("value"):
            return {"status": "observed", "value": values["enum"][request.seed == 2]}
        return None

    with ScriptedServer(reply=wavers) as server:
        run("--decoding=schema", "--n=3", "--shortlist", f"--base-url={server.url}")
    rows, _ = place.cliphive("export", "run", "--table=verdicts", "--format=jsonl", "--engine=rules.toml")
    offline = [[each["probability"] for each in json.loads(row)["shortlist"]] for row in rows.splitlines()]
    assert offline == [[each.probability for each in found.charts] for found in shortlists()] != [[], []]


def test_a_finished_run_gains_one_for_the_price_of_what_is_new(run, place, server):
    def bought(*flags):
        before = len(server.requests)
        run(*flags)
        return sum("Question:" in request.question for request in server.requests[before:])

    assert (bought(), shortlists()) == (2, [None, None])
    before = ends()
    assert bought("--shortlist", "--ask-ahead=4") == 4
    plain = shortlists()
    assert all(plain) and bought("--shortlist") == 0

    assert bought(calibration(sharpness=0.3), "--shards=2") == 0
    assert all(each.calibrated for each in shortlists())
    assert shortlists()[0].charts[0].probability < plain[0].charts[0].probability
    assert (bought("--shortlist"), shortlists()) == (0, plain)

    Path("tags.json").write_text(
        '{"questions": [{"question_id": "t", "text": "Day?", "values": ["y", "n"]}]}'
    )
    assert (bought("--tags=tags.json"), shortlists(), ends()) == (2, plain, before)
    assert place.status()["state"] == "finished"


def test_a_released_run_gains_one(place):
    shutil.copytree(TESTS / "data" / "released-v1", place.folder, dirs_exist_ok=True)
    before = ends("finished")
    with ScriptedServer() as server:
        place.inputs = ["finished.toml", f"--base-url={server.url}", "--out=finished", "--no-canary"]
        place.run("--shortlist")
    assert ends("finished") == before and all(shortlists("finished"))
    assert set(keys("finished").values()) == {1}


@pytest.mark.parametrize("finished_before", [False, True])
def test_a_failed_call_leaves_its_clip_unfinished_and_its_verdict_standing(run, place, finished_before):
    run("--out=plain")
    if finished_before:
        run()
    with ScriptedServer(probabilities=sees, faults=[Fault(containing=BRAKED, status=400)]) as broken:
        run("--shortlist", f"--base-url={broken.url}", status=3)
    status = place.status()
    assert status["state"] == "incomplete" and all("400" in why for why in status["unfinished"].values())
    assert (ends(), shortlists()) == (ends("plain"), [None, None])

    shutil.copytree("run", "without")
    run("--out=without")
    assert not read_run("without").unfinished
    run("--shortlist")
    assert all(shortlists()) and set(keys().values()) == {1}
    assert all(each.is_final for clip in read_run("run").clips.values() for each in clip.further)


@pytest.mark.parametrize(
    ("flag", "axis"),
    [
        ("--model=other", "model"),
        ("--prompts=g1", "prompts"),
        ("--history=A1", "history"),
        ("--engine=sample", "ledger"),
    ],
)
def test_a_calibration_for_something_else_is_refused_before_a_server_starts(run, place, flag, axis):
    run()
    place.inputs = [each for each in place.inputs if "--base-url" not in each] + ["--model=scripted"]
    said = run(calibration(), flag, "--out=other", "--serve-cmd=touch started {port}", status=2)
    assert f"{axis} was" in " ".join(said.split())
    assert not Path("started").exists() and not Path("other").exists()


def test_a_calibration_is_refused_once_a_server_names_another_model(run):
    run()
    with ScriptedServer(model="other") as server:
        said = run(calibration(), "--out=other", f"--base-url={server.url}", status=2)
        assert not any("Question:" in request.question for request in server.requests)
    assert "model was 'scripted' and is 'other'" in " ".join(said.split())


def test_it_is_refused_with_no_engine(place):
    place.furnish(clips=1, questions=1)
    said = place.run("--shortlist", "--serve-cmd=touch started {port}", status=2)
    assert "--shortlist ranks an engine's charts" in " ".join(said.split())


def test_a_run_without_one_does_not_load_the_search(run, place):
    command = [sys.executable, "-X", "importtime", "-m", "cliphive.runner", *place.command()]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "actors.method.interview" in imports and "actors.method.shortlist" not in imports


@pytest.mark.parametrize("trouble", [None, "error", "deadline"])
async def test_the_library_gives_it_and_no_trouble_in_the_search_costs_the_verdict(run, server, trouble):
    rulebook = load_engine(Path("rules.toml"))

    class Engine:
        ledger = rulebook.ledger

        async def evaluate(self, answers):
            if trouble and answers and answers[0].value != "beside":
                if trouble == "error":
                    raise EngineError("It is down.")
                await anyio.sleep_forever()
            return await rulebook.evaluate(answers)

    deadline = 2 if trouble == "deadline" else None
    experiment = Experiment.load(base_url=server.url, rotate=True, shortlist=True, clip_deadline=deadline)
    async with open_runner(experiment, engine=Engine()) as runner:
        result = await runner.analyze("clips/clip00.mp4")
    assert (result.verdict.state, [each.question for each in result.answers]) == ("none", ["place"])
    if trouble:
        assert (result.outcome, result.lacks_shortlist, result.shortlist) == ("failed", True, None)
    else:
        assert result.shortlist.charts[0].chart == "chart-1"
        asked = [request.question for request in server.requests]
        assert len(asked) == len(set(asked))


async def test_a_run_that_is_stopped_in_the_search_keeps_the_verdict(run, server):
    rulebook = load_engine(Path("rules.toml"))

    class Engine:
        ledger = rulebook.ledger

        async def evaluate(self, answers):
            if answers and answers[0].value != "beside":
                scope.cancel()
                await anyio.sleep_forever()
            return await rulebook.evaluate(answers)

    experiment = Experiment.load(base_url=server.url, rotate=True, shortlist=True, out="stopped")
    with anyio.CancelScope() as scope:
        async with open_runner(experiment, engine=Engine()) as runner:
            await runner.analyze("clips/clip00.mp4")
    (clip,) = read_run("stopped").clips.values()
    assert (clip.finished, clip.answered, clip.end.verdict.state) == (False, True, "none")


def check_a_shortlist(place, *flags):
    """A ``--rotate`` run, then a shortlist on its replies that is killed in its search and resumed."""
    make_clips(place.folder / "clips", 1, seconds=1.0)
    Path("rules.toml").write_text(RULEBOOK)
    place.inputs = ["--clips=clips", "--engine=rules.toml", "--strategy=direct", "--video=frames-1", *flags]
    # Models this small may put little on the letters, and --ask-ahead would leave the search nothing to buy.
    place.inputs += ["--rotate", "--min-mass=0", "--ask-ahead=0", "--no-canary"]
    place.start("--out=rotated").finish(0, BOOT)
    listing = "--out=run", "--shortlist", "--reuse=rotated"
    first = place.start(*listing)
    wait_for(lambda: first.poll() or any(not call.reused_from for call in place.records(CallRecord)), BOOT)
    first.terminate()
    assert first.wait(BOOT) in (0, 143)
    place.start(*listing).finish(0, BOOT)

    (clip,) = read_run("run").clips.values()
    assert ends() == ends("rotated") and set(keys().values()) == {1}
    assert {key for key, call in clip.calls.items() if call.reused_from} == {
        key for _, key in keys("rotated")
    }
    assert clip.further and clip.shortlist.source == "probabilities"
    assert sum(each.probability for each in clip.shortlist.charts) == pytest.approx(1)
    return clip


async def check_on(host, place, monkeypatch, *flags):
    """All three commands attach to one server, since a boot costs more than they do."""
    async with serving(host) as endpoint, open_model(endpoint) as model:
        await described(model)
        monkeypatch.setenv("VLM_PROVIDER_API_KEY", endpoint.api_key)
        flags = f"--base-url={endpoint.base_url}", *flags
        return await anyio.to_thread.run_sync(check_a_shortlist, place, *flags)


@pytest.mark.llama
@pytest.mark.timeout(3 * BOOT)
async def test_on_llama_server(place, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")  # other tests may be using the cores
    host = LocalHost(None, log=place.folder / "log", report=lambda *_: None, boot_timeout=None, clients=2)
    clip = await check_on(host, place, monkeypatch)
    usages = [call.usage for call in clip.calls.values() if not call.reused_from]
    assert sum(usage.cached_tokens < 64 for usage in usages) <= 2  # the frame is computed once a command


@pytest.mark.vllm
@pytest.mark.timeout(3 * BOOT)
async def test_on_vllm(place, monkeypatch):
    launcher = [sys.executable, str(TESTS.parent / "tools" / "vllm_cpu.py"), "serve", "--port", PORT]
    host = ProcessHost(launcher, log=place.folder / "log", boot_timeout=BOOT)
    profile = f"--profile={TESTS / 'profiles' / 'tiny-qwen3vl.toml'}"
    clip = await check_on(host, place, monkeypatch, profile, "--concurrency=2")
    # Random weights put no letter among the likeliest 20 tokens, so these can only be the exact ones.
    for call in clip.calls.values():
        assert {"A", " A", "B", " B"} <= dict(call.reply.logprobs).keys()
