"""A server that dies, freezes, dawdles or never starts: the run ends by itself and keeps its replies."""

import shlex
import socket
import time

import pytest

from cliphive.contracts.records import CallRecord
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support import stubborn

ASKED = "What falls"


def questions(requests):
    return [request for request in requests if ASKED in request["question"]]


@pytest.mark.parametrize("exit_status", [0, 1])
def test_a_server_that_exits_ends_the_run_within_ten_seconds(place, exit_status):
    place.furnish()
    workers = f"{shlex.join(stubborn.command(place.folder))} &"
    server = place.serve_cmd(before=workers, faults=[{"containing": ASKED, "nth": 5, "exit": exit_status}])
    output = place.run(server, "--no-canary", "--restarts=0", "--concurrency=1", status=3)
    assert time.time() - questions(place.requests())[4]["time"] < 10
    assert f"exited with status {exit_status}" in output
    assert len(place.observed()) == 4
    assert "exited with status" in place.status()["stopped_by"]


@pytest.mark.parametrize("kind", ["plain", "vllm"])
def test_a_frozen_server_ends_the_run_within_the_stall_and_ten_seconds(place, kind):
    place.furnish()
    server = place.serve_cmd(kind=kind, faults=[{"containing": ASKED, "after": 4, "hang": True}])
    output = place.run(server, "--no-canary", "--restarts=0", "--stall=2", status=3)
    assert time.time() - questions(place.requests())[4]["time"] < 2 + 10
    assert "no progress for 2 s" in output
    assert len(place.observed()) == 4


def test_a_slow_server_is_left_alone_and_time_in_our_queue_is_no_timeout(place):
    place.furnish(clips=2, questions=5)
    with ScriptedServer(delay=0.5) as server:
        limits = "--stall=3", "--call-timeout=3", "--restarts=0", "--concurrency=1"
        place.run("--base-url", server.url, "--no-canary", *limits)
    assert len(place.observed()) == place.items
    assert place.status()["failures"] == {}
    assert server.peak_in_flight == 1


@pytest.mark.parametrize("fault", [{"exit": 1}, {"hang": True}])
def test_a_restart_finishes_the_run_and_repeats_only_the_lost_call(place, fault):
    place.furnish()
    server = place.serve_cmd(faults=[{"containing": ASKED, "nth": 5, "once_file": "fired"} | fault])
    place.run(server, "--no-canary", "--stall=3", "--concurrency=1")
    assert len(place.observed()) == place.items
    assert len(questions(place.requests())) == place.items + 1
    assert place.status()["failures"]["server: restart"] == 1


def test_a_server_that_keeps_crashing_is_restarted_only_so_often(place):
    place.furnish()
    server = place.serve_cmd(faults=[{"containing": ASKED, "nth": 2, "exit": 1}])
    output = place.run(server, "--no-canary", "--restarts=2", "--concurrency=1", status=3)
    assert "--restarts 2 is used up" in output
    assert len(place.observed()) == 3
    assert len(questions(place.requests())) == 6


def test_a_dead_address_is_given_up_and_the_run_resumes_at_a_new_one(place):
    place.furnish()
    with ScriptedServer(faults=[Fault(containing=ASKED, nth=5, exit=1)]) as dying:
        place.run("--base-url", dying.url, "--no-canary", "--restarts=0", "--concurrency=1", status=3)
    assert time.time() - dying.requests[-1].time < 10
    assert len(place.observed()) == 4
    assert {row["status"] for row in place.rows()} <= {"observed", "provider_fail"}
    with ScriptedServer() as server:
        place.run("--base-url", server.url, "--no-canary")
    assert sum(ASKED in request.question for request in server.requests) == place.items - 4
    assert len(place.observed()) == place.items
    assert place.status()["stopped_by"] is None


def test_a_server_that_fails_to_start_shows_its_last_lines(place):
    place.furnish(clips=1)
    output = place.run(
        "--serve-cmd=echo 'torch.OutOfMemoryError: CUDA out of memory' {port}; exit 1", status=3
    )
    assert "CUDA out of memory" in output
    assert "exited with status 1" in output
    assert place.rows() == []


def test_a_server_that_never_listens_is_ended_at_the_boot_timeout(place):
    place.furnish(clips=1)
    output = place.run("--serve-cmd=echo loading on {port}; sleep 150", "--boot-timeout=1", status=3)
    assert "not ready within 1 s" in output
    assert "loading on" in output


def test_a_server_that_boots_for_longer_than_the_stall_is_waited_for(place):
    place.furnish(clips=1)
    with ScriptedServer(boot_seconds=4) as server:
        place.run("--base-url", server.url, "--no-canary", "--stall=2", "--restarts=0", "--boot-timeout=60")
    assert len(place.observed()) == place.items


def test_a_server_that_lists_its_model_but_drops_every_call_does_not_get_the_whole_boot_timeout(place):
    place.furnish(clips=1)
    with ScriptedServer(faults=[Fault(drop=True)]) as server:
        output = place.run("--base-url", server.url, "--stall=2", "--boot-timeout=900", status=3)
    assert "took no request" in output


def test_an_address_that_accepts_and_never_answers_is_given_up(place):
    place.furnish(clips=1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}/v1"
        assert "does not answer" in place.run("--base-url", url, "--boot-timeout=1", status=3)


def test_a_port_in_use_is_passed_over_and_its_holder_is_spared(place, monkeypatch):
    place.furnish(clips=1)
    from cliphive.serve.hosts import process

    with ScriptedServer(port=process._free_port()) as holder:
        draws, draw = [holder.port - 20000], process.secrets.randbelow
        monkeypatch.setattr(process.secrets, "randbelow", lambda top: draws.pop() if draws else draw(top))
        place.run(place.serve_cmd(), "--no-canary")
        assert not draws
        assert holder.connections == 0
        socket.create_connection(("127.0.0.1", holder.port)).close()


def test_the_deadline_ends_a_run_whose_calls_hang(place):
    place.furnish()
    with ScriptedServer(faults=[Fault(containing="part 2", hang=True)]) as server:
        output = place.run("--base-url", server.url, "--no-canary", "--deadline=6", status=3)
    assert "deadline of 6 s" in output
    assert "deadline of 6 s" in place.status()["stopped_by"]
    assert len(place.observed()) == len(place.records(CallRecord)) == 6
