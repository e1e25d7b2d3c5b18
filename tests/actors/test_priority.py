"""Who goes first, and that nobody starves, on the virtual clock."""

import pytest
import trio

from cliphive.actors.limiter import Budget, Limiter
from cliphive.actors.lines import MOST_OVERTAKES, PriorityLimiter
from cliphive.actors.tasks import open_nursery
from cliphive.runner import Experiment, Runner
from cliphive.runner.core import Core

from tests.actors.test_limiter import assert_empty, call, clip, hold, kv, seeded_schedule, together, visit
from tests.support import rig
from tests.support.method import plan_for
from tests.support.rig import no_threads

__all__ = ["no_threads", "seeded_schedule"]

ROUND = MOST_OVERTAKES + 1


async def borrow(limiter, priority):
    async with limiter.holding(priority):
        began = trio.current_time()
        await trio.sleep(1)
    return began


async def test_higher_goes_first_and_equals_in_order(autojump_clock):
    limiter = PriorityLimiter(1)
    assert await together(*(borrow(limiter, each) for each in (0, -1, 0, 2, 1, 2))) == [0, 5, 4, 1, 3, 2]
    assert limiter.borrowed_tokens == limiter.tasks_waiting == 0


async def test_one_turn_in_nine_goes_to_the_longest_waiting(autojump_clock):
    limiter = PriorityLimiter(1)
    began = await together(*(borrow(limiter, each) for each in [0] * 4 + [1] * 40))
    assert began[:4] == [0, ROUND, 2 * ROUND, 3 * ROUND] == [0, 9, 18, 27]


async def test_a_waiter_cancelled_as_it_gets_its_token_passes_it_on(autojump_clock):
    limiter = PriorityLimiter(1)
    async with trio.open_nursery() as nursery, limiter.holding():
        nursery.start_soon(borrow, limiter, 1)
        await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    assert limiter.borrowed_tokens == limiter.tasks_waiting == 0


async def test_an_urgent_clip_passes_the_door_admission_and_waiting_calls(autojump_clock):
    limiter = Limiter(Budget(sequences=4, decode_ahead=2))
    batch = [visit(limiter, clip(), [call()] * 20) for _ in range(40)]
    *_, urgent = await together(*batch, visit(limiter, clip(), [call()] * 6, priority=1))
    assert urgent == [1] * 4 + [2] * 2  # as soon as the calls in flight have ended
    assert_empty(limiter)


async def test_an_urgent_clip_waits_once_and_not_at_every_question(autojump_clock):
    limiter = Limiter(Budget(sequences=4))
    urgent = visit(limiter, clip(), *[[call()]] * 4, pause=0.25, priority=1)
    _, sent = await together(visit(limiter, clip(), [call()] * 40), urgent)
    assert sent == [1, 2.25, 3.5, 4.75]


@pytest.mark.parametrize("budget", [kv(1500), Budget(slots=1), Budget(media_bytes=1)])
async def test_an_urgent_clip_lets_those_finish_that_hold_its_room(autojump_clock, budget):
    limiter = Limiter(budget)
    batch = [visit(limiter, clip(), [call()], [call()], [call()]) for _ in range(3)]
    first, second, _, urgent = await together(*batch, visit(limiter, clip(), [call()], priority=1))
    assert (first, urgent, second) == ([0, 1, 2], [3], [4, 5, 6])


async def test_an_urgent_clip_asks_ahead_though_others_wait(autojump_clock):
    limiter = Limiter(Budget(sequences=4))
    async with trio.open_nursery() as nursery, limiter.seat(clip()) as usual:
        nursery.start_soon(visit, limiter, clip(), [call()] * 20)
        await trio.testing.wait_all_tasks_blocked()
        async with limiter.seat(clip(), priority=1) as urgent:
            assert (usual.spare(), urgent.spare()) == (0, 4)


@pytest.mark.parametrize("calls_each", [1, 3, 1000])
async def test_endless_urgent_clips_starve_nobody(autojump_clock, calls_each):
    limiter = Limiter(Budget(sequences=1, decode_ahead=2))

    async def flood():
        while True:
            await visit(limiter, clip(), [call()] * calls_each, priority=1)

    async with trio.open_nursery() as nursery:
        async with limiter.seat(clip()) as admitted:
            await hold(admitted, call())
            for _ in range(20):
                nursery.start_soon(flood)
            for _ in range(3):
                await trio.sleep(0.5)
                asked = trio.current_time()
                assert await hold(admitted, call()) - asked <= ROUND
        if calls_each < 1000:  # it finds at most 20 at the door, and 2 more waiting for admission
            asked = trio.current_time()
            (sent,) = await visit(limiter, clip(), [call()])
            assert 0 < sent - asked <= (21 + 3) * ROUND * calls_each
        nursery.cancel_scope.cancel()
    assert_empty(limiter)


@pytest.mark.parametrize(
    ("queue", "priority", "least", "most"), [(256, 1, 0, 2), (4, 1, 1, 4), (256, 0, 38, 40)]
)
async def test_a_runner_takes_an_urgent_clip_past_forty(
    tmp_path, no_threads, autojump_clock, queue, priority, least, most
):
    ended = []

    async def analyze(number, priority):
        await trio.sleep(0.05 * (number == 40))
        await runner.analyze(rig.clip(number), priority=priority)
        ended.append(number)

    async with rig.open_rig(rig.MemoryServer(), tmp_path, sequences=2) as opened, open_nursery() as nursery:
        runner = Runner(core := Core(Experiment(queue=queue), opened.pool, nursery))
        core.begin(plan_for(strategy="direct"), opened.context)
        await together(*(analyze(number, 0) for number in range(40)), analyze(40, priority))
    assert least <= ended.index(40) <= most
