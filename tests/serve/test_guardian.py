"""A guarded command's whole tree ends, whatever happens, and nothing else does."""

import os
import signal
import subprocess
import sys

import anyio
import psutil
import pytest

from cliphive.contracts.errors import NotEnded, SetupError
from cliphive.serve.hosts import guarded, guardian
from cliphive.serve.hosts.guarded import Guarded

from tests.support import stubborn
from tests.support.stubborn import is_running, started, survivors
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only a subreaper catches every daemon")

RUNNER = """
import os, signal, sys, time
from cliphive.serve.hosts.guarded import Guarded
signal.signal(signal.SIGINT, lambda *_: print(flush=True))
child = Guarded(sys.argv[2:], grace=1000 if sys.argv[1] == "patient" else 0.2)
if sys.argv[1] == "fork" and not os.fork():
    sys.stdin.read()
    os._exit(0)
print(child._guardian.pid, flush=True)
if sys.argv[1] == "die":
    os.kill(os.getpid(), signal.SIGKILL)
sys.stdin.read()
"""


@pytest.fixture(scope="module", autouse=True)
def bystander(tmp_path_factory):
    """Runs the same program, and must outlive every test."""
    folder = tmp_path_factory.mktemp("bystander")
    with subprocess.Popen(stubborn.command(folder), start_new_session=True) as process:
        tree = anyio.run(started, folder)
        yield
        left = survivors(tree)
        for name in left:
            tree[name].kill()
        process.wait()
    assert left == list(stubborn.NAMES)


def start_runner(mode, folder):
    command = [sys.executable, "-c", RUNNER, mode, *stubborn.command(folder)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)


def change_guardian(monkeypatch, folder, code):
    run = f"runpy.run_path({guardian.__file__!r}, {{}}, '__main__')"
    (folder / "changed.py").write_text(f"import os, runpy, sys, time\n{code}\n{run}")
    monkeypatch.setattr(guardian, "__file__", str(folder / "changed.py"))


async def output_of(code, **options):
    child = Guarded([sys.executable, "-S", "-c", code], **options)
    assert await child.wait() == 0
    await child.stop()
    return child.output()


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_stop_asks_then_ends_everything_even_when_cancelled(tmp_path, backend):
    async def main():
        descriptors = psutil.Process().num_fds()
        child = Guarded(stubborn.command(tmp_path), grace=1)
        tree = await started(tmp_path)
        with anyio.CancelScope() as scope:
            scope.cancel()
            await child.stop()
        assert survivors(tree) == []
        assert not psutil.pid_exists(child._guardian.pid)
        assert child.output() == "asked to stop\n"
        await child.stop()
        assert psutil.Process().num_fds() == descriptors

    anyio.run(main, backend=backend)


async def test_hurry_cuts_the_grace_period_short(tmp_path):
    child = Guarded(stubborn.command(tmp_path), grace=1000)
    tree = await started(tmp_path)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(child.stop)
        tasks.start_soon(child.wait)
        await until(lambda: survivors(tree) == ["deaf", "daemon"])
        child.hurry()
    assert survivors(tree) == []


async def test_workers_end_with_their_server(tmp_path):
    child = Guarded(stubborn.command(tmp_path), grace=1000)
    tree = await started(tmp_path)
    tree["server"].kill()
    assert await child.wait() == -signal.SIGKILL
    assert survivors(tree) == []
    await child.stop()


@pytest.mark.parametrize(("mode", "kill"), [("plain", os.kill), ("plain", os.killpg), ("fork", os.kill)])
async def test_the_tree_ends_after_the_runner_is_killed(tmp_path, mode, kill):
    with start_runner(mode, tmp_path) as runner:
        tree = await started(tmp_path) | {"guardian": psutil.Process(int(runner.stdout.readline()))}
        tree["plain"].suspend()
        kill(runner.pid, signal.SIGKILL)
        await until(lambda: not survivors(tree), 10)


@pytest.mark.parametrize("while_ending", [False, True])
async def test_the_tree_ends_when_runner_and_guardian_are_both_killed(tmp_path, while_ending):
    with start_runner("patient", tmp_path) as runner:
        tree = await started(tmp_path)
        its_guardian = psutil.Process(int(runner.stdout.readline()))
        await until(lambda: any("backstop" in child.cmdline() for child in its_guardian.children()))
        tree |= {str(child.pid): child for child in its_guardian.children()}
        if while_ending:
            runner.kill()
            await until(lambda: not is_running(tree["plain"]))
        its_guardian.kill()
        runner.kill()
    await until(lambda: not survivors(tree), 30)


async def test_a_worker_that_a_killed_guardian_never_saw_is_found_by_its_mark(tmp_path, monkeypatch):
    change_guardian(monkeypatch, tmp_path, "os.pwrite = lambda *_: None")
    child = Guarded(stubborn.command(tmp_path))
    tree = await started(tmp_path)
    its_guardian = psutil.Process(child._guardian.pid)
    await until(lambda: any("backstop" in child.cmdline() for child in its_guardian.children()))
    its_guardian.kill()
    await until(lambda: not survivors(tree), 30)
    await child.stop()


async def test_the_tree_ends_while_every_write_to_a_disk_hangs(tmp_path, monkeypatch):
    hang = (
        "write = os.write; os.write = os.pwrite = lambda fd, *data: time.sleep(150 * fd) or write(fd, *data)"
    )
    change_guardian(monkeypatch, tmp_path, hang)
    child = Guarded(stubborn.command(tmp_path), log=tmp_path / "log", grace=0.2)
    tree = await started(tmp_path)
    os.kill(child._guardian.pid, signal.SIGTERM)
    with anyio.fail_after(30):
        assert await child.wait() == 0
    assert survivors(tree) == []
    await child.stop()
    assert child.output() == ""


async def test_nothing_is_left_of_a_runner_killed_during_start_up(tmp_path):
    with start_runner("die", tmp_path) as runner:
        session = int(runner.stdout.readline())
    await until(lambda: session not in guardian.table_from_proc(), 10)
    assert guardian.find_tree(session, {}) == {}
    pids = [int(path.read_text()) for path in tmp_path.iterdir() if path.name in stubborn.NAMES]
    assert not any(map(psutil.pid_exists, pids))


async def test_ctrl_c_reaches_only_the_runner(tmp_path):
    with start_runner("plain", tmp_path) as runner:
        tree = await started(tmp_path)
        runner.stdout.readline()
        os.killpg(runner.pid, signal.SIGINT)
        runner.stdout.readline()
        await anyio.sleep(0.3)
        assert survivors(tree) == list(stubborn.NAMES)
    await until(lambda: not survivors(tree), 10)


async def noted(child, tree):
    """Wait until the guardian has seen the whole tree."""
    pids = {process.pid for process in tree.values()}
    await until(lambda: pids <= dict(guardian.read_notes(child._notes).get("tree", ())).keys())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
async def test_the_tree_ends_when_the_guardian_is_hit(tmp_path, monkeypatch, number):
    monkeypatch.setattr(guarded, "_CONFIRM", 2)
    child = Guarded(stubborn.command(tmp_path), grace=0)
    tree = await started(tmp_path)
    await noted(child, tree)
    os.kill(child._guardian.pid, number)
    if number != signal.SIGSTOP:
        await child.wait()
    await child.stop()
    assert survivors(tree) == []
    assert not psutil.pid_exists(child._guardian.pid)


async def test_survivors_are_named_and_a_later_stop_tries_again(tmp_path, monkeypatch):
    child = Guarded(stubborn.command(tmp_path))
    tree = await started(tmp_path)
    await noted(child, tree)
    for process in psutil.Process(child._guardian.pid).children():
        if "backstop" in process.cmdline():
            process.kill()
    os.kill(child._guardian.pid, signal.SIGKILL)
    await child.wait()
    with monkeypatch.context() as patch:
        patch.setattr(guarded, "_CONFIRM", 0.1)
        patch.setattr(guardian, "signal_all", lambda *_: None)
        with pytest.raises(NotEnded, match=rf"kill -9 .*{tree['daemon'].pid}"):
            await child.stop()
    await child.stop()
    assert survivors(tree) == []


@pytest.mark.skipif(not os.access("/bin/ps", os.X_OK), reason="needs ps")
async def test_without_proc_or_a_subreaper_only_a_daemon_escapes(tmp_path, monkeypatch):
    """The code for macOS, run here."""
    change_guardian(monkeypatch, tmp_path, "sys.platform = 'other'")
    child = Guarded(stubborn.command(tmp_path), grace=0)
    tree = await started(tmp_path)
    daemon = tree.pop("daemon")
    try:
        await noted(child, tree)
        tree["server"].kill()  # now only the guardian's memory ties the worker in its own session to it
        assert await child.wait() == -signal.SIGKILL
        await child.stop()
        assert survivors(tree) == []
    finally:
        if is_running(daemon):
            daemon.kill()


def test_a_reused_process_id_is_not_taken_for_ours():
    started_at = guardian.table_from_proc()[os.getpid()].started
    assert os.getpid() in guardian.find_tree(-1, {os.getpid(): started_at})
    assert guardian.find_tree(-1, {os.getpid(): "earlier"}) == {}


async def test_secrets_are_hidden_even_when_written_in_pieces(tmp_path):
    parts = (b"a sw", b"ordfish b hf_abcdef sword")
    code = f"import os, time\nfor part in {parts}: os.write(1, part); time.sleep(0.1)"
    (tmp_path / "log").write_text("an earlier run\n")
    output = await output_of(code, log=tmp_path / "log", secrets=["swordfish"], env={"HF_TOKEN": "hf_abcdef"})
    assert output == "a [hidden] b [hidden] sword"
    assert (tmp_path / "log").read_text() == "an earlier run\n" + output


async def test_without_a_log_only_the_end_is_kept():
    child = Guarded([sys.executable, "-S", "-c", "for n in range(8000): print(n, 'x' * 600)"])
    await child.wait()
    assert os.fstat(child._log.fileno()).st_size < 1_200_000
    await child.stop()
    assert child.output().endswith(f"7999 {'x' * 600}\n")


async def test_a_full_log_does_not_block_the_command(tmp_path):
    (tmp_path / "log").symlink_to("/dev/full")
    child = Guarded([sys.executable, "-S", "-c", "print('x' * 10**6)"], log=tmp_path / "log")
    assert await child.wait() == 0
    await child.stop()


async def test_what_cannot_start_says_why(tmp_path):
    child = Guarded([str(tmp_path / "absent")])
    assert await child.wait() == 127
    await child.stop()
    assert "No such file" in child.output()
    with pytest.raises(SetupError, match="cannot be started"):
        Guarded(["true"], log=tmp_path)
