"""The spend cap, for calls and for rented time."""

import anyio
import pytest

from cliphive.actors.recorder import Recorder
from cliphive.actors.supervisors.spend import Spend
from cliphive.actors.tasks import open_nursery
from cliphive.contracts.errors import SpendCapReached
from cliphive.contracts.model import Usage
from cliphive.contracts.pods import RESERVE
from cliphive.runner.folder.read import money_of

from tests.support.method import plan_for
from tests.support.rig import MemoryServer, clip, no_threads, open_rig

__all__ = ["no_threads"]


async def analyze(server, run, cap, clips):
    plan = plan_for(strategy="direct")
    async with open_rig(server, run, cap=cap, sequences=32) as rig, open_nursery() as nursery:
        for number in range(clips):
            nursery.start_soon(rig.analyze, plan, clip(number))


async def test_calls_in_flight_never_pass_the_cap(tmp_path, no_threads, autojump_clock):
    server = MemoryServer(cost=0.04)
    with pytest.raises(SpendCapReached, match="--spend-cap"):
        await analyze(server, tmp_path, 1.0, clips=20)
    assert len(server.arrivals) == len(server.paid) == 22  # the most that fit $0.90
    assert server.peak_in_flight > 1
    assert money_of(tmp_path).total == pytest.approx(0.88)


async def test_a_cap_does_not_slow_calls_that_cost_nothing(tmp_path, no_threads, autojump_clock):
    server = MemoryServer()
    await analyze(server, tmp_path, 0.01, clips=4)
    assert server.peak_in_flight == 11  # all but the first, which showed the price


async def test_what_an_earlier_try_spent_counts():
    with pytest.raises(SpendCapReached):
        async with Spend(Recorder(), cap=1.0, spent=0.95).paying():
            pass


async def test_a_first_call_that_fails_lets_the_next_go(autojump_clock):
    spend = Spend(Recorder(), cap=1.0)

    async def call(seconds):
        with anyio.move_on_after(seconds):
            async with spend.paying():
                await anyio.sleep(2)
                spend.charge(Usage(cost=0.1))

    async with open_nursery() as nursery:
        nursery.start_soon(call, 1)
        await anyio.sleep(0.5)
        nursery.start_soon(call, 60)
    assert (spend.spent, anyio.current_time()) == (0.1, 3)


async def test_rented_time_stops_short_of_the_cap_and_is_all_recorded(autojump_clock):
    records = []
    spend = Spend(Recorder(records.append), cap=1.0)
    with pytest.raises(SpendCapReached):
        await spend.meter(lambda: 36.0, anyio.current_time)
    assert 1 - RESERVE - 0.02 < spend.spent <= 1 - RESERVE + 1e-9
    assert sum(record.data["usd"] for record in records) == pytest.approx(spend.spent)


async def test_the_last_part_of_a_second_is_charged_too(autojump_clock):
    records = []
    with anyio.move_on_after(2.5):
        await Spend(Recorder(records.append)).meter(lambda: 3600.0, anyio.current_time)
    assert [record.data for record in records] == [{"usd": pytest.approx(2.5), "estimated": True}]


async def test_a_pod_bills_while_the_laptop_sleeps(autojump_clock):
    spend = Spend(Recorder(), cap=1.0)
    with pytest.raises(SpendCapReached):
        await spend.meter(lambda: 1.0, lambda: 0.0 if anyio.current_time() < 5 else 7200.0)
    assert spend.spent == pytest.approx(2.0)


def test_an_abandoned_call_counts_at_the_highest_price_as_an_estimate():
    records = []
    spend = Spend(Recorder(records.append), cap=1.0, spent=0.2, highest_price=0.1)
    spend.charge_abandoned()
    assert spend.spent == pytest.approx(0.3)
    assert [record.data for record in records] == [{"usd": 0.1, "estimated": True}]
