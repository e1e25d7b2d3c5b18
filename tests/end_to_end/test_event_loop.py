"""A stuck disk or an unread pipe holds up no event loop, so deadlines and signals still end a run."""

import fcntl
import os
import sys

import pytest

from cliphive.contracts.records import CallRecord, ClipRecord
from cliphive.runner import open_runner
from cliphive.runner.testing import ScriptedServer

from tests.support.library import clips, load, on_both, own_server
from tests.support.loop_watch import watching_the_loop
from tests.support.waiting import wait_for

__all__ = ["clips", "load"]

SAMPLES = "probe12", "--ids=s01,s02", "--video=frames-2"


@pytest.mark.parametrize(
    "commands",
    [
        [("--out=a", "--spend-cap=5"), ("--out=b", "--reuse=a", "--n=2"), ("--out=a",)],
        [("--shards=2",), ()],
        [("--rounds=2", "--no-canary")],
    ],
    ids=["resume and reuse", "shards and the default folder", "rounds"],
)
def test_no_step_of_a_run_uses_a_disk_on_the_event_loop(place, commands):
    with watching_the_loop() as found:
        for flags in commands:
            place.cliphive("run", *SAMPLES, place.serve_cmd(), *flags)
    assert not found, "\n".join(sorted(found))


def test_nor_does_a_run_that_stops_early(place):
    place.furnish(clips=1)
    server = place.serve_cmd(faults=[{"containing": "part 1", "exit": 1}])
    with watching_the_loop() as found:
        place.run(server, "--no-canary", "--restarts=0", status=3)
        place.run("--serve-cmd=sleep 150 # {port}", "--deadline=3", status=3)
    assert not found, "\n".join(sorted(found))


@on_both
async def test_nor_does_a_service(clips, load, tmp_path):
    experiment = load(serve_cmd=own_server(tmp_path), out=tmp_path / "run")
    content = clips[0].read_bytes()
    with watching_the_loop() as found:
        async with open_runner(experiment) as runner:
            await runner.canary(clips[1])
            for clip in (clips[0], clips[0], content):
                await runner.analyze(clip)
    assert not found, "\n".join(sorted(found))


def test_the_watch_sees_a_strategy_that_writes_a_file(place):
    place.furnish(clips=1, questions=1, strategy="mine.py:mine")
    (place.folder / "mine.py").write_text(
        "async def mine(clip):\n    open('note', 'w').close()\n    await clip.interview()\n"
    )
    with ScriptedServer() as server, watching_the_loop() as found:
        place.run("--base-url", server.url, "--no-canary")
    assert any(line.endswith("calls open") for line in found)


@pytest.fixture
def full_pipe():
    """Its ends. Nothing more fits until it is read."""
    read_end, write_end = os.pipe()
    size = fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, 4096)
    os.write(write_end, b"." * size)
    with os.fdopen(read_end, "rb") as reader, os.fdopen(write_end, "wb") as writer:
        yield reader, writer


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only there can a pipe's size be set")


@on_linux
def test_a_run_whose_output_is_not_read_ends_its_server_and_then_waits_for_the_reader(place, full_pipe):
    reader, writer = full_pipe
    place.furnish()
    run = place.start(place.serve_cmd(), "--no-canary", stdout=writer, stderr=writer)
    writer.close()
    run.until(lambda: len(place.records(ClipRecord)) == 3 and not place.processes("guardian.py"))
    said = reader.read().decode()
    run.finish(0)
    assert said.index("records go to") < said.index("3 of 3 clips finished") < said.index("Next:")


@on_linux
@pytest.mark.parametrize("ended_by", ["deadline", "signal"])
def test_an_unread_pipe_holds_up_neither_the_deadline_nor_a_signal(place, full_pipe, ended_by):
    place.furnish()
    server = place.serve_cmd(faults=[{"containing": "part 2", "hang": True}])
    deadline = f"--deadline={8 if ended_by == 'deadline' else 600}"
    run = place.start(server, "--no-canary", deadline, stdout=full_pipe[1], stderr=full_pipe[1])
    if ended_by == "signal":
        run.until(lambda: place.records(CallRecord))
        run.terminate()
    run.finish(3 if ended_by == "deadline" else 143)
    assert not place.processes()


def test_a_stuck_log_file_holds_up_nothing(place):
    place.furnish(clips=1)
    with ScriptedServer(delay=0.5) as server:
        run = place.start("--base-url", server.url, "--no-canary", "--concurrency=1")
        log = place.out / "logs" / "runner.log"
        run.until(log.exists)
        os.mkfifo(fifo := place.folder / "fifo")  # with no reader, opening it never returns
        fifo.replace(log)
        run.finish(0)
    assert len(place.observed()) == place.items


STUCK_DISK = """
import os, threading
from cliphive.actors.recorder import FileRecorder
from cliphive.runner import Experiment

write = FileRecorder._write
def stuck(self):
    if os.path.exists("stuck"):
        with self._writing:
            threading.Event().wait()
    write(self)
FileRecorder._write, Experiment.disk_patience = stuck, property(lambda self: self.stall)

async def mine(clip):
    await clip.interview()
"""


@pytest.mark.parametrize("ended_by", ["stall", "signal"])
def test_a_stuck_disk_stops_the_buying_and_the_server(place, ended_by):
    place.furnish(clips=2, questions=20, strategy="mine.py:mine")
    (place.folder / "mine.py").write_text(STUCK_DISK)
    stall = f"--stall={6 if ended_by == 'stall' else 600}"
    run = place.start(place.serve_cmd(delay=0.3), "--no-canary", "--concurrency=1", stall)
    run.until(lambda: place.records(CallRecord))
    (place.folder / "stuck").touch()
    sent = len(place.requests())
    if ended_by == "signal":
        wait_for(lambda: len(place.requests()) > sent)
        run.terminate()
        run.finish(143)
    else:
        assert "has not answered for 6 s" in run.finish(3)
    assert len(place.requests()) - sent <= 5  # a second's worth
    assert not place.processes()
