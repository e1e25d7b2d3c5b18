"""The limiter's rules, one at a time, on the virtual clock."""

import asyncio
import random
from contextlib import AsyncExitStack

import msgspec
import pytest
import trio

from cliphive.actors.limiter import Budget, Limiter
from cliphive.contracts.calls import CallNeed, ClipNeed
from cliphive.contracts.model import Load, Usage


@pytest.fixture(autouse=True)
def seeded_schedule(monkeypatch):
    """trio runs ready tasks in a random order, which moves a learned limit by a call or two."""
    monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
    monkeypatch.setattr(trio._core._run, "_r", random.Random(0))


def clip(prefix=1000, media=1):
    return ClipNeed(prefix_tokens=prefix, call_tokens=100, media_bytes=media)


def call(prefix=1000, n=1, name="video", max_tokens=34):
    """With the defaults, 100 KV tokens beyond the prefix: 50 of text, 34 of output and a block."""
    return CallNeed(prefix=name, prefix_tokens=prefix, tail_tokens=50, max_tokens=max_tokens, sequences=n)


def kv(tokens, **budget):
    """A budget of which exactly this many KV tokens are usable."""
    return Budget(kv_tokens=round(tokens / 0.95 + 0.5), **budget)


async def hold(seat, need, seconds=1.0, usage=None):
    """Make one call, and return when it was let go."""
    async with seat.call(need) as permit:
        sent = trio.current_time()
        await trio.sleep(seconds)
        permit.settle(usage or Usage())
    return sent


async def together(*jobs):
    """Run coroutines at once, started in this order, and return their results."""
    results = {}

    async def run(index, job, task_status):
        task_status.started()
        results[index] = await job

    async with trio.open_nursery() as nursery:
        for index, job in enumerate(jobs):
            await nursery.start(run, index, job)
            await trio.testing.wait_all_tasks_blocked()
    return [results[index] for index in range(len(jobs))]


async def visit(limiter, need, *waves, pause=0.0, priority=0):
    """A clip that sends each wave of calls at once. Returns when each call was let go."""
    sent = []

    async def one(seat, each):
        sent.append(await hold(seat, each))

    async with limiter.seat(need, priority) as seat:
        for wave in waves:
            async with trio.open_nursery() as nursery:
                for each in wave:
                    nursery.start_soon(one, seat, each)
            await trio.sleep(pause)
    return sorted(sent)


def assert_empty(limiter):
    now = msgspec.structs.asdict(limiter.statistics())
    held = ["in_flight", "kv_tokens", "cold_tokens", "media_bytes", "waiting_calls"]
    held += ["waiting_clips", "decoding_clips", "admitted_clips"]
    assert {name: now[name] for name in held} == dict.fromkeys(held, 0)


async def test_each_sample_takes_a_sequence(autojump_clock):
    limiter = Limiter(Budget(sequences=6))
    assert await visit(limiter, clip(), [call(n=3)] * 3) == [0, 0, 1]
    assert limiter.statistics().peak_in_flight == 6


async def test_a_prefix_counts_once_and_each_call_its_tail(autojump_clock):
    limiter = Limiter(kv(1500))
    assert await visit(limiter, clip(), [call()] * 6) == [0] * 5 + [1]
    assert limiter.statistics().waited == {"kv_tokens": 1}


async def test_a_clip_keeps_its_room_between_turns(autojump_clock):
    limiter = Limiter(kv(2000))
    first, second = (visit(limiter, clip(), [call()], [call()], pause=10) for _ in range(2))
    assert await together(first, second) == [[0, 11], [22, 33]]


async def test_warm_calls_go_before_a_clip_that_asked_earlier(autojump_clock):
    limiter = Limiter(Budget(sequences=1))
    async with limiter.seat(clip()) as warm, limiter.seat(clip()) as cold:
        assert await together(hold(warm, call()), hold(cold, call()), hold(warm, call())) == [0, 2, 1]


async def test_small_clips_do_not_overtake_a_large_one(autojump_clock):
    limiter = Limiter(kv(3000))
    visits = (visit(limiter, clip(size), [call(size)]) for size in (1000, 2500, 100, 500))
    assert await together(*visits) == [[0], [1], [1], [2]]


@pytest.mark.parametrize(
    ("budget", "need", "each"),
    [
        (kv(3000), clip(9000), call(9000)),
        (Budget(sequences=4), clip(), call(n=9)),
        (Budget(media_bytes=10), clip(media=99), call()),
        (Budget(batched_tokens=20), clip(9000), call(9000)),
    ],
)
async def test_what_is_larger_than_a_budget_runs_alone(autojump_clock, budget, need, each):
    limiter = Limiter(budget)
    visits = visit(limiter, clip(), [call()]), visit(limiter, need, [each]), visit(limiter, clip(), [call()])
    assert await together(*visits) == [[0], [1], [2]]


async def test_an_oversized_call_of_an_admitted_clip_runs_alone(autojump_clock):
    limiter = Limiter(kv(3000))
    async with limiter.seat(clip()) as one, limiter.seat(clip()) as other:
        await hold(one, call())
        assert await together(hold(other, call(), 5), hold(one, call(9000)), hold(other, call())) == [1, 6, 7]


async def test_an_idle_prefix_is_released_and_a_longer_one_counts_its_difference(autojump_clock):
    limiter = Limiter(kv(10_000))
    async with limiter.seat(clip(1200)) as seat:
        async with seat.call(call(1000)), seat.call(call(1200)):
            assert limiter.statistics().kv_tokens == 1200 + 200
            async with seat.call(call(700, name="window")):
                assert limiter.statistics().kv_tokens == 1200 + 700 + 300
        assert limiter.statistics().kv_tokens == 1200 + 100


async def test_only_a_few_clips_decode_ahead_and_replayed_ones_need_no_call(autojump_clock):
    limiter = Limiter(kv(1500, decode_ahead=2))
    async with trio.open_nursery() as nursery:
        for _ in range(50):
            nursery.start_soon(visit, limiter, clip(), [call()])
        await trio.sleep(0.5)
        now = limiter.statistics()
        assert (now.admitted_clips, now.decoding_clips, now.waiting_clips) == (1, 2, 47)
        for _ in range(50):
            nursery.start_soon(visit, limiter, clip())
    assert trio.current_time() == 50
    assert_empty(limiter)


async def test_clips_with_one_call_each_fill_the_sequences(autojump_clock):
    limiter = Limiter(Budget(sequences=100, decode_ahead=2))
    async with trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(visit, limiter, clip(), [call()])
    assert (trio.current_time(), limiter.statistics().peak_in_flight) == (2, 100)


async def test_cold_tokens_drain_as_the_server_computes_them(autojump_clock):
    limiter = Limiter(Budget(batched_tokens=25))  # 1,600 tokens may be outstanding
    limiter.observe(Load())

    async def metrics():
        await trio.sleep(3)
        limiter.observe(Load(prompt_tokens=5000, cached_tokens=4700))
        await trio.sleep(1)
        limiter.observe(Load(prompt_tokens=5200, cached_tokens=4700))

    async with limiter.seat(clip()) as one, limiter.seat(clip()) as other:
        sent = await together(hold(one, call(), 60), hold(other, call()), hold(one, call()), metrics())
    assert sent[:3] == [0, 4, 0]


async def test_a_clip_keeps_one_slot_and_sends_one_call_at_a_time(autojump_clock):
    limiter = Limiter(Budget(slots=2))
    sent = {name: [] for name in "abc"}

    async def ask(name, seat):
        async with seat.call(call()) as permit:
            sent[name].append((trio.current_time(), permit.slot, seat.spare()))
            await trio.sleep(1)

    async def work(name, calls):
        async with limiter.seat(clip()) as seat:
            await together(*(ask(name, seat) for _ in range(calls)))

    await together(work("a", 3), work("b", 1), work("c", 2))
    assert sent == {"a": [(0, 0, 0), (1, 0, 0), (2, 0, 0)], "b": [(0, 1, 0)], "c": [(1, 1, 0), (2, 1, 0)]}


@pytest.mark.parametrize(("budget", "spare"), [(Budget(sequences=4), 3), (kv(1300), 2), (kv(1150), 0)])
async def test_spare_is_what_could_go_at_once(autojump_clock, budget, spare):
    limiter = Limiter(budget)
    async with limiter.seat(clip()) as seat, seat.call(call()):
        assert seat.spare() == spare
        assert await together(*(hold(seat, call()) for _ in range(spare))) == [0] * spare


async def test_nothing_is_spare_while_a_needed_call_waits(autojump_clock):
    limiter = Limiter(Budget(sequences=4))
    async with limiter.seat(clip()) as seat, trio.open_nursery() as nursery, seat.call(call()):
        nursery.start_soon(hold, seat, call(n=4))
        await trio.sleep(1)
        assert seat.spare() == 0


async def test_usage_corrects_the_prompt_size_and_the_expected_output(autojump_clock):
    limiter = Limiter(kv(100_000))
    need = call(max_tokens=4096)
    async with limiter.seat(clip()) as seat:
        for _ in range(30):
            await hold(seat, need, usage=Usage(prompt_tokens=2100, completion_tokens=600))
        async with seat.call(need):
            assert limiter.statistics().kv_tokens == pytest.approx(2100 + 600 + 16, abs=2)


async def test_a_share_divides_every_budget(autojump_clock):
    now = Limiter(kv(8000, sequences=30, batched_tokens=100, media_bytes=400, share=0.25)).statistics()
    assert (now.sequence_limit, now.kv_limit, now.prefill_limit, now.media_limit) == (7, 2000, 1600, 100)
    assert Limiter(Budget(slots=2, share=1 / 3)).statistics().sequence_limit == 1


@pytest.mark.parametrize(
    "bad", [{"share": 0}, {"share": float("nan")}, {"sequences": 0}, {"media_bytes": -1}]
)
def test_an_impossible_budget_is_refused_by_name(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Budget(**bad)


async def test_preemptions_shrink_the_kv_budget_and_it_grows_back(autojump_clock):
    limiter = Limiter(kv(10_000))
    limits = []
    for total in (7, 8, *[8] * 20, 0):  # The 7 came before us, and the last reading follows a restart.
        limiter.observe(Load(preemptions=total))
        limits.append(limiter.statistics().kv_limit)
    assert (limits[0], limits[1], limits[-1]) == (10_000, 8500, 10_000)
    assert limiter.statistics().preemptions == 1


class Server:
    """Runs ``capacity`` calls at once. It queues the rest, or refuses them."""

    def __init__(self, capacity, *, refuses=False, metrics=False):
        self.slots = trio.CapacityLimiter(capacity)
        self.refuses, self.metrics = refuses, metrics
        self.attempts = []

    async def serve(self, limiter, clips, calls=4, seed=0):
        rng = random.Random(seed)

        async def ask(seat):
            need = call()
            for attempt in range(1, 50):
                async with seat.call(need) as permit:
                    await trio.sleep(rng.uniform(0, 0.02))
                    if not self.refuses or self.slots.available_tokens > 0:
                        async with self.slots:
                            await trio.sleep(rng.uniform(0.9, 1.1))
                        permit.settle(Usage())
                        return self.attempts.append(attempt)
                    permit.push_back()
                await trio.sleep(0.4 * 2 ** (attempt - 1))
            raise AssertionError("never accepted")

        async def work():
            async with limiter.seat(clip()) as seat, trio.open_nursery() as nursery:
                for _ in range(calls):
                    nursery.start_soon(ask, seat)

        async def watch():
            while self.metrics:
                queue = self.slots.statistics()
                limiter.observe(Load(running=queue.borrowed_tokens, waiting=queue.tasks_waiting))
                await trio.sleep(1)

        async with trio.open_nursery() as outer:
            outer.start_soon(watch)
            async with trio.open_nursery() as nursery:
                for _ in range(clips):
                    nursery.start_soon(work)
            outer.cancel_scope.cancel()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("capacity", [1, 3, 20])
async def test_refusals_find_the_capacity_before_any_call_runs_out_of_attempts(
    autojump_clock, capacity, seed
):
    server = Server(capacity, refuses=True)
    await server.serve(Limiter(Budget()), clips=40, seed=seed)
    assert max(server.attempts) == 2
    assert sum(server.attempts) - 160 <= 32 + 12
    assert trio.current_time() <= 1.2 * 160 / capacity + 2


async def test_the_limit_grows_back_once_refusals_end(autojump_clock):
    limiter, server = Limiter(Budget(sequences=24)), Server(1, refuses=True)
    await server.serve(limiter, clips=10)
    assert limiter.statistics().sequence_limit <= 2
    server.slots.total_tokens = 1000
    await server.serve(limiter, clips=60)
    assert limiter.statistics().sequence_limit == 24


@pytest.mark.parametrize(
    ("capacity", "metrics", "least", "most"),
    [(4, True, 4, 16), (100, True, 100, 160), (4, False, 32, 64), (10_000, False, 100, 256)],
)
async def test_an_unknown_capacity_is_learned(autojump_clock, capacity, metrics, least, most):
    limiter = Limiter(Budget())
    assert limiter.statistics().sequence_limit == 32
    async with trio.open_nursery() as nursery:
        nursery.start_soon(Server(capacity, metrics=metrics).serve, limiter, 120, 8)
        await trio.sleep(60 if capacity == 4 else 8)
        assert least <= limiter.statistics().sequence_limit <= most
        nursery.cancel_scope.cancel()
    assert_empty(limiter)


async def test_a_fixed_limit_ignores_the_queue(autojump_clock):
    limiter = Limiter(Budget(sequences=40, fixed=True))
    await Server(2, metrics=True).serve(limiter, clips=20)
    assert limiter.statistics().sequence_limit == 40


@pytest.mark.parametrize(
    ("fills", "last_wave"), [("when sent", [0] * 4), ("when done", [0, 1, 1, 1]), ("never", [0] * 4)]
)
async def test_the_first_call_goes_alone_only_where_that_helps(autojump_clock, fills, last_wave):
    limiter = Limiter(Budget())
    for _ in range(4):
        cache, sent, began = set(), [], trio.current_time()

        async def ask(seat, cache=cache, sent=sent, began=began):
            async with seat.call(call()) as permit:
                sent.append(trio.current_time() - began)
                cached = 1000 * (fills in cache)
                cache.add("when sent")
                await trio.sleep(1)
                cache.add("when done")
                permit.settle(Usage(prompt_tokens=1050, cached_tokens=cached))

        async with limiter.seat(clip()) as seat:
            await together(*(ask(seat) for _ in range(4)))
    assert sent == last_wave


async def test_a_seat_that_was_left_takes_no_call(autojump_clock):
    async with Limiter(Budget()).seat(clip()) as seat:
        pass
    with pytest.raises(RuntimeError, match="left its seat"):
        await hold(seat, call())


@pytest.mark.parametrize("seed", range(60))
async def test_under_any_load_everything_ends_within_the_budgets_and_nothing_leaks(autojump_clock, seed):
    rng = random.Random(seed)
    budget = Budget(
        sequences=rng.choice([None, 1, 3, 16]),
        kv_tokens=rng.choice([None, 500, 4000, 20_000]),
        batched_tokens=rng.choice([None, 1, 50]),
        slots=rng.choice([None, None, None, 1, 3]),
        media_bytes=rng.choice([5, 40, 1000]),
        share=rng.choice([1, 1, 0.5]),
        decode_ahead=rng.choice([1, 4]),
    )
    limiter = Limiter(budget)
    most = budget.part(min(budget.sequences or 1024, budget.slots or 1024))
    flying, seated, slots, finished = [], [], {}, []

    async def ask(number, seat):
        need = call(rng.choice([0, 300, 1000, 6000]), rng.choice([1, 1, 1, 5]), rng.choice("vvw"))
        with trio.move_on_after(rng.choice([0, 0.5, 1, 1e9, 1e9, 1e9])):
            async with seat.call(need) as permit, AsyncExitStack() as stack:
                flying.append(need.sequences)
                stack.callback(flying.remove, need.sequences)
                assert len(flying) == 1 or sum(flying) <= most
                assert permit.slot is None or slots.setdefault(permit.slot, number) == number
                await trio.sleep(rng.choice([0, 0.5, 1]))
                if rng.random() < 0.1:
                    permit.push_back()
                else:
                    counts = {field: rng.randrange(3000) for field in ("prompt_tokens", "cached_tokens")}
                    permit.settle(Usage(**counts, completion_tokens=rng.randrange(50)))
        assert seat.spare() >= 0

    async def work(number):
        await trio.sleep(rng.randrange(5))
        need = clip(rng.choice([0, 1000, 6000]), rng.choice([1, 10, 60]))
        with trio.move_on_after(rng.choice([0, 1, 3, 1e9, 1e9, 1e9])) as patience:
            async with limiter.seat(need, priority=number % (1 + seed % 4)) as seat:
                seated.append(need.media_bytes)
                try:
                    assert len(seated) == 1 or sum(seated) <= budget.part(budget.media_bytes)
                    for _ in range(rng.randrange(4)):
                        async with trio.open_nursery() as nursery:
                            for _ in range(rng.randint(1, 4)):
                                nursery.start_soon(ask, number, seat)
                        if rng.random() < 0.3:
                            limiter.observe(Load(waiting=rng.randrange(40), preemptions=rng.randrange(2)))
                finally:
                    seated.remove(need.media_bytes)
                    for slot in [slot for slot, owner in slots.items() if owner == number]:
                        del slots[slot]
        finished.append(patience.cancelled_caught)

    with trio.fail_after(20 * 12 + 5):  # Enough for every call to run alone.
        async with trio.open_nursery() as nursery:
            for number in range(20):
                nursery.start_soon(work, number)
    assert not all(finished)
    assert_empty(limiter)


@pytest.mark.parametrize(
    ("budget", "need", "each"),
    [
        (kv(5000), clip(4500), call(4500)),
        (Budget(sequences=4), clip(), call(n=4)),
        (Budget(media_bytes=10), clip(media=10), call()),
        (Budget(batched_tokens=70), clip(4000), call(4000)),
    ],
)
async def test_an_endless_stream_of_small_clips_starves_nobody(autojump_clock, budget, need, each):
    limiter, rng = Limiter(budget), random.Random(1)

    async def stream():
        await trio.sleep(rng.random())
        while True:
            await visit(limiter, clip(), [call()], [call()] * 2)

    async with trio.open_nursery() as nursery:
        for _ in range(8):
            nursery.start_soon(stream)
        await trio.sleep(5)
        with trio.fail_after(40):
            assert len(await visit(limiter, need, [each], [each] * 2)) == 3
        nursery.cancel_scope.cancel()


def test_native_asyncio_cancellation_at_every_step_leaks_nothing():
    async def work(limiter):
        async with limiter.seat(clip()) as seat, seat.call(call()):
            await asyncio.sleep(0)
        return "done"

    async def cancel_after(steps):
        limiter = Limiter(Budget(sequences=1, decode_ahead=1))
        tasks = [asyncio.create_task(work(limiter)) for _ in range(4)]
        for _ in range(steps):
            await asyncio.sleep(0)
        cancelled = tasks[2].cancel()
        results = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 60)
        assert results.count("done") == 4 - cancelled
        assert_empty(limiter)
        return cancelled

    outcomes = [asyncio.run(cancel_after(steps)) for steps in range(20)]
    assert outcomes[0]
    assert not outcomes[-1]
