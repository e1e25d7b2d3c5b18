"""Shard processes and slices: they read as one run, and no fault in one hangs the rest."""

import json
import shutil
import signal
import threading
import time

import pytest

from cliphive.contracts.records import AnswerRecord, CallRecord
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support.waiting import wait_for

ASKED = "What falls"
SHARD = "cliphive.runner.batch.shards"


def asked(server):
    return sum(ASKED in request.question for request in server.requests)


def run(place, server, *flags, status=0):
    return place.run("--base-url", server.url, "--no-canary", *flags, status=status)


def strategy(place, line, questions=2):
    """``line`` runs before the questions of clip02, which shares shard 0 of 2 with clip00 and clip04."""
    place.furnish(clips=5, questions=questions, strategy="mine.py:mine")
    (place.folder / "mine.py").write_text(
        "import os, pathlib, signal, time\n"
        "def first_time():\n"
        "    return not os.path.exists('seen') and not pathlib.Path('seen').touch()\n"
        "async def mine(clip):\n"
        f"    if clip.id == 'clip02':\n        {line}\n"
        "    await clip.interview()\n"
    )


def test_shards_give_the_answers_of_one_process_within_one_budget(place):
    place.furnish(clips=5)
    with ScriptedServer(delay=0.1) as server:
        place.run("--base-url", server.url, "--shards=2", "--concurrency=4")
        assert server.peak_in_flight <= 4
        assert asked(server) == place.items + 1 + 3  # the canary's repeat, and its counts of tokens
        run(place, server, "--out=whole")
    assert place.rows() == place.rows("whole")


@pytest.mark.parametrize(("name", "cause"), [("SIGKILL", "was killed by SIGKILL"), ("SIGSTOP", "hung")])
def test_a_shard_that_is_killed_or_stopped_is_replaced(place, name, cause):
    strategy(place, f"first_time() and os.kill(os.getpid(), signal.{name})")
    with ScriptedServer() as server:
        assert f"Shard 0 {cause}" in run(place, server, "--shards=2", "--stall=5")
    assert len(place.observed()) == len(place.records(CallRecord)) == place.items


@pytest.mark.parametrize("poison", ["os._exit(0)", "time.sleep(150)"])
def test_a_clip_that_kills_or_hangs_its_shard_is_set_aside_and_named(place, poison):
    strategy(place, poison)
    with ScriptedServer() as server:
        output = run(place, server, "--shards=2", "--stall=5", "--restarts=1", status=3)
    assert "clip02 set aside" in output
    assert list(place.status()["unfinished"]) == ["clip02"]
    assert len(place.observed()) == place.items - 2


def test_a_dead_shard_ends_the_job_though_its_server_would_run_for_ever(place):
    strategy(place, "os._exit(1)")
    output = place.run(place.serve_cmd(), "--no-canary", "--shards=2", "--restarts=0", status=3)
    assert "Shard 0 exited with status 1" in output
    assert {"clip02"} <= place.status()["unfinished"].keys() <= {"clip00", "clip02", "clip04"}


@pytest.mark.parametrize("fault", [{"exit": 0}, {"hang": True}])
def test_shards_end_in_time_when_their_server_is_lost(place, fault):
    place.furnish(clips=4)
    server = place.serve_cmd(faults=[{"containing": ASKED, "after": 7} | fault])
    output = place.run(server, "--no-canary", "--shards=2", "--restarts=0", "--stall=3", status=3)
    struck = [request["time"] for request in place.requests() if ASKED in request["question"]][7]
    assert time.time() - struck < 10 + 3 * ("hang" in fault)
    assert ("no progress" if "hang" in fault else "exited with status 0") in output
    assert len(place.observed()) == len(place.records(CallRecord))


@pytest.mark.parametrize("fault", [{"exit": 1}, {"hang": True}])
def test_shards_finish_on_a_restarted_server(place, fault):
    place.furnish(clips=4)
    server = place.serve_cmd(faults=[{"containing": ASKED, "nth": 5, "once_file": "fired"} | fault])
    place.run(server, "--no-canary", "--shards=2", "--stall=5")
    assert len(place.observed()) == len(place.records(CallRecord)) == place.items
    assert place.status()["failures"]["server: restart"] == 1


def test_a_server_that_is_busy_with_another_shard_is_not_frozen(place):
    strategy(place, "await clip.say('Wait your turn.')", questions=16)
    turn, waiting = threading.Lock(), threading.Event()

    def reply(request):
        """Shard 0's one call waits while shard 1 is answered, one call at a time."""
        if "Wait your turn" in request.text:
            waiting.set()
            wait_for(lambda: len(place.records(AnswerRecord)) >= 16)
        elif ASKED in request.text and len(place.records(AnswerRecord)) < 16:
            waiting.wait(100)
            with turn:
                time.sleep(0.4)

    with ScriptedServer(reply=reply) as server:
        run(place, server, "--shards=2", "--stall=4", "--restarts=0", "--ids=clip02,clip03")
    assert len(place.observed()) == 32


def test_spent_credit_stops_every_shard_and_another_number_of_them_resumes(place):
    place.furnish(clips=6)
    with ScriptedServer(faults=[Fault(containing=ASKED, after=10, status=402)], delay=0.2) as server:
        assert "402" in run(place, server, "--shards=2", status=3)
        assert len(place.observed()) == 10
        server.faults.clear()
        server.requests.clear()
        run(place, server, "--shards=3")
    assert asked(server) == place.items - 10
    assert len(place.observed()) == place.items


def test_a_restarted_shard_gets_only_what_is_left_of_its_share_of_the_spend_cap(place):
    strategy(place, "first_time() and (await clip.say('Hello.'), time.sleep(1), os._exit(1))", questions=10)
    paid = {"choices": [{"message": {"content": '{"status": "unknown"}'}}], "usage": {"cost": 1.0}}
    with ScriptedServer(
        faults=[Fault(containing=ASKED, body=paid), Fault(containing="Hello", body=paid)]
    ) as server:
        assert "spend cap" in run(place, server, "--shards=2", "--spend-cap=10", status=3)
    assert 5 <= place.status()["usd_billed"] < 10


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_shards_end_with_their_parent(place, number):
    place.furnish(clips=2)
    server = place.serve_cmd(faults=[{"containing": "part 2", "hang": True}])
    parent = place.start(server, "--no-canary", "--shards=2")
    parent.until(lambda: len(place.records(AnswerRecord)) == 4)
    assert len(place.processes(SHARD)) == 2
    parent.send_signal(number)
    parent.finish(130 if number == signal.SIGINT else -number, 15)
    wait_for(lambda: not place.processes(), 10)
    assert len(place.observed()) == 4


def test_slices_run_side_by_side_into_one_folder(place):
    place.furnish(clips=5)
    with ScriptedServer() as server:
        slices = [place.start("--base-url", server.url, "--no-canary", f"--shard={i}/3") for i in range(3)]
        for started in slices:
            started.finish(0)
        assert asked(server) == place.items
        run(place, server, "--out=whole")
    assert place.rows() == place.rows("whole")
    assert place.status()["state"] == "finished"


def test_a_slice_under_another_condition_is_refused_even_before_the_first_reply(place):
    place.furnish(clips=2)
    with ScriptedServer(faults=[Fault(containing=ASKED, hang=True)]) as server:
        first = place.start("--base-url", server.url, "--no-canary", "--shard=0/2")
        first.until(lambda: asked(server))
        _, err = place.cliphive(*place.command("--base-url", server.url, "--shard=1/2", "--seed=1"), status=2)
        first.terminate()
        first.finish(143)
    assert "seed was 0 and is now 1" in err


def test_a_slices_reason_for_stopping_stands_until_its_clips_are_taken_up(place):
    place.furnish(clips=2)
    with ScriptedServer(faults=[Fault(containing=ASKED, status=402)]) as server:
        run(place, server, "--shard=0/2", status=3)
        server.faults.clear()
        run(place, server, "--shard=1/2")
        assert "402" in place.status()["stopped_by"]
        run(place, server)
    assert place.status()["stopped_by"] is None


def test_merging_slices_names_gaps_counts_nothing_twice_and_refuses_a_stranger(place):
    place.furnish(clips=5)
    with ScriptedServer() as server:
        for index in range(3):
            run(place, server, f"--shard={index}/3")
        other = json.loads((place.folder / "questions.json").read_text())
        other["questions"][0]["text"] = "What else?"
        (place.folder / "other.json").write_text(json.dumps(other))
        run(place, server, "--shard=1/3", "--questions=other.json", "--out=other")
    whole, second = place.rows(), place.out / "records" / "1-of-3.jsonl"

    twin = shutil.copy(second, second.with_name("1-of-3 copy.jsonl"))
    assert place.rows() == whole
    assert place.status()["calls"] == place.items
    twin.unlink()

    for lose in (lambda: second.write_bytes(b""), second.unlink):
        lose()
        assert "2 of 5 clips are not finished: clip01, clip04" in place.cliphive("export", "run")[1]
        assert place.status()["state"] == "incomplete"

    shutil.copy(place.folder / "other" / "records" / second.name, second)
    assert "1-of-3.jsonl was written under the condition" in place.cliphive("export", "run", status=2)[1]
