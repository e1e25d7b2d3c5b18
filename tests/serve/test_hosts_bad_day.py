"""Hosts and the Slurm launcher while a disk hangs, has no locks, or the whole process is paused."""

import errno
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import anyio
import psutil
import pytest
import trio
import trio.testing

from cliphive.contracts.errors import SetupError
from cliphive.contracts.profile import Profile
from cliphive.runner import Experiment
from cliphive.runner.cli.reap import reap_abandoned
from cliphive.runner.slurm import jobs, launch
from cliphive.serve import blocking
from cliphive.serve.hosts import guarded, leases
from cliphive.serve.hosts.guarded import Guarded, start_guarded
from cliphive.serve.hosts.leases import Holder, JobLease
from cliphive.serve.hosts.local import LocalHost
from cliphive.serve.hosts.process import ProcessHost
from cliphive.serve.hosts.shell import ShellHost
from cliphive.serve.hosts.vllm import vllm_host
from cliphive.serve.waits import time_limit

from tests.support import stubborn
from tests.support.loop_watch import watching_the_loop
from tests.support.renting import fake_account, pod_host
from tests.support.stubborn import is_running, started, survivors
from tests.support.waiting import until, wait_for

# Slurm's queue is a file. A job takes one more look at it to end.
PROGRAMS = {
    "vllm": "echo serving; exec sleep 100",
    "llama-server": "echo serving; exec sleep 100",
    "docker": '[ "$1" = ps ] || { echo serving; exec sleep 100; }',
    "scontrol": "echo 'ClusterName = c'",
    "sbatch": "echo '7|RUNNING|n' > queue; echo 7",
    "squeue": "cat queue; grep -q COMPLETING queue && : > queue; exit 0",
    "scancel": "echo '7|COMPLETING|n' > queue",
}
RUNNER = """
import anyio, sys
from cliphive.serve.hosts import leases
from tests.support.renting import pod_host
host = pod_host()
anyio.run(host.start)
print(host._holder.lease.name, flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def fake(monkeypatch, tmp_path):
    for name, body in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd '{tmp_path}'\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "queue").touch()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with fake_account(monkeypatch, tmp_path) as fake:
        yield fake


@pytest.fixture
def hanging(monkeypatch):
    """In its block, the named functions do not return."""
    monkeypatch.setattr(blocking, "GRACE", 0.05)
    monkeypatch.setattr(leases, "GRACE", 0.05)
    monkeypatch.setattr(blocking.clean_up, "__defaults__", (0.3,))

    @contextmanager
    def block(owner, *names):
        back, stuck = threading.Event(), []
        with monkeypatch.context() as patch:
            for name in names:

                def hang(*arguments, real=getattr(owner, name), **options):  # noqa: B008
                    stuck.append(real)
                    assert back.wait(60), "the test waited for the disk"
                    return real(*arguments, **options)

                patch.setattr(owner, name, hang)
            try:
                with anyio.fail_after(50):
                    yield stuck
            finally:
                back.set()
        assert stuck

    return block


@pytest.fixture
def slurm(tmp_path):
    experiment = Experiment.load(None, host="slurm", serve_cmd="vllm {port}", out=tmp_path / "run")
    return lambda detach=False: launch(experiment, dry_run=False, detach=detach, say=lambda line: None)


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
@pytest.mark.parametrize("kind", ["process", "container", "vllm", "local", "runpod"])
def test_no_host_touches_a_disk_on_the_event_loop(tmp_path, kind, backend):
    for name in ("eye.gguf", "mmproj-eye.gguf"):
        (tmp_path / name).write_bytes(b"GGUF")
    log = tmp_path / "logs" / "server.log"
    host = {
        "process": lambda: ProcessHost(["vllm", "--api-key", "a/b"]),
        "container": lambda: ShellHost("docker run image --port {port}", log=log),
        "vllm": lambda: vllm_host("org/model", Profile(), log=log),
        "local": lambda: LocalHost(str(tmp_path / "eye.gguf"), log=log),
        "runpod": lambda: pod_host(spend_cap=50, run=tmp_path, settings={"idle_seconds": 0.1}),
    }[kind]()

    async def live():
        try:
            await host.prepare()
            await host.start()
            with anyio.move_on_after(0.3):
                await host.wait_exit()
            await host.restart()
            assert await host.explain()
        finally:
            await host.stop()

    with watching_the_loop() as found:
        anyio.run(live, backend=backend)
    assert found == set()


async def test_nor_do_the_slurm_launcher_and_reap(slurm, tmp_path):
    async def last_job():
        await until((tmp_path / "queue").read_text)
        (tmp_path / "queue").write_text("")
        (next(tmp_path.glob("run/slurm/cliphive-*")) / "0.status").write_text("0")

    with watching_the_loop() as found:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(last_job)
            assert await slurm() == 0
        assert await slurm(detach=True) == 0
        await anyio.to_thread.run_sync(lambda: Holder(JobLease(cluster="c"), ender="unused").leave())
        await reap_abandoned(print)
    assert (found, leases.current()) == (set(), [])


async def test_a_server_is_explained_and_ended_while_its_log_hangs(tmp_path, hanging):
    host = ProcessHost(stubborn.command(tmp_path), log=tmp_path / "log")
    await host.start()
    tree = await started(tmp_path)
    with hanging(os, "pread"):
        assert "empty" in await host.explain()
        host.hurry()
        await host.stop()
        assert survivors(tree) == []


async def test_a_command_that_starts_after_its_caller_gave_up_is_ended(hanging):
    made = []

    def make():
        made.append(Guarded(["sleep", "100"]))
        return made[0]

    with hanging(guarded, "_nameless_file") as stuck:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(start_guarded, make)
            await until(lambda: stuck)
            tasks.cancel_scope.cancel()
        assert made == []
    await until(lambda: made and made[0]._guardian.returncode is not None, 30)


async def test_a_pod_is_deleted_while_the_leases_hang_from_the_moment_it_exists(fake, hanging, monkeypatch):
    host, fsync = pod_host(), os.fsync
    before = set(psutil.Process().children())
    with hanging(leases, "remove", "_hardware") as stuck:
        hang = leases._hardware
        monkeypatch.setattr(leases, "_is_from_here", lambda lease: False)
        monkeypatch.setattr(os, "fsync", lambda file: hang() if fake.made else fsync(file))
        await host.start()
        assert (len(fake.left), len(stuck)) == (1, 1)
        await host.stop()
        assert fake.left == []
        assert not any(map(is_running, set(psutil.Process().children()) - before))
    await until(lambda: not list(leases.folder().glob("cliphive-*")), 30)


async def test_no_pod_is_rented_and_no_lease_stays_if_the_first_write_hangs(fake, hanging):
    host = pod_host()
    with hanging(os, "fsync") as stuck:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(host.start)
            await until(lambda: stuck)
            tasks.cancel_scope.cancel()
        await host.stop()
    await until(lambda: not list(leases.folder().iterdir()), 30)
    assert fake.count("create") == 0


def test_a_killed_runners_pod_is_deleted_without_reading_its_lease(fake):
    root = Path(__file__).parents[2]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", RUNNER], cwd=root, text=True, **pipes) as runner:
        path = leases.path_of(runner.stdout.readline().strip())
        path.unlink()
        os.mkfifo(path)  # opening it would hang
        assert fake.left
        runner.kill()
    wait_for(lambda: not fake.left and not path.exists(), 60)


async def test_jobs_are_cancelled_while_the_leases_hang(slurm, tmp_path, hanging):
    with hanging(leases, "remove"), hanging(os, "utime") as stuck:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(slurm)
            await until(lambda: stuck)
            assert (tmp_path / "queue").read_text()
            tasks.cancel_scope.cancel()
        assert (tmp_path / "queue").read_text() == ""


def test_a_launch_waits_for_another_only_so_long(monkeypatch):
    monkeypatch.setattr(leases, "_LOCK_SECONDS", 0.1)
    with leases.exclusively(), pytest.raises(SetupError, match=r"held .*launch\.lock"), leases.exclusively():
        pass


async def test_leases_work_on_a_file_system_without_locks(fake, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    host = pod_host()
    await host.start()
    assert (len(leases.current()), leases.abandoned()) == (1, [])
    host._holder.leave()
    await reap_abandoned(print)
    assert (fake.left, [path.name for path in leases.folder().iterdir()]) == ([], ["launch.lock"])


async def test_a_time_limit_leaves_out_a_pause_and_passes_errors_on_bare(autojump_clock):
    async with time_limit(10):
        await trio.sleep(3)
        autojump_clock.jump(3600)
        await trio.sleep_forever()
    assert 3609 <= trio.current_time() <= 3611
    with pytest.raises(KeyError):
        async with time_limit(10):
            raise KeyError


def test_a_pause_while_a_pod_is_deleted_is_no_failure_to_delete_it(fake):
    clock = trio.testing.MockClock(rate=1)

    async def main():
        host = pod_host()
        await host.start()
        fake.faults["delete"] = [500]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(host.stop)
            await until(lambda: fake.count("delete"))
            clock.jump(3600)

    trio.run(main, clock=clock)
    assert (fake.left, leases.current()) == ([], [])


def test_a_pause_while_jobs_are_cancelled_is_no_failure_to_cancel_them(tmp_path, monkeypatch):
    """The pause falls inside ``squeue``'s time limit, and before the first ``scancel``."""
    (tmp_path / "queue").write_text("7|RUNNING|n\n")
    (tmp_path / "squeue").write_text(
        f"#!/bin/sh\ncd '{tmp_path}'\n[ -e paused ] || {{ touch paused; sleep 0.2; }}\n{PROGRAMS['squeue']}"
    )

    def clock(real=time.monotonic):
        return real() + 3600 * (tmp_path / "paused").exists()

    monkeypatch.setattr(time, "monotonic", clock)
    monkeypatch.setattr(subprocess, "_time", clock)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    assert jobs.end_jobs(["name"]) == ["7"]
