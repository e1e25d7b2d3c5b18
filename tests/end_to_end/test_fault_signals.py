"""Signals and a hostile process environment, on the real command in a process of its own."""

import os
import shlex
import signal
import socket
import subprocess
import time
from contextlib import suppress

import pytest

from cliphive.contracts.records import AnswerRecord, CallRecord
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support import stubborn
from tests.support.waiting import wait_for

HANG_ONCE = {"containing": "What falls", "nth": 5, "hang": True, "once_file": "hung"}


def with_workers(place):
    """Shell text that gives the server workers which ignore SIGTERM or leave its process group."""
    return f"{shlex.join(stubborn.command(place.folder))} &"


def workers_run(place):
    return all((place.folder / name).exists() for name in stubborn.NAMES)


def stop(place, run, number):
    os.killpg(run.pid, number)  # as a terminal does
    if number == signal.SIGKILL:
        run.finish(-number)
        wait_for(lambda: not place.processes(), 10)
    else:
        run.finish(128 + number, 15)
        assert not place.processes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_mid_run_ends_the_tree_and_a_resume_repeats_only_the_call_in_flight(place, number):
    place.furnish()
    run = place.start(place.serve_cmd(before=with_workers(place), faults=[HANG_ONCE]), "--no-canary")
    run.until(lambda: workers_run(place) and len(place.records(AnswerRecord)) == place.items - 1)
    status = place.status()
    assert (status["state"], status["calls"]) == ("running", place.items - 1)
    stop(place, run, number)
    assert len(place.observed()) == place.items - 1
    assert place.status()["state"] == "incomplete"
    assert number == signal.SIGKILL or "interrupted" in place.status()["stopped_by"]
    with ScriptedServer() as server:
        place.run("--base-url", server.url, "--no-canary")
    assert sum("What falls" in request.question for request in server.requests) == 1
    assert len(place.observed()) == place.items


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_the_server_boots_ends_the_tree(place, number):
    place.furnish(clips=1)
    run = place.start(f"--serve-cmd={with_workers(place)} sleep 150 # {{port}}")
    run.until(lambda: workers_run(place))
    stop(place, run, number)


def test_a_second_ctrl_c_hurries_and_still_cleans_up(place):
    place.furnish(clips=1)
    run = place.start(f"--serve-cmd={with_workers(place)} sleep 150 # {{port}}")
    run.until(lambda: workers_run(place))
    run.send_signal(signal.SIGINT)
    run.until(lambda: "Stopping" in run.output)
    while run.poll() is None and "Hurrying" not in run.output:
        run.send_signal(signal.SIGINT)
        time.sleep(0.05)
    assert "Hurrying" in run.finish(130, 15)
    assert not place.processes()


def test_under_nohup_a_hang_up_changes_nothing(place):
    place.furnish(clips=1)
    with ScriptedServer(delay=0.3) as server:
        run = place.start("--base-url", server.url, "--no-canary", after="trap '' HUP")
        run.until(lambda: server.requests)
        run.send_signal(signal.SIGHUP)
        run.finish(0)


def test_a_strategy_that_blocks_the_event_loop_cannot_ignore_a_signal(place):
    place.furnish(clips=1, strategy="mine.py:block")
    (place.folder / "mine.py").write_text(
        "import pathlib, time\nasync def block(clip):\n    pathlib.Path('in').touch()\n    time.sleep(150)\n"
    )
    run = place.start(place.serve_cmd(), "--no-canary")
    run.until((place.folder / "in").exists)
    run.terminate()
    assert "mine.py, line 4" in run.finish(143, 15)
    wait_for(lambda: not place.processes(), 10)


def test_a_full_disk_stops_the_run_cleanly_and_it_resumes(place):
    place.furnish(clips=4, questions=6)
    run = place.start(place.serve_cmd(log=None), "--no-canary", "--concurrency=1", after="ulimit -f 30")
    assert "Free some space" in run.finish(3)
    assert not place.processes()
    kept = len(place.records(CallRecord))
    assert 0 < kept < place.items
    with ScriptedServer() as server:
        place.run("--base-url", server.url, "--no-canary")
    assert sum("What falls" in request.question for request in server.requests) == place.items - kept


@pytest.mark.parametrize("how", ["closed", "unread"])
def test_a_run_needs_no_one_to_read_its_output(place, how):
    place.furnish(clips=2)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    options = pipes if how == "unread" else {"after": "exec >&- 2>&-"}
    with ScriptedServer() as server:
        run = place.start("--base-url", server.url, **options)
        if run.stdout:
            run.stdout.close()
        run.finish(0)
    assert len(place.observed()) == place.items


def test_a_second_runner_on_one_folder_is_refused_and_disturbs_nothing(place):
    place.furnish()
    with ScriptedServer(faults=[Fault(containing="part 2", hang=True)]) as server:
        run = place.start("--base-url", server.url, "--no-canary")
        run.until(lambda: server.in_flight == 3 and len(place.records(AnswerRecord)) == 6)
        sent = len(server.requests)
        for other in ("--shard=0/1", "--shard=1/2"):
            _, err = place.cliphive(*place.command("--base-url", server.url, other), status=2)
            assert "Another runner" in err
        assert len(server.requests) == sent
        assert place.status()["stopped_by"] is None
        server.faults.clear()
        for connection in server.open_sockets.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        run.finish(0)
    assert len(place.observed()) == place.items
