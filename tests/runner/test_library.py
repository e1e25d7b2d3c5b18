"""``open_runner`` inside someone else's service, on trio and asyncio, over real sockets and processes."""

import asyncio
import hashlib
import json
import logging
import subprocess
import sys
import tempfile
from contextlib import aclosing

import anyio
import pytest

from cliphive.contracts.errors import QueueFull, RunStopped, ServerLost, SetupError, UnreadableClip
from cliphive.contracts.records import AnswerRecord, CallRecord, ClipRecord
from cliphive.runner import open_runner, read_run
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support.library import (
    QUESTIONS,
    clips,
    load,
    on_both,
    on_loops,
    own_server,
    running_servers,
    server,
    started_servers,
)
from tests.support.waiting import until

__all__ = ["clips", "load", "server"]


def asked(server):
    return [each for each in server.requests if any(q["text"] in each.text for q in QUESTIONS)]


def hang(server, **which):
    server.faults.append(Fault(hang=True, **{"containing": "falls from"} | which))


def idle(runner):
    now = runner.statistics()
    return now.clips_active == now.callers_waiting == now.calls_waiting == now.sequences_in_flight == 0


async def raising(kind, function, *arguments):
    with pytest.raises(kind):
        await function(*arguments)


@on_both
async def test_paths_and_bytes_give_the_same_answers_and_store_nothing(
    server, load, clips, tmp_path, monkeypatch
):
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setattr(tempfile, "tempdir", str(empty))
    for name in ("HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(empty))
    video = clips[0].read_bytes()
    async with open_runner(load(base_url=server.url)) as runner:
        results = [await runner.analyze(each) for each in (clips[0], str(clips[0]), video, memoryview(video))]
        named = await runner.analyze(bytearray(video), clip_id="사고 1")
        totals = runner.statistics()
    by_hash = hashlib.sha256(video).hexdigest()[:16]
    assert [each.clip for each in (*results, named)] == ["clip00", "clip00", by_hash, by_hash, "사고 1"]
    assert [answer.question for answer in named.answers] == ["weather", "light"]
    assert all(each.answers == named.answers and each.outcome == "finished" for each in results)
    assert (totals.clips_finished, totals.calls, totals.server_up) == (5, 10, True)
    assert list(empty.iterdir()) == []


@on_both
async def test_bad_input_gets_our_own_error_and_harms_nothing(server, load, clips, tmp_path):
    async def listener(record): ...

    async with open_runner(load(base_url=server.url, queue=1)) as runner:
        for bad in (b"", b"no video", tmp_path / "gone.mp4", tmp_path, "", "a\0b"):
            with pytest.raises(UnreadableClip) as caught:
                await runner.analyze(bad)
            assert "cliphive-clip-" not in str(caught.value)
        for clip, options in ((None, {}), (clips[0], {"clip_id": 7}), (clips[0], {"on_record": listener})):
            with pytest.raises(SetupError):
                await runner.analyze(clip, **options)
        with pytest.raises(UnreadableClip):
            async with runner.stream(b"no video"):
                pytest.fail("it was taken in")
        assert (await runner.analyze(clips[0], wait=False)).outcome == "finished"


@on_both
async def test_many_tasks_share_one_limiter(load, clips):
    with ScriptedServer(delay=0.05) as server:
        async with open_runner(load(base_url=server.url, concurrency=3)) as runner:
            async with anyio.create_task_group() as tasks:
                for clip in clips * 2:
                    tasks.start_soon(runner.analyze, clip)
            assert runner.statistics().clips_finished == 16
            assert idle(runner)
    assert 1 < server.peak_in_flight <= 3


@on_both
async def test_records_stream_as_they_happen_even_from_a_generator(server, load, clips):
    async def answers(clip):
        async with runner.stream(clip) as records:
            async for record in records:
                if isinstance(record, AnswerRecord):
                    yield record.answer

    async with open_runner(load(base_url=server.url)) as runner:
        async with runner.stream(clips[0]) as records:
            whole = [record async for record in records]
        assert [type(record) for record in whole].count(CallRecord) == 2
        assert isinstance(whole[-1], ClipRecord)
        hang(server)
        async with aclosing(answers(clips[1])) as coming:
            assert (await anext(coming)).question == "light"
            assert not idle(runner)
        assert idle(runner)


@on_both
async def test_cancelling_one_clip_harms_no_other_and_loses_no_reply(server, load, clips, tmp_path):
    async with open_runner(load(base_url=server.url, out=tmp_path / "run")) as runner:
        hang(server, times=1)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(runner.analyze, clips[0])
            await until(lambda: runner.statistics().calls == 1 and len(asked(server)) == 2)
            assert (await runner.analyze(clips[1])).outcome == "finished"
            tasks.cancel_scope.cancel()
        assert idle(runner)
        assert (await runner.analyze(clips[0])).outcome == "finished"
    assert len(asked(server)) == 5


@on_loops("asyncio")
async def test_a_caller_may_be_cancelled_natively_at_any_step(server, load, clips):
    async with open_runner(load(base_url=server.url, concurrency=1, queue=1)) as runner:
        for step in range(20):
            task = asyncio.create_task(runner.analyze(clips[0].read_bytes()))
            await asyncio.sleep(step / 500)
            while task.cancel():  # noqa: ASYNC110
                await asyncio.sleep(0)
            await asyncio.gather(task, return_exceptions=True)
        assert (await runner.analyze(clips[1])).outcome == "finished"
        assert idle(runner)


@on_both
async def test_a_full_queue_pushes_back_or_refuses(server, load, clips):
    async with open_runner(load(base_url=server.url, queue=1)) as runner, anyio.create_task_group() as tasks:
        hang(server, times=1)
        async with runner.stream(clips[0]):
            await until(lambda: len(asked(server)) == 2)
            with pytest.raises(QueueFull):
                await runner.analyze(clips[1], wait=False)
            tasks.start_soon(runner.analyze, clips[1])
            await until(lambda: runner.statistics().callers_waiting == 1)
        await until(lambda: runner.statistics().clips_finished == 1)


@on_both
async def test_an_attached_servers_outage_fails_the_waiting_calls_and_ends(server, load, clips):
    async with open_runner(load(base_url=server.url, restarts=0, boot_timeout=1)) as runner:
        server.faults.append(Fault(exit=1))
        with anyio.fail_after(60):
            try:
                # The call's attempts can run out before the server is given up.
                assert (await runner.analyze(clips[0])).retryable
            except ServerLost as error:
                assert server.url in str(error)
        await until(lambda: not runner.statistics().server_up)
        with pytest.raises(ServerLost):
            async with runner.stream(clips[0]) as records:
                _ = [record async for record in records]
        with ScriptedServer(port=server.port):
            await until(lambda: runner.statistics().server_up)
            assert (await runner.analyze(clips[0])).outcome == "finished"


@on_both
async def test_an_own_server_is_restarted_and_all_of_it_is_logged(load, clips, tmp_path, caplog):
    crash = {"containing": "falls from", "exit": 0, "once_file": str(tmp_path / "crashed")}
    with caplog.at_level(logging.INFO, "cliphive"):
        async with open_runner(load(serve_cmd=own_server(tmp_path, faults=[crash]))) as runner:
            assert (await runner.analyze(clips[0])).outcome == "finished"
            assert runner.statistics().restarts == 1
    assert (len(started_servers(tmp_path)), running_servers(tmp_path)) == (2, [])
    logged = [record.fields for record in caplog.records if record.name == "cliphive"]
    assert " ".join(each["event"] for each in logged if each["event"] != "call_retry") == (
        "server_starting server_ready opened server_restart server_ready clip_ended closed server_stopped"
    )
    retry = next(each for each in logged if each["event"] == "call_retry")
    assert (retry["clip"], retry["kind"], retry["attempt"]) == ("clip00", "connection", 1)


@on_both
async def test_the_blocks_own_exception_comes_back_unchanged(server, load):
    for mine in (KeyError("mine"), ExceptionGroup("mine", [KeyError("inner")]), SystemExit(7)):
        mine.__cause__ = cause = OSError("why")
        with pytest.raises(type(mine)) as caught:
            async with open_runner(load(base_url=server.url)):
                raise mine
        got = caught.value
        assert (got.args, got.__cause__) == (mine.args, cause)
        if not isinstance(mine, ExceptionGroup):  # any of trio's cancel scopes copies a group
            assert (got, got.__context__) == (mine, None)


@on_both
async def test_a_start_that_fails_raises_our_bare_error(load, tmp_path):
    with pytest.raises(ServerLost, match="out of luck"):
        async with open_runner(load(serve_cmd="echo out of luck {port}; exit 1")):
            pass
    with pytest.raises(SetupError, match="bucket"):
        async with open_runner(load(serve_cmd=own_server(tmp_path), delivery={"files": "s3"})):
            pass
    assert started_servers(tmp_path) == []


@on_both
async def test_a_listener_that_raises_costs_no_reply(server, load, clips, tmp_path, caplog):
    def broken(record):
        raise RuntimeError("for all")

    def picky(record):
        if isinstance(record, CallRecord):
            raise KeyError("for one")

    experiment = load(base_url=server.url, out=tmp_path / "run", history="A1")
    async with open_runner(experiment, on_record=broken) as runner:
        with pytest.raises(KeyError, match="for one"):
            await runner.analyze(clips[0], on_record=picky)
        assert (await runner.analyze(clips[0])).outcome == "finished"
    assert len(asked(server)) == 2
    assert "listener_failed" in caplog.text


@on_both
async def test_closing_ends_the_clips_of_outside_tasks_and_refuses_more(server, load, clips):
    async def stream(clip):
        async with runner.stream(clip) as records:
            _ = [record async for record in records]

    async with anyio.create_task_group() as outside:
        async with open_runner(load(base_url=server.url, queue=2)) as runner:
            hang(server)
            for function, clip in zip((runner.analyze, stream) * 2, clips, strict=False):
                outside.start_soon(raising, RunStopped, function, clip)
            await until(lambda: runner.statistics().callers_waiting == 2 and len(asked(server)) == 4)
        assert idle(runner)
    for function in (runner.analyze, runner.canary, stream):
        with pytest.raises(RunStopped, match="closed"):
            await function(clips[0])


@pytest.mark.parametrize("when", ["booting", "cleaning up"])
@on_loops("asyncio")
async def test_native_cancels_leave_no_server(when, load, tmp_path):
    command = own_server(tmp_path, deaf=True, boot_seconds=600 if when == "booting" else 0)
    leaving = asyncio.Event()

    async def service():
        async with open_runner(load(serve_cmd=command, out=tmp_path / "run")):
            leaving.set()

    task = asyncio.create_task(service())
    await until(lambda: started_servers(tmp_path) and (when == "booting" or leaving.is_set()))
    for _ in range(2):
        assert running_servers(tmp_path)
        assert task.cancel()
        await asyncio.sleep(0.05)
    while task.cancel():  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    assert task.cancelled()
    assert running_servers(tmp_path) == []
    assert read_run(tmp_path / "run").events[-1].name == "server_stopped"
    assert asyncio.all_tasks() == {asyncio.current_task()}


@on_both
async def test_two_runners_are_independent(server, load, clips, tmp_path):
    experiment = load(base_url=server.url, out=tmp_path / "run")
    async with open_runner(experiment) as first:
        with ScriptedServer() as other:
            async with open_runner(load(base_url=other.url)) as second:
                await second.analyze(clips[0])
        assert (first.statistics().calls, asked(server)) == (0, [])
        assert (await first.analyze(clips[0])).outcome == "finished"


@on_both
async def test_a_run_folder_pays_once_and_keeps_two_videos_of_one_name_apart(server, load, clips, tmp_path):
    experiment = load(base_url=server.url, out=tmp_path / "run")
    async with open_runner(experiment) as runner, anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(runner.analyze, clips[0])
    async with open_runner(experiment) as runner:
        await runner.analyze(clips[0])
        assert len(asked(server)) == 2
        other = await runner.analyze(clips[1], clip_id="clip00")
    stored = read_run(str(tmp_path / "run"))
    assert {name: len(clip.answers) for name, clip in stored.clips.items()} == {"clip00": 2, other.clip: 2}
    assert other.clip.startswith("clip00-")


@pytest.mark.parametrize(("kind", "requests"), [("vllm", 2), ("plain", 4)])
async def test_more_votes_cost_only_the_new_ones(kind, requests, load, clips, tmp_path):
    with ScriptedServer(kind=kind, reply=lambda request: {"status": "unknown", "value": None}) as server:
        for n, reuse in ((3, None), (5, tmp_path / "3")):
            server.requests.clear()
            experiment = load(base_url=server.url, out=tmp_path / str(n), n=n, vote="unanimous", reuse=reuse)
            async with open_runner(experiment) as runner:
                result = await runner.analyze(clips[0])
    assert [len(answer.votes) for answer in result.answers] == [5, 5]
    assert (len(asked(server)), sum(each.body.get("n", 1) for each in asked(server))) == (requests, 4)
    calls = read_run(tmp_path / "5").clips["clip00"].calls.values()
    assert sorted(call.sample for call in calls if call.reused_from) == [0, 0, 1, 1, 2, 2]
    assert len({(call.item, call.seed) for call in calls}) == 10


@on_both
async def test_the_canary_runs_only_when_asked(server, load, clips):
    async with open_runner(load(base_url=server.url)) as runner:
        assert asked(server) == []
        report = await runner.canary(clips[0].read_bytes())
    assert (report.failures, report.checks[0].result) == ([], "ok")


GUEST = """
import json, logging, os, signal, sys, threading
import anyio, structlog
from cliphive.runner import Experiment, open_runner

def state():
    loggers = [logging.root, logging.getLogger("cliphive")]
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    logs = [(each.level, list(each.handlers)) for each in loggers]
    return dict(os.environ), handlers, logs, structlog.is_configured()

async def main():
    before, on_loop = state(), []
    experiment = Experiment.load("probe12", base_url=sys.argv[2])
    def audit(event, details):
        if event == "import" and threading.current_thread() is threading.main_thread():
            on_loop.append(details[0])
    sys.addaudithook(audit)
    async with open_runner(experiment) as runner:
        result = await runner.analyze(sys.argv[3])
        assert state() == before
    imported = sorted(set(on_loop) & set(sys.modules))
    print(json.dumps([result.outcome, runner.statistics().failed_attempts, imported]))

anyio.run(main, backend=sys.argv[1])
"""


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_a_fresh_process_is_left_as_it_was_and_its_loop_imports_nothing_slow(backend, server, clips):
    server.faults.append(Fault(nth=2, status=500))
    command = [sys.executable, "-W", "error", "-c", GUEST, backend, server.url, str(clips[0])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert done.stderr == ""
    outcome, failed_attempts, imported = json.loads(done.stdout)
    assert (outcome, failed_attempts) == ("finished", 1)
    quick = {"anyio", *sys.stdlib_module_names}
    assert [name for name in imported if name.partition(".")[0] not in quick] == []
