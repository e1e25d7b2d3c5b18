"""A service through outages and deploys: true health, a start with the model down, and several workers."""

import dataclasses
import json
import math
import socket
from contextlib import AsyncExitStack

import anyio
import pytest

from cliphive.contracts.errors import (
    CostUnknown,
    Draining,
    RunStopped,
    ServerNotReady,
    SetupError,
    SpendCapReached,
    StorageError,
)
from cliphive.runner import Experiment, open_runner, read_run, score
from cliphive.runner.cli.export import export
from cliphive.runner.cli.status import status
from cliphive.runner.folder.locks import holding_records
from cliphive.runner.runner import core_of
from cliphive.runner.testing import Fault, ScriptedServer

from tests.support.library import QUESTIONS, clips, load, on_both, own_server, running_servers, server
from tests.support.waiting import until

__all__ = ["clips", "load", "server"]

REWORDED = [QUESTIONS[0] | {"text": "What falls from the clouds?"}, QUESTIONS[1]]


@pytest.fixture
def quick(monkeypatch):
    for name in ("pod.LOCAL_PATIENCE", "pod.RECOVERY_PAUSE", "health.QUIET_BEFORE_PROBING"):
        monkeypatch.setattr(f"cliphive.actors.supervisors.{name}", 0.1)


def asked(server):
    return [each for each in server.requests if "main colour" not in each.text]


def files(run):
    return sorted(path.name for path in (run / "records").iterdir())


@pytest.mark.parametrize("kind", ["plain", "vllm"])
async def test_health_follows_an_idle_server_and_buys_nothing(kind, load, clips, quick):
    with ScriptedServer(kind=kind) as first:
        async with open_runner(load(base_url=first.url)) as runner:
            first.stop()
            await until(lambda: runner.statistics().restarts == 1)
            assert not (runner.ready or runner.statistics().server_up)
            with ScriptedServer(kind=kind, port=first.port) as second:
                await runner.wait_ready()
                assert (runner.statistics().server_up, second.requests) == (True, [])
                assert (await runner.analyze(clips[0])).outcome == "finished"


@pytest.mark.parametrize("change", [{"model": "other"}, {"api_key": "rotated"}])
async def test_an_idle_server_with_another_model_or_key_is_not_ready(change, load, clips, quick, monkeypatch):
    monkeypatch.setattr("cliphive.actors.supervisors.health.LISTING_PAUSE", 0.1)
    monkeypatch.setattr("cliphive.actors.pool.DRAIN_SECONDS", 0.5)  # for twice which a refusal stands
    with ScriptedServer(kind="vllm") as server:
        async with open_runner(load(base_url=server.url)) as runner:
            script, bought = server.script, len(server.requests)
            server.script = dataclasses.replace(script, **change)
            await until(lambda: not runner.ready)
            server.script = script
            await runner.wait_ready()
            assert len(server.requests) == bought
            assert (await runner.analyze(clips[0])).outcome == "finished"


async def test_a_runner_is_not_ready_until_its_folder_is_back(server, load, clips, tmp_path):
    async with open_runner(load(base_url=server.url, out=tmp_path / "out")) as runner:
        away = (tmp_path / "out").rename(tmp_path / "away")
        with pytest.raises(StorageError):
            await runner.analyze(clips[0])
        assert not runner.ready
        away.rename(tmp_path / "out")
        await runner.wait_ready()
        assert (await runner.analyze(clips[0])).outcome == "finished"


async def test_a_tag_that_runs_out_of_time_leaves_the_verdict(server, clips):
    server.faults.append(Fault(containing=QUESTIONS[0]["text"], hang=True))
    experiment = Experiment.load(base_url=server.url, tags=QUESTIONS[:1], strategy="direct", deadline=4)
    async with open_runner(experiment) as runner:
        result = await runner.analyze(clips[0])
    assert (result.outcome, result.lacks_tags, result.verdict.next) == ("failed", True, None)


async def test_a_gateway_with_nothing_behind_it_is_down(server, load, quick, monkeypatch):
    async with open_runner(load(base_url=server.url)) as runner:
        monkeypatch.setattr(server, "_ready_at", math.inf)  # every route answers 503
        await until(lambda: not runner.statistics().server_up)


async def test_an_idle_server_that_hangs_is_down(server, load, quick, monkeypatch):
    async with open_runner(load(base_url=server.url)) as runner:
        for name in ("PROBE_TIMEOUT", "DESCRIBE_TIMEOUT"):
            monkeypatch.setattr(f"cliphive.actors.supervisors.health.{name}", 0.2)
        server.stop()
        with socket.create_server(("127.0.0.1", server.port)):  # it takes connections, and never answers
            await until(lambda: not runner.statistics().server_up)


@pytest.mark.parametrize(("fault", "is_outage"), [({"status": 503}, True), ({"hang": True}, False)])
async def test_a_clip_that_runs_out_of_time_says_whose_fault_that_was(fault, is_outage, server, load, clips):
    async with open_runner(load(base_url=server.url, deadline=2)) as runner:
        server.faults.append(Fault(**fault))
        result = await runner.analyze(clips[0])
    assert (result.outcome, result.retryable) == ("failed", is_outage)
    assert ("server is down" in result.error, "--clip-deadline" in result.error) == (is_outage, not is_outage)


@on_both
async def test_a_runner_and_its_sharer_start_while_the_model_is_down(load, clips, tmp_path, quick):
    with ScriptedServer(boot_seconds=600) as booting:
        experiment = load(base_url=booting.url, boot_timeout=0.1, restarts=0, out=tmp_path / "out")
        async with (
            open_runner(experiment, wait=False) as owner,
            open_runner(load(questions=REWORDED, out=tmp_path / "out"), share=owner) as sharer,
        ):
            await until(lambda: str(core_of(owner).pool.latest_error))
            for runner in (owner, sharer):
                assert not (runner.ready or runner.statistics().server_up or runner.statistics().usd)
                with pytest.raises(ServerNotReady, match=r"not ready yet.*Check that a server") as caught:
                    await runner.analyze(clips[0])
                assert caught.value.retryable
            with pytest.raises(SetupError):
                async with open_runner(load(questions=[{"text": "No id?"}]), share=owner):
                    pass
            booting.stop()
            with ScriptedServer(port=booting.port):
                await owner.wait_ready()
                for runner in (sharer, owner):
                    assert (await runner.analyze(clips[0])).outcome == "finished"
                await owner.drain(0)
                assert not (owner.ready or sharer.ready)
    assert (owner.folder, sharer.folder) == (tmp_path / "out", tmp_path / "out" / "condition-2")
    with pytest.raises(RunStopped, match="closed"):
        await owner.wait_ready()


async def test_an_own_server_that_fails_to_start_is_started_again(load, tmp_path, quick):
    mark = tmp_path / "tries"
    command = f"echo >> {mark}; [ $(wc -l < {mark}) -gt 2 ] || exit 1; {own_server(tmp_path)}"
    async with open_runner(load(serve_cmd=command, restarts=1), wait=False) as runner:
        await runner.wait_ready()
    assert (mark.read_text().count("\n"), running_servers(tmp_path)) == (3, [])


async def test_a_failed_start_shows_callers_nothing_of_the_servers_log(load, clips, caplog):
    async with open_runner(load(serve_cmd="echo in /home/smith {port}; exit 1"), wait=False) as runner:
        await until(lambda: "smith" in caplog.text)
        with pytest.raises(ServerNotReady, match="exited with status 1") as caught:
            await runner.analyze(clips[0])
    assert ("smith" in str(caught.value), "smith" in str(caught.value.__cause__)) == (False, True)


@on_both
async def test_what_waiting_cannot_mend_is_raised(load):
    with ScriptedServer(api_key="another") as server:
        with pytest.raises(SetupError):
            async with open_runner(load(base_url=server.url, questions=[{"text": "No id?"}]), wait=False):
                pytest.fail("it was entered")
        with pytest.raises(SetupError, match="401"):
            async with open_runner(load(base_url=server.url), wait=False) as runner:
                await runner.wait_ready()
        with pytest.raises(SetupError, match="401"):
            await runner.analyze(b"")


@on_both
async def test_workers_share_a_folder_its_ids_and_its_replies(server, load, clips, tmp_path, monkeypatch):
    monkeypatch.setattr("cliphive.runner.folder.locks.LOCK_PATIENCE", 0.0)
    out, names = tmp_path / "out", {}

    async def claim(runner, clip):
        names[clip] = (await runner.analyze(clip, clip_id="claim")).clip

    for _ in range(2):  # the second time, all is replayed
        async with AsyncExitStack() as stack:
            experiment = load(base_url=server.url, out=out)
            workers = [await stack.enter_async_context(open_runner(experiment)) for _ in range(3)]
            async with anyio.create_task_group() as tasks:
                for runner, clip in zip(workers, clips, strict=False):
                    tasks.start_soon(claim, runner, clip)
                    tasks.start_soon(runner.analyze, clips[7])
            with pytest.raises(SetupError, match="Another runner"), holding_records(out, (1, 2)):
                pass
        assert len(asked(server)) == 4 * len(QUESTIONS)
    stored = read_run(out)
    assert {name: stored.manifest.clips[name].path for name in names.values()} == {
        name: str(clip) for clip, name in names.items()
    }
    assert [len(clip.answers) for clip in stored.clips.values() if clip.finished] == [2] * 4
    assert [name for name in files(out) if name != "1-of-2.jsonl"] == [
        "0-of-1.jsonl",
        "worker-1.jsonl",
        "worker-2.jsonl",
    ]
    assert list((out / ".under-way").iterdir()) == []


async def test_one_cap_holds_for_all_workers_conditions_and_sharers(load, clips, tmp_path):
    message = {"content": json.dumps({"status": "unknown"})}
    body = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": {"cost": 0.01}}

    async def spend_all(runner, name):
        with pytest.raises(SpendCapReached):
            for number in range(100):
                await runner.analyze(clips[0], clip_id=f"{name}-{number}")
        assert (runner.ready, runner.statistics().server_up) == (False, True)
        with pytest.raises(SpendCapReached):
            await runner.wait_ready()

    with ScriptedServer(faults=[Fault(body=body)]) as server:
        settings = {"base_url": server.url, "out": tmp_path / "out", "spend_cap": 0.6}
        async with (
            open_runner(load(**settings)) as one,
            open_runner(load(**settings)) as two,
            open_runner(load(questions=REWORDED, **settings)) as three,
            open_runner(load(questions=QUESTIONS[:1], out=tmp_path / "out"), share=one) as sharer,
            anyio.create_task_group() as tasks,
        ):
            assert one.ready and sharer.ready
            for number, runner in enumerate([one, two, three, sharer] * 2):
                tasks.start_soon(spend_all, runner, number)
    assert 40 <= len(server.requests) <= 60


async def test_a_runner_whose_cap_cannot_be_kept_is_not_ready(server, load, clips):
    async with open_runner(load(base_url=server.url, spend_cap=1)) as runner:
        with pytest.raises(CostUnknown):
            await runner.analyze(clips[0])
        assert not runner.ready


async def test_a_changed_condition_gets_a_folder_and_a_roll_back_finds_its_own(
    server, load, clips, tmp_path, capsys
):
    out = tmp_path / "out"
    old, new = (load(base_url=server.url, out=out, questions=each) for each in (QUESTIONS, REWORDED))
    async with open_runner(old) as first, open_runner(new) as second:  # neither has an answer yet
        for runner in (first, second):
            await runner.analyze(clips[0])
    for experiment, folder in ((new, out / "condition-2"), (old, out)):
        async with open_runner(experiment) as runner:
            assert (await runner.analyze(clips[0])).to_dict()["provenance"]["bought"]["calls"] == 0
            assert runner.folder == folder
    server.stop()
    for model, name in (("another", "condition-3"), ("scripted", "")):  # only the server can tell of this one
        with ScriptedServer(port=server.port, model=model):
            async with open_runner(old) as runner:
                assert (await runner.analyze(clips[0])).outcome == "finished"
                assert runner.folder == out / name

    assert read_run(out).later == [out / "condition-2", out / "condition-3"]
    status(out, json=True)
    report = json.loads(capsys.readouterr().out)
    assert [(each["state"], each["calls"]) for each in (report, *report["later"])] == [("finished", 2)] * 3
    export(out)
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [row["run"] for row in rows[::2]] == ["out", "out/condition-2", "out/condition-3"]
    (gold := tmp_path / "gold.csv").write_text("clip,question,value\nclip00,weather,rain\n")
    assert any(str(out / "condition-3") in warning for warning in score(out, gold=gold).warnings)


async def test_a_folder_with_no_answers_is_used_again(server, load, tmp_path):
    for questions in (QUESTIONS, REWORDED):
        async with open_runner(
            load(base_url=server.url, out=tmp_path / "out", questions=questions)
        ) as runner:
            assert runner.folder == tmp_path / "out"


@on_both
async def test_nobody_waits_for_a_model_that_is_down_once_the_runner_is_closed_or_draining(load, clips):
    with ScriptedServer(boot_seconds=600) as booting, anyio.fail_after(30):
        async with open_runner(load(base_url=booting.url), wait=False) as owner:
            async with open_runner(load(), share=owner) as closed:
                pass
            for wait in (closed.wait_ready, lambda: closed.analyze(clips[0])):
                with pytest.raises(RunStopped, match="closed"):
                    await wait()
            async with open_runner(load(), share=owner) as sharer:
                assert await owner.drain(30)
                for runner in (owner, sharer):
                    with pytest.raises(Draining):
                        await runner.wait_ready()
                    with pytest.raises(Draining):
                        await runner.analyze(clips[0])


async def test_a_sharer_that_the_server_turns_out_not_to_suit_says_so(load, server, monkeypatch, caplog):
    monkeypatch.setattr(server, "_ready_at", math.inf)
    async with (
        open_runner(load(base_url=server.url), wait=False) as owner,
        open_runner(load(model="another"), share=owner) as sharer,
    ):
        monkeypatch.undo()
        with pytest.raises(SetupError, match="differs in model"):
            await sharer.wait_ready()
        assert owner.ready
        assert "will never be ready. This experiment differs in model" in caplog.text
