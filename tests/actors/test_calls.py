"""Calls on their way to a server in memory: retries, batches, deadlines, outages, replay and reuse."""

import math
import shutil
from itertools import pairwise

import anyio
import pytest
from msgspec.structs import replace

from cliphive.actors.tasks import gravest, open_nursery
from cliphive.contracts.errors import (
    AccessDenied,
    CallError,
    ClipError,
    NotEnded,
    RunStopped,
    ServerLost,
    UnreadableClip,
)
from cliphive.contracts.model import Request
from cliphive.contracts.records import CallRecord, FailureRecord, MediaRecord
from cliphive.serve.retry import ATTEMPTS, ATTEMPTS_WHEN_TOLD

from tests.support.method import plan_for
from tests.support.rig import FRAMES, MemoryServer, clip, decode, no_threads, open_rig, records_in

__all__ = ["no_threads"]
pytestmark = pytest.mark.usefixtures("no_threads")

ASK = Request(purpose="predicate", text="Rain?", max_tokens=8, temperature=0.7, seed=100)


def in_turn(*faults):
    left = iter(faults)
    return lambda request: next(left, None)


def always(kind, **details):
    return lambda request: CallError("No.", kind=kind, **details)


async def sample(server, run, samples=range(1), **options):
    async with open_rig(server, run, **options) as rig, rig.calls() as calls:
        return await calls.sample(ASK, FRAMES, samples)


async def gather(*works):
    """Each one's result, or the error of ours that it raised."""
    outcomes = [None] * len(works)

    async def run(index, work):
        try:
            outcomes[index] = await work
        except (ClipError, RunStopped) as error:
            outcomes[index] = error

    async with open_nursery() as nursery:
        for index, work in enumerate(works):
            nursery.start_soon(run, index, work)
    return outcomes


@pytest.mark.parametrize("kind", ["server_error", "overloaded", "connection", "bad_response"])
async def test_a_retryable_failure_has_a_budget_and_a_record_each(kind, tmp_path, autojump_clock):
    server = MemoryServer(always(kind))
    with pytest.raises(CallError):
        await sample(server, tmp_path)
    assert len(server.arrivals) == ATTEMPTS >= 3
    assert server.arrivals[-1].at - server.arrivals[0].at < 15
    failures = records_in(tmp_path, FailureRecord)
    assert [(each.kind, each.attempt) for each in failures] == [(kind, n + 1) for n in range(ATTEMPTS)]
    assert [each.retry_in is None for each in failures] == [False] * (ATTEMPTS - 1) + [True]


@pytest.mark.parametrize("kind", ["refused", "too_long", "roles"])
async def test_a_hopeless_request_is_sent_once(kind, tmp_path, autojump_clock):
    server = MemoryServer(always(kind))
    with pytest.raises(CallError):
        await sample(server, tmp_path)
    assert len(server.arrivals) == 1


@pytest.mark.parametrize(("told", "attempts"), [(5, ATTEMPTS_WHEN_TOLD), (200, 3), (86_400, 1)])
async def test_retry_after_is_honoured_within_a_budget(told, attempts, tmp_path, autojump_clock):
    server = MemoryServer(always("overloaded", retry_after=told))
    with pytest.raises(CallError):
        await sample(server, tmp_path)
    assert len(server.arrivals) == attempts
    assert all(told <= b.at - a.at <= told * 1.25 + 0.2 for a, b in pairwise(server.arrivals))


async def test_a_call_in_back_off_holds_no_sequence(tmp_path, autojump_clock):
    server = MemoryServer(in_turn(CallError("No.", kind="server_error", retry_after=30)))
    async with open_rig(server, tmp_path, sequences=1) as rig, rig.calls() as calls:
        first, second = await gather(*(calls.sample(replace(ASK, text=text), FRAMES) for text in "ab"))
    assert server.arrivals[1].at - server.arrivals[0].at < 1
    assert {first[0].attempts, second[0].attempts} == {1, 2}


async def test_an_upload_that_fails_is_retried_like_a_call(tmp_path, autojump_clock):
    server = MemoryServer()
    async with open_rig(server, tmp_path) as rig, rig.calls() as calls:

        async def fail_once(media, profile):
            del server.attach
            raise CallError("The store is down.", kind="connection")

        server.attach = fail_once
        (call,) = await calls.sample(ASK, FRAMES)
    assert (call.attempts, len(server.arrivals)) == (2, 1)


@pytest.mark.parametrize(
    ("abilities", "requests"),
    [
        ({"max_n": 8}, [(100, 5)]),
        ({"max_n": 2}, [(100, 2), (102, 2), (104, 1)]),
        ({"max_n": 1}, [(seed, 1) for seed in range(100, 105)]),
        ({"max_n": 8, "ignores_n": True}, [(100 + index, 5 - index) for index in range(5)]),
    ],
)
async def test_samples_are_batched_with_distinct_seeds(abilities, requests, tmp_path, autojump_clock):
    server = MemoryServer(**abilities)
    records = await sample(server, tmp_path, range(5))
    assert sorted((each.request.seed, each.n) for each in server.arrivals) == requests
    assert [(each.sample, each.seed) for each in records] == [(index, 100 + index) for index in range(5)]
    assert len({each.key for each in records}) == 5
    assert sum(each.usage is not None for each in records) == len(requests)


async def test_a_failure_is_never_replayed_and_wastes_no_other_sample(tmp_path, autojump_clock):
    server = MemoryServer(lambda request: CallError("No.", kind="refused") if request.seed == 101 else 5.0)
    with pytest.raises(CallError):
        await sample(server, tmp_path, range(3))
    healed = MemoryServer(max_n=8)
    assert len(await sample(healed, tmp_path, range(3))) == 3
    assert [(each.request.seed, each.n) for each in healed.arrivals] == [(101, 1)]


async def test_a_recorded_call_needs_neither_server_nor_decoding(tmp_path, autojump_clock):
    first = await sample(MemoryServer(), tmp_path)
    server = MemoryServer()
    assert await sample(server, tmp_path) == first
    assert (server.arrivals, len(records_in(tmp_path, MediaRecord))) == ([], 1)


async def test_equal_calls_at_once_are_paid_once(tmp_path, autojump_clock):
    server = MemoryServer()
    async with open_rig(server, tmp_path) as rig, rig.calls() as calls:
        first, second = await gather(calls.sample(ASK, FRAMES), calls.sample(ASK, FRAMES))
    assert first == second
    assert len(server.arrivals) == 1


async def test_reuse_buys_only_the_new_votes_and_stands_alone(tmp_path, autojump_clock):
    old, new, server = tmp_path / "old", tmp_path / "new", MemoryServer(max_n=8)
    lent = await sample(MemoryServer(max_n=8), old, range(3))
    records = await sample(server, new, range(5), reuse=old)
    assert [(each.request.seed, each.n) for each in server.arrivals] == [(103, 2)]
    assert [each.reused_from for each in records] == [str(old)] * 3 + [None] * 2
    assert [each.reply for each in records[:3]] == [each.reply for each in lent]

    shutil.rmtree(old)
    assert await sample(server, new, range(5)) == records
    assert len(server.arrivals) == 1
    (media,) = records_in(new, MediaRecord)
    assert all((new / "media" / name).is_file() for name in media.files)


async def test_time_in_our_queue_counts_toward_no_deadline(tmp_path, autojump_clock):
    server, plan = MemoryServer(lambda request: 10.0), plan_for(strategy="direct")
    async with open_rig(server, tmp_path, sequences=1, call_timeout=11) as rig:
        results = await gather(*(rig.analyze(plan, clip(n), deadline=31) for n in range(8)))
    assert [result.outcome for result in results] == ["finished"] * 8
    assert max(call.queue_seconds for call in records_in(tmp_path, CallRecord)) > 31


async def test_waiting_for_a_decoding_thread_counts_toward_no_deadline(tmp_path, autojump_clock):
    async def occupy():
        async with rig.context.decoder.threads.holding():
            await anyio.sleep(100)

    async with open_rig(MemoryServer(), tmp_path, threads=1) as rig:
        _, result = await gather(occupy(), rig.analyze(plan_for(strategy="direct"), deadline=5))
    assert result.outcome == "finished"


async def test_a_clip_past_its_deadline_fails_and_keeps_its_answers(tmp_path, autojump_clock):
    async with open_rig(MemoryServer(lambda request: 10.0), tmp_path, sequences=1) as rig:
        result = await rig.analyze(plan_for(strategy="direct"), deadline=25)
    assert (result.outcome, len(result.answers)) == ("failed", 2)
    assert "within 25 s" in result.error


async def test_frames_that_cannot_be_decoded_are_tried_once(tmp_path, autojump_clock):
    tries = []

    def damaged(spec):
        if spec is FRAMES:
            return decode(spec)
        tries.append(spec)
        raise UnreadableClip("Damaged.")

    async with open_rig(MemoryServer(), tmp_path, decode=damaged) as rig, rig.calls() as calls:
        frames = replace(FRAMES, width=32)
        errors = await gather(*(calls.sample(replace(ASK, text=text), frames) for text in "abc"))
    assert ([type(error) for error in errors], len(tries)) == ([UnreadableClip] * 3, 1)


async def test_a_refused_key_awaits_replies_on_their_way_and_may_heal(tmp_path, autojump_clock):
    server = MemoryServer(in_turn(2.0, AccessDenied("No credit.")))
    async with open_rig(server, tmp_path) as rig:
        with pytest.raises(AccessDenied):
            await rig.analyze(plan_for(strategy="direct"))
        assert len(records_in(tmp_path, CallRecord)) == len(server.arrivals) - 1 >= 1
        await anyio.sleep(60)
        assert (await rig.analyze(plan_for(strategy="direct"))).outcome == "finished"


def test_everything_that_was_not_ended_is_named():
    error = gravest(ExceptionGroup("", [NotEnded("pod a"), ServerLost("gone"), NotEnded("pod b")]))
    assert (type(error), str(error)) == (NotEnded, "pod a\npod b")


async def test_a_brief_refusal_does_not_end_an_outage(tmp_path, autojump_clock):
    server = MemoryServer()
    async with open_rig(server, tmp_path, restarts=0) as rig:
        server.die()
        await anyio.sleep(1)
        rig.pool.refused(rig.pool.servers[0], AccessDenied("No credit."))
        await anyio.sleep(60)
        with anyio.fail_after(60), pytest.raises(ServerLost):
            await rig.pool.wait_open()


@pytest.mark.parametrize("trouble", ["die", "freeze"])
async def test_restarts_are_counted_in_a_window(trouble, tmp_path, autojump_clock):
    server, plan = MemoryServer(), plan_for(strategy="direct", history="A1")
    async with open_rig(server, tmp_path, stall=5, restarts=1, restart_window=100) as rig:
        server.fault = in_turn(trouble)
        assert (await rig.analyze(plan, clip(0))).outcome == "finished"
        server.fault = in_turn(trouble)
        with pytest.raises(ServerLost, match="--restarts 1 is used up"):
            await rig.analyze(plan, clip(1))
        await anyio.sleep(120)
        assert (await rig.analyze(plan, clip(1))).outcome == "finished"
    assert (server.starts, server.state) == (3, "stopped")


async def test_boots_that_outlast_the_window_keep_no_call_waiting_for_ever(tmp_path, autojump_clock):
    server = MemoryServer(in_turn("die"))
    async with open_rig(server, tmp_path, restarts=2, restart_window=3) as rig:
        server.boot_seconds = lambda: math.inf
        with anyio.fail_after(60), pytest.raises(ServerLost):
            await rig.analyze(plan_for())


async def test_a_strategys_task_group_hides_no_error(tmp_path, autojump_clock):
    def raising(error):
        async def strategy(clip):
            async with anyio.create_task_group():
                raise error

        return plan_for(function=strategy)

    async with open_rig(MemoryServer(), tmp_path) as rig:
        assert (await rig.analyze(raising(KeyError("mine")))).error == "KeyError: 'mine'"
        with pytest.raises(ServerLost):
            await rig.analyze(raising(ServerLost("Gone.")))


@pytest.mark.parametrize("rank", range(4))
async def test_a_nursery_raises_its_gravest_error_bare(rank):
    errors = [NotEnded("Billing."), KeyError("mine"), RunStopped("Stop."), ClipError("A."), ClipError("B.")]

    async def fail(error):
        raise error

    with pytest.raises(type(errors[rank])):
        async with open_nursery() as nursery:
            for error in reversed(errors[rank:]):
                nursery.start_soon(fail, error)
