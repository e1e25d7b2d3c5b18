"""One clip, one dependency or the machine goes wrong: the right thing is named, and the rest goes on."""

import shutil
import signal
import time

import anyio
import pytest

from cliphive.contracts.records import CallRecord, FailureRecord, MediaRecord
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.serve.engine.transport import Transport, _Transient
from cliphive.serve.model import delivery

from tests.support.clips import make_clips
from tests.support.engines import served

ASKED = "What falls"
CRASH = "import os\ndef reply(request):\n    if len(request.media) == 3:\n        os._exit(1)\n"


def poisoned(place):
    """Six clips, and a server that the one with three frames crashes. It is the second."""
    place.furnish(clips=6, questions=2)
    (longer,) = make_clips(place.folder / "longer", 1, seconds=1.5)
    longer.replace(place.folder / "clips" / "clip01.mp4")
    (place.folder / "crash.py").write_text(CRASH)
    return place.serve_cmd(reply="crash:reply", delay=0.1), "--video=frames-2fps"


@pytest.mark.parametrize("flags", [["--no-canary"], [], ["--no-canary", "--shards=2"]], ids=str)
def test_a_clip_that_crashes_the_server_is_set_aside_by_name(place, flags):
    output = place.run(*poisoned(place), *flags, status=3)
    assert "clip01 set aside: The server was lost twice" in " ".join(output.split())
    assert list(place.status()["unfinished"]) == ["clip01"]
    with ScriptedServer() as server:
        place.run("--base-url", server.url, "--video=frames-2fps", "--no-canary")
    assert sum(ASKED in request.question for request in server.requests) == 2


def test_clips_that_crash_the_server_in_the_canary_are_set_aside_there(place):
    server, video = poisoned(place)
    shutil.copy(place.folder / "clips" / "clip01.mp4", place.folder / "clips" / "clip04.mp4")
    place.run(server, video, "--restarts=2", status=3)
    assert list(place.status()["unfinished"]) == ["clip01", "clip04"]
    assert place.status()["failures"]["server: restart"] == 4


def test_clips_that_always_fail_do_not_keep_the_others_from_their_turn(place):
    place.furnish(clips=6, questions=1, strategy="mine.py:mine")
    (place.folder / "e.toml").write_text("queue = 1")
    (place.folder / "mine.py").write_text(
        "import anyio\nfrom cliphive.contracts.errors import EngineError\n"
        "async def mine(clip):\n"
        "    if clip.id < 'clip04':\n"
        "        await anyio.sleep(1)\n"
        "        raise EngineError('No answer.', retryable=True)\n"
        "    await clip.interview()\n"
    )
    with ScriptedServer() as server:
        flags = "e.toml", "--base-url", server.url, "--no-canary", "--stall=1"
        assert "Every clip has failed" in place.run(*flags, status=3)
        assert len(place.observed()) == 0
        place.run(*flags, status=3)
    assert len(place.observed()) == 2


def test_with_no_restarts_each_resume_gets_further_past_such_a_clip(place):
    flags = *poisoned(place), "--no-canary", "--restarts=0", "--concurrency=4"
    for _ in range(4):
        output = " ".join(place.run(*flags, status=3).split())
        assert "clip01" in output.partition("It was working on")[2].partition("which a resume")[0]
        if list(place.status()["unfinished"]) == ["clip01"]:
            return
    raise AssertionError(place.status())


def test_a_server_that_fails_every_call_is_given_up_once(place):
    place.furnish(clips=30, questions=1)
    with ScriptedServer(faults=[Fault(containing=ASKED, status=500, retry_after=0.1)]) as server:
        (place.folder / "e.toml").write_text("queue = 2")
        output = place.run("e.toml", "--base-url", server.url, "--no-canary", "--stall=3", status=3)
    assert "Every clip has failed for 3 s" in output
    assert 3 <= len({failure.clip for failure in place.records(FailureRecord)}) < 15


def test_an_engine_that_goes_away_is_given_up_once(place, monkeypatch):
    place.furnish(clips=40)
    place.inputs = ["e.toml", "--clips=clips", "--out=run", "--no-canary", "--stall=2"]
    attempt, tries = Transport._attempt, []

    async def once_up(transport, route, body):
        if not any(request.media for request in server.requests[1:]):
            return await attempt(transport, route, body)
        tries.append(route)
        await anyio.sleep(0.3)
        raise _Transient("The engine did not answer")

    monkeypatch.setattr(Transport, "_attempt", once_up)
    with served() as url, ScriptedServer() as server:
        mapping = "[engine_mapping]\nattempts = 2\nconcurrency = 2"
        (place.folder / "e.toml").write_text(f'engine = "{url}"\n{mapping}')
        assert "Every clip has failed" in place.run("--base-url", server.url, status=3)
    assert 6 <= len(tries) < 40


@pytest.mark.parametrize("flags", [[], ["--shards=2"]], ids=str)
def test_a_deleted_run_folder_stops_the_buying(place, flags):
    place.furnish(clips=2, questions=30)
    with ScriptedServer(delay=0.2) as server:
        run = place.start("--base-url", server.url, "--no-canary", "--concurrency=2", *flags)
        run.until(
            lambda: len({call.clip for call in place.records(CallRecord)}) == 2 or len(server.requests) > 6
        )
        place.out.rename(place.folder / "bin")
        sent = len(server.requests)
        shutil.rmtree(place.folder / "bin", ignore_errors=True)
        assert "deleted, moved or replaced" in run.finish(3)
    assert len(server.requests) - sent <= 10
    assert not place.out.exists()


def test_a_run_folder_deleted_while_the_server_boots_ends_that_server(place):
    place.furnish(clips=1)
    run = place.start("--serve-cmd=touch booting; sleep 150 # {port}")
    run.until((place.folder / "booting").exists)
    shutil.rmtree(place.out)
    assert "deleted, moved or replaced" in run.finish(3)


def test_a_file_too_large_to_send_is_named_before_any_server_starts(place, monkeypatch):
    place.furnish(clips=1)
    monkeypatch.setattr(delivery, "_LARGEST_INLINE", 100)
    flags = "--video=full", "--send-file", "--serve-cmd=touch booted # {port}"
    for verb in ("doctor", "run"):
        assert "too large to send" in " ".join(place.run(*flags, verb=verb, status=2).split())
    assert not (place.folder / "booted").exists()


def test_the_embedded_model_is_refused_a_file_before_it_is_downloaded(place):
    place.furnish(clips=1)
    assert "takes no video files" in place.run("--video=full", "--send-file", status=2)


@pytest.mark.parametrize("canary", [["--no-canary"], []], ids=str)
def test_a_scene_call_that_was_refused_once_is_named_and_no_answer_is_bought_again(place, canary):
    place.furnish(clips=1, strategy="staged")
    faults = [Fault(containing="entities", times=1, status=400)]
    faults += [Fault(containing="part 2", times=1, status=400)] if canary else []
    with ScriptedServer(faults=faults) as server:
        output = place.run("--base-url", server.url, *canary, status=3 if canary else 0)
        output += place.run("--base-url", server.url, *canary)
    assert "clip00 finished with no scene table, as its call was refused" in " ".join(output.split())
    assert [call.purpose for call in place.records(CallRecord)] == ["predicate"] * 3


def test_a_scene_call_on_which_no_answer_rests_is_asked_again(place):
    place.furnish(clips=1, strategy="staged")
    with ScriptedServer(faults=[Fault(after=2, status=400)]) as server:
        place.run("--base-url", server.url, "--no-canary", status=3)
    with ScriptedServer() as server:
        assert "no scene table" not in place.run("--base-url", server.url, "--no-canary")


def test_a_pause_longer_than_the_call_timeout_costs_no_reply(place):
    place.furnish(clips=2)
    with ScriptedServer(delay=0.5) as server:
        run = place.start("--base-url", server.url, "--no-canary", "--call-timeout=3", "--stall=3")
        run.until(lambda: server.in_flight and place.records(MediaRecord))
        run.send_signal(signal.SIGSTOP)
        time.sleep(4)
        run.send_signal(signal.SIGCONT)
        run.finish(0)
    assert place.records(FailureRecord) == []


def test_a_low_hard_limit_on_open_files_is_blamed_on_neither_server_nor_clips(place):
    place.furnish(clips=8, questions=6)
    with ScriptedServer(delay=0.3) as server:
        place.start("--base-url", server.url, "--no-canary", "--concurrency=64", after="ulimit -n 44").finish(
            0
        )
    assert place.records(FailureRecord) == []
    assert server.peak_in_flight > 1
