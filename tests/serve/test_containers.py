"""A container that ``--serve-cmd`` starts ends with the run. The engine here is a stand-in."""

import os
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from cliphive.contracts.errors import NotEnded, SetupError
from cliphive.serve.hosts.shell import ShellHost

from tests.support.waiting import until

# A running container is a file that holds its label, so no signal ends it.
ENGINE = """#!/bin/bash
cd "$CONTAINERS" || exit 1
[ -e ../down ] && { echo "Cannot connect to the daemon" >&2; exit 1; }
[ "$1" = --context ] && { cd "../$2" || exit 1; shift 2; }
[ "$1" = container ] && shift
case $1 in
run) echo "$3" > "id$$"; [ "$4" = -d ] || exec sleep 100 ;;
ps) grep -lsx -- "${4#label=}" * || true ;;
kill) shift; rm -- "$@" ;;
esac
"""

RUNNER = """
import anyio, sys
from cliphive.serve.hosts.shell import ShellHost
host = ShellHost("docker run image --port {port}")
anyio.run(host.start)
sys.stdin.read()
"""


@pytest.fixture
def running(tmp_path, monkeypatch):
    """Gives the containers that run, besides one of another user's, which has to stay."""
    for folder in ("bin", "default", "other"):
        (tmp_path / folder).mkdir()
    for name in ("docker", "podman"):
        (tmp_path / "bin" / name).write_text(ENGINE)
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("CONTAINERS", str(tmp_path / "default"))
    (tmp_path / "default" / "theirs").write_text("cliphive-0123456789abcdef\n")
    yield lambda: [path for path in tmp_path.glob("*/id*") if path.exists()]
    assert (tmp_path / "default" / "theirs").exists()


@pytest.mark.parametrize(
    "template",
    [
        "docker run --gpus all -p 127.0.0.1:{port}:8000 image",
        "cd / && A='1 2' podman container run image --port {port} 2>&1 | cat",
        "exec BIN/docker --context other run \\\n image --port {port}",
        "docker run -d image --port {port} && sleep 100",
    ],
)
async def test_a_restart_and_a_stop_each_end_the_container(running, tmp_path, template):
    host = ShellHost(template.replace("BIN", str(tmp_path / "bin")))
    await host.prepare()
    await host.start()
    await until(running)
    [first] = running()
    await host.restart()
    assert not first.exists()
    await until(running)
    await host.stop()
    assert running() == []


async def test_a_detached_container_ends_with_its_command(running):
    host = ShellHost("docker run -d image --port {port}")
    await host.start()
    assert await host.wait_exit() == "exited with status 0"
    assert running() == []
    await host.stop()


@pytest.mark.parametrize("guardian_too", [False, True])
async def test_the_container_ends_after_the_runner_is_killed(running, guardian_too):
    with subprocess.Popen([sys.executable, "-c", RUNNER], stdin=subprocess.PIPE) as runner:  # noqa: ASYNC220
        await until(running)
        [guardian] = psutil.Process(runner.pid).children()
        await until(lambda: len(guardian.children()) == 2)
        if guardian_too:
            os.kill(runner.pid, signal.SIGSTOP)
            guardian.kill()
        runner.kill()
    await until(lambda: not running(), 10)


@pytest.mark.parametrize(
    "template",
    [
        "PORT={port} docker compose up",
        "PORT={port} docker-compose up",
        "docker start -a mine {port}",
        "docker exec mine serve --port {port}",
        "timeout 99 podman run image --port {port}",
        "ssh gpu 'cd /; docker run image --port {port}'",
    ],
)
def test_a_container_that_could_not_be_ended_is_refused(running, template):
    with pytest.raises(SetupError, match="plain `docker run`"):
        ShellHost(template)


async def test_an_engine_that_does_not_answer_is_refused_or_reported(running, tmp_path):
    host = ShellHost("docker run image --port {port}")
    (tmp_path / "down").touch()
    with pytest.raises(SetupError, match="Cannot connect"):
        await host.prepare()
    (tmp_path / "down").unlink()
    await host.start()
    await until(running)
    (tmp_path / "down").touch()
    with pytest.raises(NotEnded, match=f"label={running()[0].read_text().strip()}"):
        await host.stop()
    (tmp_path / "down").unlink()
    await host.stop()
    assert running() == []


async def test_a_server_that_outlives_its_command_is_reported():
    host = ShellHost("true {port}")
    port = urlsplit((await host.start()).base_url).port
    with socket.create_server(("127.0.0.1", port)), pytest.raises(NotEnded, match=f"port {port}"):
        await host.stop()
    await host.stop()
