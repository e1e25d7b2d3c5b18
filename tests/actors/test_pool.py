"""Several servers in memory behind one pool: who gets a clip, and what happens when one of them fails."""

import math
from collections import Counter
from contextlib import asynccontextmanager

import anyio
import pytest
from msgspec.structs import replace

from cliphive.actors.pool import WAIT_FOR_OTHERS
from cliphive.actors.tasks import open_nursery
from cliphive.contracts.errors import (
    AccessDenied,
    CallError,
    NotEnded,
    ServerLost,
    SetupError,
    SpendCapReached,
)
from cliphive.contracts.records import CallRecord, EventRecord

from tests.support.method import plan_for
from tests.support.rig import MemoryServer, clip, no_threads, open_rig, records_in

__all__ = ["no_threads"]
pytestmark = pytest.mark.usefixtures("no_threads")

PLAN = plan_for(strategy="direct", history="A1")
CALLS = 3
"""For each clip, one after another."""


def replicas(*seconds, **options):
    """Servers whose replies take so long."""
    servers = [MemoryServer(lambda request, each=each: each, **options) for each in seconds]
    for number, server in enumerate(servers):
        server.address, server.info = f"http://replica-{number}/v1", replace(server.info, models=("model",))
    return servers


async def analyze(rig, count, plan=PLAN):
    """Gives how many clips ended how."""
    outcomes = Counter()

    async def one(number):
        result = await rig.analyze(plan, clip(number))
        outcomes[result.outcome] += 1

    async with open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(one, number)
    return outcomes


@asynccontextmanager
async def after(seconds, action):
    async def act():
        await anyio.sleep(seconds)
        action()

    async with open_nursery() as nursery:
        nursery.start_soon(act)
        yield


def clips_on(server):
    return {arrival.clip for arrival in server.arrivals}


def bought(servers):
    return sum((server.paid for server in servers), Counter())


def notices(run):
    return [each.data["message"] for each in records_in(run, EventRecord) if each.name == "notice"]


def never_boots(server):
    server.boot_seconds = lambda: math.inf


def refuse(error):
    async def step():
        raise error

    return step


@pytest.mark.parametrize("slots", [None, 2])
@pytest.mark.parametrize("plan", [PLAN, plan_for()], ids=["in turn", "side by side"])
async def test_each_clip_stays_on_one_server_within_that_servers_budget(
    tmp_path, autojump_clock, plan, slots
):
    servers = replicas(1.0, 1.0, 1.0, 1.0, slots=slots)
    async with open_rig(servers, tmp_path, sequences=2) as rig:
        assert await analyze(rig, 24, plan) == {"finished": 24}
    counts = [len(clips_on(server)) for server in servers]
    assert (sum(counts), min(counts) >= 5, {server.peak_in_flight for server in servers}) == (24, True, {2})
    recorded = {(call.clip, call.server) for call in records_in(tmp_path, CallRecord)}
    assert recorded == {(name, server.address) for server in servers for name in clips_on(server)}


async def test_a_few_clips_spread_out_though_one_server_has_room_for_all(tmp_path, autojump_clock):
    servers = replicas(1.0, 1.0, 1.0)
    async with open_rig(servers, tmp_path, sequences=32) as rig:
        await analyze(rig, 6)
    assert [len(clips_on(server)) for server in servers] == [2, 2, 2]


async def test_a_slow_server_takes_few_clips_and_none_waits_for_it(tmp_path, autojump_clock):
    fast, slow = servers = replicas(1.0, 10.0)
    async with open_rig(servers, tmp_path, sequences=1) as rig:
        began = anyio.current_time()
        await analyze(rig, 11, plan_for(strategy="direct"))
        assert anyio.current_time() - began < 10 * CALLS + 2
    assert (len(clips_on(fast)), len(clips_on(slow))) == (10, 1)


async def test_recorded_clips_need_no_server_and_any_number_of_servers_resumes(tmp_path, autojump_clock):
    first, second = replicas(1.0, 1.0, 1.0), replicas(1.0, 1.0)
    async with open_rig(first, tmp_path) as rig:
        await analyze(rig, 6)
    async with open_rig(second, tmp_path) as rig:
        assert await analyze(rig, 8) == {"finished": 8}
    assert [len(clips_on(server)) for server in second] == [1, 1]
    assert set(bought(first + second).values()) == {1}


@pytest.mark.parametrize("slots", [None, 2])
@pytest.mark.parametrize(("death", "noticed_in"), [("exits", 0.5), ("lingers", 4.5), ("freezes", 6.0)])
async def test_a_lost_servers_clips_move_and_no_reply_is_bought_again(
    tmp_path, autojump_clock, death, noticed_in, slots
):
    dying, other = servers = replicas(1.0, 1.0, slots=slots)
    dying.death = death

    def strike():
        never_boots(dying)
        dying.boot_timeout = 500.0
        dying.die() if death != "freezes" else setattr(dying, "state", "frozen")

    async with open_rig(servers, tmp_path, stall=5.0) as rig, after(1.5, strike):
        struck = anyio.current_time() + 1.5
        assert await analyze(rig, 2) == {"finished": 2}
    (moved,) = clips_on(dying)
    first_there = next(arrival for arrival in other.arrivals if arrival.clip == moved)
    assert first_there.at - struck < noticed_in + 1  # and the other's call in flight
    assert (len(dying.paid), len(bought(servers)), set(bought(servers).values())) == (1, 2 * CALLS, {1})


async def test_a_restarted_server_rejoins(tmp_path, autojump_clock):
    restarted, _ = servers = replicas(1.0, 1.0)
    restarted.boot_seconds, restarted.boot_timeout = lambda: 0.2 if restarted.starts == 1 else 10.0, 60.0
    async with open_rig(servers, tmp_path, sequences=2) as rig, after(1.5, restarted.die):
        assert await analyze(rig, 30) == {"finished": 30}
    assert (restarted.starts, len(clips_on(restarted)) > 8) == (2, True)
    assert set(bought(servers).values()) == {1}


async def test_the_run_stops_only_when_all_are_lost(tmp_path, autojump_clock):
    first, second = servers = replicas(1.0, 1.0)
    async with open_rig(servers, tmp_path, restarts=0) as rig:
        first.die()
        assert await analyze(rig, 2) == {"finished": 2}
        second.die()
        with pytest.raises(ServerLost, match=r"None of the 2 servers is left\. .*replica-1.* exited"):
            await analyze(rig, 3)
    assert ["replica-0" in notice for notice in notices(tmp_path)] == [True]


async def test_calls_wait_for_a_server_that_still_boots_when_the_other_is_lost(tmp_path, autojump_clock):
    first, late = servers = replicas(1.0, 1.0)
    late.boot_seconds, late.boot_timeout = lambda: 100.0, 200.0
    async with open_rig(servers, tmp_path, restarts=0) as rig:
        assert anyio.current_time() < WAIT_FOR_OTHERS + 1
        async with after(1.5, first.die):
            assert await analyze(rig, 3) == {"finished": 3}
    assert (len(clips_on(first)), len(clips_on(late))) == (3, 3)


async def test_one_that_is_down_at_the_start_is_named_and_joins_when_it_is_up(tmp_path, autojump_clock):
    late, _ = servers = replicas(1.0, 1.0)
    late.boot_seconds = lambda: 20.0
    async with open_rig(servers, tmp_path, sequences=1) as rig:
        assert await analyze(rig, 20) == {"finished": 20}
    assert (late.starts, len(clips_on(late)) > 4) == (1, True)
    assert ["(replica 0) was not ready within 2 s" in notice for notice in notices(tmp_path)] == [True]


async def test_if_none_boots_all_are_ended(tmp_path, autojump_clock):
    servers = replicas(1.0, 1.0)
    for server in servers:
        never_boots(server)
    with pytest.raises(ServerLost, match=r"None of the 2 servers is left\. .* not ready"):
        async with open_rig(servers, tmp_path):
            pass
    assert [server.state for server in servers] == ["stopped"] * 2


async def test_a_refusal_comes_before_any_server_starts_and_a_host_that_is_not_free_stops_no_other(
    tmp_path, autojump_clock
):
    first, second = servers = replicas(1.0, 1.0)
    second.prepare = refuse(SetupError("No such program."))
    with pytest.raises(SetupError, match="No such program"):
        async with open_rig(servers, tmp_path):
            pass
    assert first.starts == 0

    del second.prepare
    first.start = refuse(SetupError("No pod is free."))
    async with open_rig(servers, tmp_path) as rig:
        assert await analyze(rig, 2) == {"finished": 2}
    assert notices(tmp_path) == ["The other servers go on without this one. No pod is free."]


@pytest.mark.parametrize("trouble", ["never boots", "dies"])
async def test_a_rented_server_that_is_given_up_is_ended_at_once(tmp_path, autojump_clock, trouble):
    rented, _ = servers = replicas(1.0, 1.0)
    rented.usd_per_hour = 1.0
    if trouble == "never boots":
        never_boots(rented)
    async with open_rig(servers, tmp_path, restarts=0) as rig:
        if trouble == "dies":
            rented.die()
        assert await analyze(rig, 2) == {"finished": 2}
        assert rented.state == "stopped"


UNLIKE = {
    "has the model other": {"models": ("other",)},
    "has the model other.gguf": {"weights": "other.gguf"},
    "differs in its program": {"kind": "vllm"},
    "differs in taking frame lists": {"frame_lists": True},
    "differs in the fields that it refuses": {"amended": {"seed": ""}},
}


@pytest.mark.parametrize("difference", UNLIKE)
@pytest.mark.parametrize("when", ["first", "second", "late", "back"])
async def test_a_server_that_is_unlike_the_others_gets_no_clip(tmp_path, autojump_clock, when, difference):
    odd, usual = servers = replicas(1.0, 1.0)
    odd.info = usual.info = replace(usual.info, weights="model.gguf")
    odd.boot_seconds, odd.boot_timeout = lambda: {"first": 0.0, "late": 10.0}.get(when, 1.0), 20.0
    changed = replace(odd.info, **UNLIKE[difference])
    odd.info = odd.info if when == "back" else changed
    if when in ("first", "second"):
        with pytest.raises(SetupError, match="servers must be alike"):
            async with open_rig(servers, tmp_path):
                pass
        return
    async with open_rig(servers, tmp_path, sequences=1, restarts=1) as rig:
        if when == "back":
            odd.info = changed
            odd.die()
            await anyio.sleep(0.1)
        assert await analyze(rig, 8) == {"finished": 8}
    assert (odd.arrivals, [difference in notice for notice in notices(tmp_path)]) == ([], [True])


@pytest.mark.parametrize("slots", [None, 2])
@pytest.mark.parametrize("restarts", [0, 3])
@pytest.mark.parametrize("death", ["exits", "lingers"])
async def test_a_clip_that_kills_every_server_it_meets_gets_two(
    tmp_path, autojump_clock, death, restarts, slots
):
    servers = replicas(1.0, 1.0, 1.0, slots=slots)
    for server in servers:
        server.poison, server.death = {"clip7"}, death
    async with open_rig(servers, tmp_path, sequences=3, restarts=restarts) as rig:
        assert await analyze(rig, 20) == {"finished": 19, "set_aside": 1}
    assert (sum(server.deaths for server in servers), set(bought(servers).values())) == (2, {1})


@pytest.mark.parametrize(
    ("error", "named"),
    [
        (CallError("500.", kind="server_error", status=500), "fails every call"),
        (AccessDenied("No credit."), "refuses us: No credit"),
    ],
)
async def test_a_server_that_is_up_but_answers_nothing_costs_no_clip_and_may_heal(
    tmp_path, autojump_clock, error, named
):
    broken, _ = servers = replicas(1.0, 1.0)
    broken.fault = lambda request: error
    heal = lambda: setattr(broken, "fault", lambda request: 1.0)  # noqa: E731
    async with open_rig(servers, tmp_path, sequences=2) as rig, after(30, heal):
        assert await analyze(rig, 40) == {"finished": 40}
    assert (broken.starts, len(broken.paid) > 10) == (1, True)
    assert [named in notice for notice in notices(tmp_path)] == [True]


async def test_a_passing_failure_moves_no_clip(tmp_path, autojump_clock):
    flaky, other = servers = replicas(1.0, 1.0)
    flaky.fault = lambda request: CallError("500.", kind="server_error") if len(flaky.arrivals) < 3 else 1.0
    async with open_rig(servers, tmp_path) as rig:
        assert await analyze(rig, 2) == {"finished": 2}
    assert clips_on(flaky).isdisjoint(clips_on(other))


async def test_a_key_that_all_refuse_stops_the_run(tmp_path, autojump_clock):
    servers = replicas(AccessDenied("No credit."), AccessDenied("No credit."))
    async with open_rig(servers, tmp_path) as rig:
        with pytest.raises(AccessDenied):
            await analyze(rig, 1)
    assert [len(server.arrivals) for server in servers] == [1, 1]


async def test_all_servers_share_one_spend_cap(tmp_path, autojump_clock):
    servers = replicas(1.0, 1.0, 1.0, cost=1.0)
    async with open_rig(servers, tmp_path, cap=10.0) as rig:
        with pytest.raises(SpendCapReached):
            await analyze(rig, 12)
    assert (sum(server.billed for server in servers), all(server.billed for server in servers)) == (8, True)


async def test_all_are_ended_though_some_cannot_be_and_each_of_those_is_named(tmp_path, autojump_clock):
    early, stuck, sound = servers = replicas(1.0, 1.0, 1.0)
    early.usd_per_hour, early.stop, stuck.stop = 1.0, refuse(NotEnded("pod a")), refuse(NotEnded("pod b"))
    outcomes = None
    with pytest.raises(NotEnded, match=r"^pod a\npod b$"):
        async with open_rig(servers, tmp_path, restarts=0) as rig:
            early.die()
            outcomes = await analyze(rig, 4)
    assert (outcomes, sound.state) == ({"finished": 4}, "stopped")
    assert "server_stopped" not in [each.name for each in records_in(tmp_path, EventRecord)]


async def test_a_complaint_is_told_at_once_since_the_run_may_be_about_to_end(tmp_path, autojump_clock):
    async with open_rig(replicas(0.1, 0.1), tmp_path, restarts=0) as rig:
        await analyze(rig, 1)
        rig.pool.complain(1, "froze")
        await anyio.sleep(0.001)
    assert ["(replica 1) froze" in notice for notice in notices(tmp_path)] == [True]
