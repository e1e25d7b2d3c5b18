"""Under any schedule of faults, cancellations and resumes, a run ends with the answers of a clean one."""

import math
import random
import shutil
from collections import Counter
from functools import cache

import anyio
import pytest
import trio
import trio.testing

from cliphive.actors.tasks import open_nursery
from cliphive.contracts.errors import AccessDenied, CallError, RunStopped
from cliphive.contracts.records import CallRecord
from cliphive.runner.folder.read import StoredRun

from tests.support.method import ListEngine, plan_for
from tests.support.rig import MemoryServer, clip, no_threads, open_rig, records_in

__all__ = ["no_threads"]

SCHEDULES, PARTS = 1000, 10
CLIPS = [clip(number) for number in range(2)]
LONGEST_LIFE = 600
"""Virtual seconds. Far above what the retry and restart budgets allow, and far below a clip's deadline."""

FAULTS = {
    "server_error": lambda: CallError("500.", kind="server_error", status=500),
    "dropped": lambda: CallError("Reset.", kind="connection"),
    "busy": lambda: CallError("429.", kind="overloaded", status=429),
    "told_to_wait": lambda: CallError("429.", kind="overloaded", status=429, retry_after=1.0),
    "refused": lambda: CallError("400.", kind="refused", status=400),
    "no_credit": lambda: AccessDenied("402."),
    "slow": lambda: 1.2,
    "hang": lambda: "hang",
    "die": lambda: "die",
    "freeze": lambda: "freeze",
}


@cache
def plan(variant):
    return {
        "staged": lambda: plan_for(),
        "engine": lambda: plan_for(engine=ListEngine("q1", "q3", likely=("q2", "q3"))),
        "votes": lambda: plan_for(strategy="direct", engine=ListEngine("q1", "q2"), n=3, temperature=0.7),
        "history": lambda: plan_for(strategy="direct", history="A1"),
    }[variant]()


VARIANTS = ("staged", "engine", "votes", "history")


def standing(run):
    """The answers and verdicts that a reader of the folder finds."""
    stored = StoredRun(run, None, {})
    for record in records_in(run):
        stored.add(record)
    return {name: (each.answers, each.finished and each.end.verdict) for name, each in stored.clips.items()}


async def live(server, run, variant, seen, *, cancel_at=(math.inf,) * 3, **limits):
    """One life of a runner. ``cancel_at`` has the seconds that it gets, then those of each clip."""

    async def analyze(info, seconds):
        with anyio.move_on_after(seconds) as scope:
            try:
                seen[(await rig.analyze(plan(variant), info, deadline=10**6)).outcome] += 1
            except RunStopped as error:
                seen[type(error).__name__] += 1
        seen["clip cancelled"] += scope.cancelled_caught

    rig = None
    with anyio.fail_after(LONGEST_LIFE), anyio.move_on_after(cancel_at[0]) as scope:
        async with open_rig(server, run, **limits) as rig, open_nursery() as nursery:
            for info, seconds in zip(CLIPS, cancel_at[1:], strict=True):
                nursery.start_soon(analyze, info, seconds)
    seen["run cancelled"] += scope.cancelled_caught
    assert (server.state, server.in_flight) == ("stopped", 0)
    if rig is not None:
        held = rig.limiter.statistics()
        assert (held.in_flight, held.waiting_calls, held.admitted_clips, held.media_bytes) == (0, 0, 0, 0)


async def play(seed, run, seen):
    draw = random.Random(seed)
    variant = draw.choice(VARIANTS)
    server = MemoryServer(
        max_n=draw.choice((1, 8)), ignores_n=draw.random() < 0.2, slots=draw.choice((None, None, 1, 2))
    )
    for _ in range(draw.choice((1, 1, 1, 2))):
        kinds, rate = draw.sample(sorted(FAULTS), draw.randint(1, 3)), draw.choice((0.1, 0.3, 0.7))

        def fault(request, kinds=kinds, rate=rate):
            if draw.random() >= rate:
                return draw.uniform(0.01, 0.3)
            seen[kind := draw.choice(kinds)] += 1
            return FAULTS[kind]()

        server.fault = fault
        server.boot_seconds = lambda: math.inf if draw.random() < 0.05 else 0.1
        try:
            await live(
                server,
                run,
                variant,
                seen,
                cancel_at=[draw.expovariate(1.0) if draw.random() < 0.25 else math.inf for _ in range(3)],
                sequences=draw.choice((1, 2, 8)),
                stall=2.0,
                call_timeout=draw.choice((1.5, 5.0)),
                restarts=draw.choice((0, 1, 3)),
                restart_window=draw.choice((3.0, 3600.0)),
            )
        except RunStopped as error:
            seen[type(error).__name__] += 1
        if draw.random() < 0.3:  # killed in the middle of a write
            with (run / "records" / "0-of-1.jsonl").open("ab") as file:
                file.write('{"type":"call","clip":"é'.encode()[: draw.randint(1, 24)])
    server.fault, server.boot_seconds = lambda request: None, lambda: 0.0
    await live(server, run, variant, Counter())
    assert set(server.paid.values()) == {1}, "a reply was paid for twice"
    assert len(records_in(run, CallRecord)) == len(server.paid), "a reply was lost"
    return variant


def on_virtual_clock(function, *arguments):
    return trio.run(function, *arguments, clock=trio.testing.MockClock(autojump_threshold=0))


@pytest.mark.parametrize("part", range(PARTS))
def test_every_schedule_ends_and_resumes_to_the_clean_answers(part, tmp_path, no_threads, monkeypatch):
    clean, seen = {}, Counter()
    for variant in VARIANTS:
        on_virtual_clock(live, MemoryServer(), tmp_path / variant, variant, Counter())
        clean[variant] = standing(tmp_path / variant)
        assert all(len(answers) >= 2 and verdict is not False for answers, verdict in clean[variant].values())
    # The hook that trio keeps for Hypothesis: with it, a seed also fixes the order of tasks.
    monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
    for seed in range(part, SCHEDULES, PARTS):
        monkeypatch.setattr(trio._core._run, "_r", random.Random(seed))
        monkeypatch.setattr("tenacity.wait.random", random.Random(seed))
        run = tmp_path / "run"
        try:
            variant = on_virtual_clock(play, seed, run, seen)
            assert standing(run) == clean[variant]
        except Exception as error:
            error.add_note(f"The seed was {seed}.")
            raise
        shutil.rmtree(run)
    wanted = (*FAULTS, "finished", "failed", "ServerLost", "AccessDenied", "clip cancelled", "run cancelled")
    assert [name for name in wanted if not seen[name]] == []
