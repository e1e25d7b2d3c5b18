"""A clip given as bytes reaches the model by every way of sending, and leaves no file."""

import base64
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from cliphive.contracts.errors import StorageError
from cliphive.runner import open_runner
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.serve.spool import Spool

from tests.support.library import clips, load
from tests.support.waiting import until

__all__ = ["clips", "load"]

SERVICE = """
import pathlib, sys, trio
from cliphive.runner import Experiment, open_runner

async def main(questions, url, clip, files):
    settings = {"send_file": True, "video": "full", "delivery": {"files": files}} if files else {}
    experiment = Experiment.load(None, questions=questions, strategy="direct", base_url=url, **settings)
    async with open_runner(experiment) as runner:
        await runner.analyze(pathlib.Path(clip).read_bytes())

trio.run(main, *sys.argv[1:])
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("files", ["", "file"])
async def test_no_file_is_left_after_kill_9(load, clips, tmp_path, temporary, files):
    with ScriptedServer(kind="vllm", faults=[Fault(containing="falls from", hang=True)]) as server:
        arguments = [tmp_path / "questions.json", server.url, clips[0], files]
        with subprocess.Popen([sys.executable, "-c", SERVICE, *arguments], start_new_session=True) as service:  # noqa: ASYNC220
            try:
                await until(lambda: any("falls from" in each.text for each in server.requests))
                named = [path.read_bytes() for path in temporary.glob("*/*")]
            finally:
                os.killpg(service.pid, signal.SIGKILL)
    assert named == ([clips[0].read_bytes()] if files or sys.platform != "linux" else [])
    await until(lambda: not any(temporary.iterdir()))


@pytest.mark.parametrize("files", ["inline", "file"])
async def test_the_file_itself_can_be_sent(load, clips, temporary, files):
    received = []

    def reply(request):
        for part in request.body["messages"][-1]["content"] if "falls from" in request.text else ():
            if url := part.get("video_url", {}).get("url"):
                path, encoded = url.removeprefix("file://"), url.partition(",")[2]
                received.append(Path(path).read_bytes() if files == "file" else base64.b64decode(encoded))

    with ScriptedServer(kind="vllm", reply=reply) as server:
        experiment = load(base_url=server.url, video="full", send_file=True, delivery={"files": files})
        async with open_runner(experiment) as runner:
            assert (await runner.analyze(clips[0].read_bytes())).outcome == "finished"
    assert received == [clips[0].read_bytes()]
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("named", [False, True])
def test_each_file_lasts_as_long_as_its_block_and_nothing_lasts_longer(temporary, named):
    spool, process = Spool(named=named), psutil.Process()
    children = set(process.children())
    for _ in range(2):
        with spool.holding(b"first") as first:
            with spool.holding(memoryview(b"second")) as second:
                assert second.read_bytes() == b"second"
                assert len(set(process.children()) - children) <= 1
            with spool.holding(b"third") as third:
                assert third != second
                assert first.read_bytes() == b"first"
            assert not second.exists()
        assert list(temporary.iterdir()) == []
        assert set(process.children()) <= children


@pytest.mark.parametrize("named", [False, True])
def test_a_temporary_folder_that_is_gone_is_named(temporary, named):
    temporary.rmdir()
    with pytest.raises(StorageError, match="TMPDIR"), Spool(named=named).holding(b"clip"):
        pass
