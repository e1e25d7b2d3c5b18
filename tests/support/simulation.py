"""One seeded schedule: lives of a runner under drawn faults, then a clean one, with the promises checked.

The runner, supervisors, limiter, recorder and index are the real ones, on trio's virtual clock. The servers,
the engine and the disk's moods are simulated.
"""

import copy
import dataclasses
import errno
import math
import random
import shutil
from collections import Counter
from contextlib import suppress
from functools import cache

import anyio
import tenacity.wait
import trio
import trio.testing

from cliphive.actors import frames, recorder
from cliphive.actors.tasks import open_nursery
from cliphive.contracts.errors import AccessDenied, CallError, EngineError, RunStopped
from cliphive.contracts.records import CallRecord, ClipRecord, FailureRecord
from cliphive.runner import Experiment, Runner
from cliphive.runner.batch import passes
from cliphive.runner.core import Core
from cliphive.runner.folder.read import money_of
from cliphive.runner.folder.stored import StoredRun

from .method import ListEngine, plan_for
from .rig import MemoryServer, clip, open_rig, records_in

LONGEST_LIFE = 600
"""Virtual seconds, pauses apart. Above what the retry and restart budgets allow."""
STALL, PAUSE, PRICE = 2.0, 3600, 0.01

CALL_FAULTS = {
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
TIMED_MOVES = ("pause", "folder_gone", "disk_stuck", "disk_full", "engine_down", "never_back")
MOVES = (*TIMED_MOVES, "poison", "scene_refused")
VARIANTS = ("staged", "engine", "votes", "history")
MANY_CLIPS = 16


class Engine(ListEngine):
    world = None

    async def evaluate(self, answers):
        if self.world.engine_down:
            self.world.engine_timeouts += 1
            await anyio.sleep(3)
            raise EngineError("The engine did not answer.", retryable=True)
        return await super().evaluate(answers)


@cache
def plan(variant):
    return {
        "staged": lambda: plan_for(),
        "engine": lambda: plan_for(engine=Engine("q1", "q3", likely=("q2", "q3"))),
        "votes": lambda: plan_for(strategy="direct", engine=Engine("q1", "q2"), n=3, temperature=0.7),
        "history": lambda: plan_for(strategy="direct", history="A1"),
    }[variant]()


class World:
    """All that is outside the runner. Work for threads runs in place, and takes virtual time."""

    def __init__(self, monkeypatch):
        self.mend()
        world, write = self, recorder.FileRecorder._write

        class Writer:
            def __init__(self, name):
                pass

            def submit(self, job):
                if world.disk != "stuck":
                    job()

            def finish(self):
                world.disk = "sound"  # or the replies in memory would be lost with the process

        async def on_disk(work):
            await anyio.sleep(0.01)
            if self.disk == "stuck":
                await anyio.sleep_forever()
            return work()

        async def decoding(work):
            await anyio.sleep(0.2)
            return work()

        def write_if_there_is_room(file):
            if self.disk == "full":
                with recorder.storage_errors(file.path):
                    raise OSError(errno.ENOSPC, "No space left on device")
            write(file)

        monkeypatch.setattr(recorder, "Worker", Writer)
        monkeypatch.setattr(recorder, "in_thread", on_disk)
        monkeypatch.setattr(recorder.FileRecorder, "_write", write_if_there_is_room)
        monkeypatch.setattr(recorder.os, "fsync", lambda number: None)
        monkeypatch.setattr(frames, "in_thread", decoding)
        monkeypatch.setattr(Engine, "world", self)
        # The hook that trio keeps for Hypothesis: with it, a seed also fixes the order of tasks.
        monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        monkeypatch.setattr(trio._core._run, "_r", trio._core._run._r)
        monkeypatch.setattr("tenacity.wait.random", random.Random())

    def mend(self):
        self.disk, self.engine_down, self.engine_timeouts, self.disk_lost_at = "sound", False, 0, math.inf

    def run(self, seed, function, *arguments):
        trio._core._run._r = random.Random(seed)
        tenacity.wait.random.seed(seed)
        self.mend()
        return trio.run(function, self, *arguments, clock=trio.testing.MockClock(autojump_threshold=0))


@dataclasses.dataclass
class Life:
    """One try at a run. ``moves`` has the second at which each is made."""

    server: MemoryServer
    variant: str
    clips: list
    moves: dict = dataclasses.field(default_factory=dict)
    cancel_at: tuple = ()
    """If given, the seconds that the run gets, then those of each clip, as in a service."""
    limits: dict = dataclasses.field(default_factory=dict)
    replicas: int = 1
    """The others begin as copies of ``server``, and share its accounts. Only it is ever ``never_back``."""


async def live(world, life, run, seen):
    """Gives the outcome of each clip, and checks that the life ended and left nothing."""
    server, outcomes, rig = life.server, {}, None
    servers = [server, *(copy.copy(server) for _ in range(life.replicas - 1))]
    for number, other in enumerate(servers[1:]):
        other.billed, other.address = 0.0, f"http://replica-{number}/v1"

    async def make(move, seconds):
        await anyio.sleep(seconds)
        seen[move] += 1
        if move == "pause":
            trio.lowlevel.current_clock().jump(PAUSE)
            end.deadline += PAUSE
        elif move == "engine_down":
            world.engine_down = True
        elif move == "never_back":
            server.boot_seconds = lambda: math.inf
            server.die()
        else:
            world.disk_lost_at = min(world.disk_lost_at, anyio.current_time())
            if move == "folder_gone":
                shutil.rmtree(run)
            else:
                world.disk = move.removeprefix("disk_")

    async def analyze(runner, info, seconds):
        with anyio.move_on_after(seconds) as scope:
            try:
                await runner.analyze(info)
            except RunStopped as error:
                seen[type(error).__name__] += 1
        seen["clip cancelled"] += scope.cancelled_caught

    def listen(record):
        if isinstance(record, ClipRecord):
            outcomes[record.clip] = record.outcome
            seen[record.outcome] += 1
        outcomes.setdefault("failures", []).extend([record] if isinstance(record, FailureRecord) else [])

    try:
        with (
            anyio.fail_after(LONGEST_LIFE) as end,
            anyio.move_on_after((*life.cancel_at, math.inf)[0]) as scope,
        ):
            async with open_rig(servers, run, **life.limits) as rig, open_nursery() as nursery:
                context = dataclasses.replace(rig.context, clip_deadline=10**6)
                context.pool.spend.needs_prices, context.recorder.patience = bool(server.cost), 20.0
                context.recorder.listeners.append(listen)
                runner = Runner(core := Core(Experiment(), context.pool, nursery))
                core.begin(plan(life.variant), dataclasses.replace(context, condition="condition"))
                for move, seconds in life.moves.items():
                    if move in TIMED_MOVES:
                        nursery.start_soon(make, move, seconds)
                if life.cancel_at:
                    async with open_nursery() as callers:
                        for info, seconds in zip(life.clips, life.cancel_at[1:], strict=True):
                            callers.start_soon(analyze, runner, info, seconds)
                else:
                    await passes.analyze_all(runner, life.clips, 2, STALL)
                nursery.cancel_scope.cancel()
        seen["run cancelled"] += scope.cancelled_caught
    except RunStopped as error:
        seen[type(error).__name__] += 1
    except TimeoutError:
        raise AssertionError("the run did not end") from None
    assert {(each.state, each.in_flight) for each in servers} == {("stopped", 0)}, "a server was left running"
    server.billed = sum(each.billed for each in servers)
    if rig is not None:
        held, suspects = rig.limiter.statistics(), rig.pool.suspects
        assert (held.in_flight, held.waiting_calls, held.admitted_clips, held.media_bytes) == (0, 0, 0, 0)
        assert not (suspects._lost_calls or any(w.alone or w.flying for w in suspects._watches.values()))
    return outcomes


def draw_life(draw, server, variant, clips, seen):
    """Half have one move and nothing else amiss, so that more can be asked of them."""
    is_plain = draw.random() < 0.5
    kinds, rate = draw.sample(sorted(CALL_FAULTS), draw.randint(1, 3)), draw.choice((0.1, 0.3, 0.7))

    def fault(request):
        if "scene_refused" in moves and (request.purpose == "scene" or draw.random() < 0.3):
            return CALL_FAULTS["refused"]()
        if is_plain or draw.random() >= rate:
            return draw.uniform(0.01, 0.6)
        seen[kind := draw.choice(kinds)] += 1
        return CALL_FAULTS[kind]()

    moves = draw.sample(MOVES, 1 if is_plain else draw.choice((0, 0, 1, 2)))
    moves = ["engine_down"] if len(clips) == MANY_CLIPS else moves
    server.fault, server.poison = fault, {draw.choice(clips).id} if "poison" in moves else set()
    server.boot_seconds = lambda: math.inf if not is_plain and draw.random() < 0.05 else 0.1
    server.death = "exits" if "never_back" in moves else draw.choice(("exits", "lingers", "returns"))
    server.boot_timeout = 250.0 if moves == ["never_back"] and is_plain else 2.0
    is_service = not is_plain and draw.random() < 0.6
    seconds = [draw.expovariate(1.0) if draw.random() < 0.25 else math.inf for _ in range(len(clips) + 1)]
    limits = {
        "sequences": draw.choice((1, 2, 8)),
        "stall": STALL,
        "call_timeout": draw.choice((1.5, 5.0)),
        "restarts": draw.choice((1, 3) if is_plain else (0, 1, 3)),
        "restart_window": 3600.0 if is_plain else draw.choice((3.0, 3600.0)),
        "cap": draw.choice((None, None, 100.0)),
    }
    moves = {move: draw.uniform(0, 1.2) for move in moves}
    cancel_at, replicas = tuple(seconds) if is_service else (), draw.choice((1, 1, 2, 3))
    return Life(server, variant, clips, moves, cancel_at, limits, replicas), is_plain


def check_life(world, life, outcomes, *, is_plain):
    failures = outcomes.pop("failures", [])
    assert "unreadable" not in outcomes.values(), "a sound clip was called unreadable"
    last_sent = max((arrival.at for arrival in life.server.arrivals), default=0)
    is_timely = last_sent <= world.disk_lost_at + recorder.CHECK_EVERY + 0.1
    assert is_timely or "pause" in life.moves, "replies were bought with nowhere to keep them"
    assert world.engine_timeouts < MANY_CLIPS or life.cancel_at, "a dead engine was tried for each clip"
    if is_plain and "pause" in life.moves:
        assert not failures, "a pause was blamed on something"
        places = {(arrival.clip, arrival.server) for arrival in life.server.arrivals}
        assert len(places) == len(dict(places)), "a clip was on two servers, though none died"
    if is_plain and "never_back" in life.moves and life.replicas > 1:
        assert set(outcomes.values()) == {"finished"}, "one lost server stopped the rest"
    if is_plain and "poison" in life.moves:
        others = {outcomes.get(info.id) for info in life.clips if info.id not in life.server.poison}
        assert others == {"finished"}, "one clip stopped the rest"
        assert {outcomes.get(name) for name in life.server.poison} <= {"set_aside", "finished"}, (
            "one clip stopped the rest, unnamed"
        )


async def play(world, seed, run, seen):
    draw = random.Random(seed)
    variant = draw.choice(VARIANTS)
    is_long = variant in ("engine", "votes") and draw.random() < 0.03
    clips = [clip(number) for number in range(MANY_CLIPS if is_long else draw.choice((2, 2, 3)))]
    server = MemoryServer(
        max_n=draw.choice((1, 8)),
        ignores_n=draw.random() < 0.2,
        slots=draw.choice((None, None, 1, 2)),
        cost=PRICE,
    )
    for _ in range(draw.choice((1, 1, 1, 2))):
        life, is_plain = draw_life(draw, server, variant, clips, seen)
        check_life(world, life, await live(world, life, run, seen), is_plain=is_plain)
        world.mend()
        server.arrivals.clear()
        if not run.exists():  # its replies went with it
            server.paid, server.billed = Counter(), 0.0
        elif draw.random() < 0.3:  # killed in the middle of a write
            with suppress(FileNotFoundError), (run / "records" / "0-of-1.jsonl").open("ab") as file:
                file.write('{"type":"call","clip":"é'.encode()[: draw.randint(1, 24)])
    server.fault, server.boot_seconds, server.poison = lambda request: None, lambda: 0.0, set()
    outcomes = await live(world, Life(server, variant, clips), run, Counter())
    assert outcomes == {"failures": []} | {info.id: "finished" for info in clips}, "the resume did not finish"
    assert set(server.paid.values()) == {1}, "a reply was bought twice"
    assert len(records_in(run, CallRecord)) == len(server.paid), "a reply was lost"
    assert money_of(run).total >= server.billed - 1e-9, "less was counted than was billed"
    return variant


def standing(run):
    """By clip and by whether its scene call was refused: the answers and verdict that a reader finds."""
    stored = StoredRun(run, None, {})
    for record in records_in(run):
        stored.add(record)
    return {
        (name, bool(each.scene and each.scene.refusal)): (each.answers, each.finished and each.end.verdict)
        for name, each in stored.clips.items()
    }


def clean_results(world, folder):
    """For each variant, what ``standing`` gives with no fault, and with none but refused scene calls."""

    def refuse_scenes(request):
        return CALL_FAULTS["refused"]() if request.purpose == "scene" else None

    results = {variant: {} for variant in VARIANTS}
    for variant in VARIANTS:
        for number, server in enumerate((MemoryServer(), MemoryServer(refuse_scenes))):
            life = Life(server, variant, [clip(number) for number in range(MANY_CLIPS)])
            world.run(0, live, life, run := folder / f"{variant}-{number}", Counter())
            results[variant] |= standing(run)
        assert all(len(answers) >= 2 and end is not False for answers, end in results[variant].values())
    return results


def simulate(seeds, folder, monkeypatch):
    """Raises ``AssertionError`` at the first broken promise. Gives how often each thing happened."""
    world, seen, run = World(monkeypatch), Counter(), folder / "run"
    clean = clean_results(world, folder)
    for seed in seeds:
        try:
            variant = world.run(seed, play, seed, run, seen)
            assert standing(run).items() <= clean[variant].items(), "the answers are not a clean run's"
        except Exception as error:
            error.add_note(f"The seed was {seed}.")
            raise
        shutil.rmtree(run)
    return seen
