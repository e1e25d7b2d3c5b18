"""Runners that share one server, and ``drain``, on trio and asyncio, over real sockets."""

import asyncio
import math
import threading
from contextlib import AsyncExitStack

import anyio
import pytest

from cliphive.actors.method import prompts
from cliphive.contracts.errors import (
    AccessDenied,
    Draining,
    RunStopped,
    ServerLost,
    SetupError,
    SpendCapReached,
)
from cliphive.contracts.records import CallRecord
from cliphive.runner import Experiment, open_runner, read_run
from cliphive.runner.folder.read import money_of
from cliphive.runner.runner import core_of
from cliphive.runner.testing import Fault, ScriptedServer
from cliphive.serve.hosts.attached import AttachedHost

from tests.support.library import clips, on_both, on_loops, own_server, running_servers, server
from tests.support.waiting import until

__all__ = ["clips", "server"]

PRICED = {
    "choices": [{"message": {"content": '{"status": "observed", "value": "yes"}'}, "finish_reason": "stop"}],
    "usage": {"cost": 0.01},
}


def about(topic, count=2, **settings):
    questions = [
        {
            "question_id": f"{topic}{number}",
            "text": f"Is {topic} seen in lane {number}?",
            "values": ["yes", "no"],
        }
        for number in range(count)
    ]
    return Experiment.load(questions=questions, **{"strategy": "direct", "video": "frames-2"} | settings)


def asked(server, topic):
    return [each for each in server.requests if f"Is {topic} seen" in each.text]


def idle(runner):
    now = runner.statistics()
    return now.clips_active == now.callers_waiting == now.calls_waiting == now.sequences_in_flight == 0


async def note(outcomes, name, runner, clip, priority=0):
    try:
        outcomes[name] = (await runner.analyze(clip, priority=priority)).outcome
    except RunStopped as error:
        outcomes[name] = error


@on_both
async def test_four_runners_keep_to_one_limit(clips):
    async def ask(topic, runner, clip):
        result = await runner.analyze(clip)
        assert [answer.question for answer in result.answers] == [f"{topic}{number}" for number in range(4)]

    with ScriptedServer(delay=0.03) as server:
        async with AsyncExitStack() as stack:
            owner = await stack.enter_async_context(
                open_runner(about("rain", 4, base_url=server.url, concurrency=3))
            )
            runners, before = {"rain": owner}, len(server.requests)
            for topic in ("snow", "fog", "ice"):
                runners[topic] = await stack.enter_async_context(open_runner(about(topic, 4), share=owner))
            assert len(server.requests) == before  # no probe
            async with anyio.create_task_group() as callers:
                for topic, runner in runners.items():
                    for clip in clips[:2]:
                        callers.start_soon(ask, topic, runner, clip)
            assert [runner.statistics().calls for runner in runners.values()] == [8] * 4
        assert server.peak_in_flight == 3


@on_both
async def test_closing_a_sharer_ends_its_clips_alone(server, clips):
    server.faults.append(Fault(containing="snow", hang=True))
    outcomes = {}
    async with (
        open_runner(about("rain", base_url=server.url, concurrency=2)) as owner,
        AsyncExitStack() as stack,
        anyio.create_task_group() as callers,
    ):
        async with open_runner(about("snow"), share=owner) as snow:
            fog = await stack.enter_async_context(open_runner(about("fog"), share=snow))
            callers.start_soon(note, outcomes, "snow", snow, clips[0])
            await until(lambda: len(asked(server, "snow")) == 2)
            callers.start_soon(note, outcomes, "fog", fog, clips[0])
            callers.start_soon(note, outcomes, "rain", owner, clips[0])
            await until(lambda: owner.statistics().calls_waiting == 4)
        with pytest.raises(RunStopped, match="closed"):
            async with open_runner(about("ice"), share=snow):
                pytest.fail("A closed runner was shared.")
    assert isinstance(outcomes.pop("snow"), RunStopped)
    assert outcomes == {"fog": "finished", "rain": "finished"}


@on_both
async def test_closing_the_owner_ends_sharers_in_other_tasks(clips, tmp_path):
    outcomes = {}

    async def tenant(topic):
        async with open_runner(about(topic, out=tmp_path / topic), share=owner) as sharer:
            await note(outcomes, topic, sharer, clips[0])
            await note(outcomes, f"{topic} again", sharer, clips[1])
        outcomes[f"{topic} left"] = None

    tasks = len(anyio.get_running_tasks())
    serve_cmd = own_server(tmp_path, faults=[{"containing": "lane", "hang": True}])
    async with anyio.create_task_group() as tenants:
        async with open_runner(about("rain", serve_cmd=serve_cmd)) as owner:
            for topic in ("snow", "fog", "ice"):
                tenants.start_soon(tenant, topic)
            await until(lambda: owner.statistics().sequences_in_flight == 6)
        assert not running_servers(tmp_path)
        assert not any(thread.name == "cliphive-recorder" for thread in threading.enumerate())
    assert sum(isinstance(each, RunStopped) for each in outcomes.values()) == 6
    assert len(outcomes) == 9
    await until(lambda: len(anyio.get_running_tasks()) == tasks)
    with pytest.raises(RunStopped, match="closed"):
        async with open_runner(about("ice"), share=owner):
            pytest.fail("A closed runner was shared.")


@on_loops("asyncio")
async def test_native_cancellation_at_any_point_leaks_nothing(server, clips):
    server.faults.append(Fault(containing="snow", hang=True))

    async def tenant():
        async with open_runner(about("snow"), share=owner) as sharer:
            await sharer.analyze(clips[0])

    async with open_runner(about("rain", base_url=server.url)) as owner:
        await owner.analyze(clips[0])
        tasks = len(asyncio.all_tasks())
        for pause in (0, 0.001, 0.003, 0.01, 0.02, 0.04, None):
            task = asyncio.create_task(tenant())
            await (asyncio.sleep(pause) if pause is not None else until(lambda: not idle(owner)))
            while task.cancel():  # noqa: ASYNC110 (again at every step of its clean-up)
                await asyncio.sleep(0)
            assert task.cancelled()
            await until(
                lambda: idle(owner) and not core_of(owner).sharers and len(asyncio.all_tasks()) <= tasks
            )
        assert (await owner.analyze(clips[1])).outcome == "finished"


@on_loops("trio")
async def test_a_sharer_may_repeat_the_owners_settings_and_not_contradict_them(server, clips, tmp_path):
    server.faults.append(Fault(containing="lane", body=PRICED))
    same = {"base_url": server.url, "concurrency": 2, "spend_cap": 5}
    others = {
        "model": "other",
        "base_url": "http://127.0.0.1:1/v1",
        "host": "runpod",
        "serve_cmd": "x SECRET",
    }
    async with open_runner(about("rain", **same)) as owner:
        for name, value in (others | {"spend_cap": 1, "concurrency": 8, "media_mb": 1, "stall": 9}).items():
            with pytest.raises(SetupError, match=f"differs in {name} from") as raised:
                async with open_runner(about("snow", **{name: value}), share=owner):
                    pytest.fail(f"{name} was ignored.")
            assert "SECRET" not in str(raised.value)
        for wrong in ({"share": about("rain")}, {"share": owner, "host": object()}):
            with pytest.raises(SetupError, match="share"):
                async with open_runner(about("snow"), **wrong):
                    pytest.fail("It opened.")
        with pytest.raises(SetupError, match="missing"):
            async with open_runner(Experiment.load(questions=tmp_path / "missing.json"), share=owner):
                pytest.fail("It opened.")
        same |= {"model": "scripted", "base_url": server.url.removesuffix("/v1")}
        async with open_runner(about("snow", max_tokens=77, video="frames-1", **same), share=owner) as snow:
            await snow.analyze(clips[0])
        await owner.analyze(clips[0])
    assert {(each.body["max_tokens"], len(each.media)) for each in asked(server, "snow")} == {(77, 1)}
    assert all(each.body["max_tokens"] != 77 and len(each.media) == 2 for each in asked(server, "rain"))


@on_loops("asyncio")
async def test_each_records_its_own_calls_under_one_cap_that_outlasts_a_restart(server, clips, tmp_path):
    server.faults.append(Fault(containing="lane", body=PRICED))
    heard = []
    experiment = about("rain", 1, base_url=server.url, spend_cap=0.065, out=tmp_path / "rain")
    async with open_runner(experiment, on_record=heard.append) as owner:
        await owner.analyze(clips[0])
        for _ in range(2):  # the second is replayed
            async with open_runner(about("snow", out=tmp_path / "snow"), share=owner) as snow:
                await snow.analyze(clips[0])
        async with open_runner(about("fog", 1), share=owner) as fog:
            await fog.analyze(clips[0])
            assert (fog.statistics().usd, owner.statistics().usd) == pytest.approx((0.01, 0.04))
    assert sum(isinstance(record, CallRecord) for record in heard) == 1
    assert [money_of(tmp_path / name).total for name in ("rain", "snow")] == pytest.approx([0.01, 0.02])
    assert [len(read_run(tmp_path / name).clips) for name in ("rain", "snow")] == [1, 1]
    async with open_runner(experiment) as owner, open_runner(about("ice"), share=owner) as ice:
        with pytest.raises(SpendCapReached):
            await ice.analyze(clips[0])
    assert len(asked(server, "ice")) == 1  # the fifth call, and the last that fits


@on_loops("trio")
async def test_sharers_with_one_out_buy_a_reply_once_and_leave_no_file_each(server, clips, tmp_path):
    outcomes = {}
    async with open_runner(about("rain", base_url=server.url)) as owner:
        async with (
            open_runner(about("snow", out=tmp_path), share=owner) as one,
            open_runner(about("snow", out=tmp_path), share=owner) as twin,
            open_runner(about("fog", out=tmp_path), share=owner) as other,
            anyio.create_task_group() as callers,
        ):
            for number, runner in enumerate((one, twin, other)):
                callers.start_soon(note, outcomes, number, runner, clips[0])
        assert one.folder == twin.folder != other.folder
        files = set(tmp_path.rglob("*.jsonl"))
        async with open_runner(about("snow", out=tmp_path), share=owner) as later:
            await note(outcomes, 3, later, clips[0])
    assert list(outcomes.values()) == ["finished"] * 4
    assert len(asked(server, "snow")) == 2
    assert files == set(tmp_path.rglob("*.jsonl"))


@on_loops("trio")
async def test_a_sharers_profile_may_not_need_another_launch(server, tmp_path):
    (profile := tmp_path / "long.toml").write_text("context = 65536")
    async with open_runner(about("rain"), host=AttachedHost(server.url, None, None)) as owner:
        with pytest.raises(SetupError, match="long would start the server otherwise"):
            async with open_runner(about("snow", profile=profile), share=owner):
                pytest.fail("The context was ignored.")


@on_loops("trio")
async def test_one_tenants_refusals_stop_no_other(server, clips):
    async with open_runner(about("rain", base_url=server.url)) as owner:
        async with open_runner(about("snow"), share=owner) as snow:
            server.faults[:] = [Fault(containing="snow", status=400)]
            assert (await snow.analyze(clips[0])).outcome == "failed"
            server.faults[:] = [Fault(containing="snow", status=403)]
            with pytest.raises(AccessDenied):
                await snow.analyze(clips[0])
        assert (await owner.analyze(clips[0])).outcome == "finished"

        server.faults[:] = [Fault(status=401)]  # but the key is everyone's, and a new sharer does not try it
        with pytest.raises(AccessDenied):
            await owner.analyze(clips[0])
        with pytest.raises(AccessDenied):
            async with open_runner(about("fog"), share=owner) as fog:
                await fog.analyze(clips[0])
        assert not asked(server, "fog")


@on_loops("asyncio")
async def test_one_tenants_clip_that_crashes_the_server_stops_no_other(clips, tmp_path):
    outcomes = {}
    serve_cmd = own_server(tmp_path, delay=0.05, faults=[{"containing": "snow", "exit": 1}])
    async with (
        open_runner(about("rain", serve_cmd=serve_cmd)) as owner,
        open_runner(about("snow", 1), share=owner) as snow,
        open_runner(about("fog"), share=owner) as fog,
    ):
        async with anyio.create_task_group() as callers:
            for name, runner in {"rain": owner, "snow": snow, "fog": fog}.items():
                callers.start_soon(note, outcomes, name, runner, clips[0])
        assert outcomes == {"rain": "finished", "snow": "set_aside", "fog": "finished"}
        assert (await fog.analyze(clips[1])).outcome == "finished"
        assert fog.statistics().restarts == 2


@on_loops("trio")
async def test_a_lost_server_names_no_tenants_clip_to_another(clips, tmp_path):
    heard = []
    serve_cmd = own_server(tmp_path, faults=[{"containing": "snow", "exit": 1}])
    async with (
        open_runner(about("rain", serve_cmd=serve_cmd, restarts=0), on_record=heard.append) as owner,
        open_runner(about("snow", 1), share=owner) as snow,
    ):
        with pytest.raises(ServerLost):
            await snow.analyze(clips[0], clip_id="claim-of-smith")
        with pytest.raises(ServerLost) as raised:
            await owner.analyze(clips[1])
    assert "smith" not in f"{raised.value} {heard}"


@on_loops("trio")
async def test_a_lost_server_shows_its_log_to_the_operator_and_to_no_tenant(clips, tmp_path, caplog):
    serve_cmd = "echo prompt: Was Smith drunk; " + own_server(
        tmp_path, faults=[{"containing": "snow", "exit": 1}]
    )
    async with (
        open_runner(about("rain", serve_cmd=serve_cmd, restarts=0)) as owner,
        open_runner(about("snow", 1), share=owner) as snow,
    ):
        with pytest.raises(ServerLost, match="exited with status 1") as raised:
            await snow.analyze(clips[0])
    assert "Smith" not in str(raised.value)
    assert "Smith" in str(raised.value.__cause__) and "Smith" in caplog.text


@on_loops("trio")
async def test_opening_a_sharer_compiles_no_template_and_starts_no_writer(server):
    async with open_runner(about("rain", base_url=server.url)) as owner:
        before = prompts._compiled.cache_info().misses, prompts._named_in.cache_info().misses
        async with open_runner(about("snow"), share=owner) as snow:
            assert core_of(snow).context.decoder.threads is core_of(owner).context.decoder.threads
            assert not any(thread.name == "cliphive-recorder" for thread in threading.enumerate())
        assert before == (prompts._compiled.cache_info().misses, prompts._named_in.cache_info().misses)


@on_both
async def test_priority_holds_across_runners(clips):
    outcomes = {}
    with ScriptedServer(delay=0.05) as server:
        async with (
            open_runner(about("rain", 4, base_url=server.url, concurrency=1)) as owner,
            open_runner(about("snow"), share=owner) as snow,
            anyio.create_task_group() as callers,
        ):
            with pytest.raises(SetupError, match="whole number"):
                await snow.analyze(clips[0], priority="high")
            for number in range(40):
                callers.start_soon(note, outcomes, number, owner, clips[number % 8])
            await until(lambda: asked(server, "rain"))
            async with snow.stream(clips[0], priority=1) as records:
                assert [record async for record in records][-1].outcome == "finished"
            assert len(outcomes) < 20
            callers.cancel_scope.cancel()


@on_both
async def test_drain_finishes_what_was_taken_in_and_refuses_the_rest(server, clips):
    go, outcomes, drained = anyio.Event(), {}, []

    async def held(clip):
        await go.wait()
        await clip.interview()

    async def drain():
        drained.append(await owner.drain(math.inf))

    async with (
        open_runner(about("rain", base_url=server.url, queue=1), strategy=held) as owner,
        open_runner(about("snow"), share=owner, strategy=held) as snow,
    ):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(note, outcomes, "rain", owner, clips[0])
            tasks.start_soon(note, outcomes, "snow", snow, clips[0])
            await until(lambda: owner.statistics().clips_active and snow.statistics().clips_active)
            tasks.start_soon(note, outcomes, "waiting", owner, clips[1])
            await until(lambda: owner.statistics().callers_waiting)
            tasks.start_soon(drain)
            await until(lambda: outcomes)
            assert isinstance(outcomes.pop("waiting"), Draining)
            for runner in (owner, snow):
                with pytest.raises(Draining, match="takes no new clips") as raised:
                    await runner.analyze(clips[2])
                assert raised.value.retryable
                with pytest.raises(Draining):
                    async with open_runner(about("fog"), share=runner):
                        pytest.fail("A draining runner was shared.")
            assert not drained
            go.set()
        assert (drained, outcomes) == ([True], {"rain": "finished", "snow": "finished"})
        assert await owner.drain(0)


@on_both
async def test_a_sharers_drain_cancels_its_own_late_clips(server, clips):
    server.faults.append(Fault(containing="snow", hang=True))
    outcomes = {}
    async with open_runner(about("rain", base_url=server.url)) as owner:
        async with open_runner(about("snow"), share=owner) as snow, anyio.create_task_group() as callers:
            for wrong in (-1, math.nan, "30", None):
                with pytest.raises(SetupError, match="number of seconds"):
                    await snow.drain(wrong)
            callers.start_soon(note, outcomes, "snow", snow, clips[0])
            await until(lambda: asked(server, "snow"))
            assert not await snow.drain(0.05)
            assert idle(snow)
        assert isinstance(outcomes["snow"], Draining)
        assert (await owner.analyze(clips[0])).outcome == "finished"
