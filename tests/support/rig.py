"""The real supervisors, limiter, calls, journal and clip actor around a server that lives in memory.

It is made for the virtual clock, which would jump while a real thread works: use ``no_threads``.
"""

import dataclasses
import json
import os
from collections import Counter
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import anyio
import pytest
from msgspec.structs import replace

from cliphive.actors.calls import ClipCalls, RunContext
from cliphive.actors.clip_actor import clip_actor
from cliphive.actors.clock import ClipClock
from cliphive.actors.frames import Decoder
from cliphive.actors.index import ReplyIndex
from cliphive.actors.journal import read_records, record_files
from cliphive.actors.limiter import Budget
from cliphive.actors.lines import PriorityLimiter
from cliphive.actors.pool import Pool
from cliphive.actors.recorder import FileRecorder
from cliphive.actors.supervisors.pod import PodSupervisor
from cliphive.actors.supervisors.spend import Spend
from cliphive.actors.tasks import open_nursery
from cliphive.contracts.base import digest
from cliphive.contracts.calls import ClipNeed
from cliphive.contracts.errors import CallError
from cliphive.contracts.events import Closed
from cliphive.contracts.hosts import Endpoint
from cliphive.contracts.media import Media, MediaSpec
from cliphive.contracts.model import Completion, Reply, ServerInfo, Usage
from cliphive.contracts.profile import Profile

from .method import CLIP, TABLE

FRAMES = MediaSpec(clip=CLIP, times=(0.0, 1.0), width=64, height=64)


@pytest.fixture
def no_threads(monkeypatch):
    """Blocking work runs in place and takes 10 ms of virtual time. Gives the list of files synced."""

    async def run_sync(function, *arguments, **options):
        await anyio.sleep(0.01)
        return function(*arguments)

    synced = []
    monkeypatch.setattr(anyio.to_thread, "run_sync", run_sync)
    monkeypatch.setattr(os, "fsync", synced.append)
    return synced


def clip(number):
    return replace(CLIP, id=f"clip{number}", sha256=f"hash{number}")


def records_in(run, kind=object):
    records = (record for path in record_files(run) for _, _, record in read_records(path))
    return [record for record in records if isinstance(record, kind)]


def decode(spec):
    return Media(spec=spec, times=spec.times, jpegs=(spec.clip.sha256.encode(),) * len(spec.times))


class MemoryServer:
    """Both ``Host`` and ``Model``. A reply depends on the frames, the text and the seed alone.

    ``fault(request)`` gives ``None``, an error to raise, seconds to take, or "hang", "die" or "freeze".
    """

    usd_per_hour = 0.0
    last_heard = 0.0
    address = "http://127.0.0.1/v1"

    def __init__(self, fault=lambda request: None, *, max_n=1, ignores_n=False, cost=None, slots=None):
        self.fault, self.ignores_n, self.cost = fault, ignores_n, cost
        self.info = ServerInfo(max_n=max_n, slots=slots)
        self.boot_timeout, self.boot_seconds = 2.0, lambda: 0.2
        self.state, self.starts, self.in_flight, self.peak_in_flight = "stopped", 0, 0, 0
        self.arrivals, self.deaths = [], 0
        self.death = "exits"
        """Or it "lingers" as a process, or "returns" by itself soon after."""
        self.poison = set()
        """The clips that crash it."""
        self.paid = Counter()
        """Replies, by (media key, text, seed)."""
        self.billed = 0.0
        """For each request that it did not refuse, whether or not its reply arrived."""

    async def prepare(self):
        pass

    async def start(self):
        self.state, self.starts, self._exited = "up", self.starts + 1, anyio.Event()
        self._ready_at = anyio.current_time() + self.boot_seconds()
        return Endpoint(base_url=self.address)

    async def restart(self):
        await self.stop()
        await self.start()

    async def wait_exit(self):
        await self._exited.wait()
        return "exited with status 1"

    async def explain(self):
        return ""

    async def stop(self):
        await anyio.sleep(0.1)
        self.state = "stopped"

    def die(self):
        self.deaths += 1
        self.state, self._died_at = "dead", anyio.current_time()
        if self.death == "exits":
            self._exited.set()

    @asynccontextmanager
    async def connect(self, endpoint):
        yield self

    async def alive(self):
        if self.state == "dead" and self.death == "returns" and anyio.current_time() > self._died_at + 1.5:
            self.state, self.starts = "up", self.starts + 1
        return self.state in ("up", "frozen") and anyio.current_time() >= self._ready_at

    async def describe(self):
        if not await self.alive():
            raise CallError("Refused.", kind="connection")
        return self.info

    async def load(self):
        return None

    async def attach(self, media, profile):
        return SimpleNamespace(key=media.spec.key, clip=media.spec.clip.id)

    async def complete(self, request, attachment, profile, *, n=1, slot=None):
        probe, life = request.purpose == "probe", self.starts
        if not probe:
            self.arrivals.append(
                SimpleNamespace(
                    at=anyio.current_time(),
                    request=request,
                    n=n,
                    clip=attachment and attachment.clip,
                    server=self.address,
                )
            )
        fault = (
            0.01 if probe else "die" if attachment and attachment.clip in self.poison else self.fault(request)
        )
        is_billed = not probe and self.state == "up" and not isinstance(fault, Exception)
        self.billed += self.cost or 0.0 if is_billed else 0.0
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            await self._work(fault)
        finally:
            self.in_flight -= 1
        if self.state != "up" or life != self.starts:
            error = CallError("Reset.", kind="connection")
            error.usage = Usage() if is_billed else None
            raise error
        self.last_heard = anyio.current_time()
        seeds = range(request.seed, request.seed + (1 if self.ignores_n else n))
        samples = [(attachment and attachment.key, request.text, seed) for seed in seeds]
        self.paid.update(() if probe else samples)
        return Completion(
            replies=tuple(Reply(text=json.dumps(_reply(request, sample))) for sample in samples),
            usage=Usage(completion_tokens=10, cost=None if probe else self.cost),
            sent=(),
        )

    async def _work(self, fault):
        if fault == "die" and self.state != "dead":
            self.die()
        elif fault == "freeze" and self.state == "up":
            self.state = "frozen"
        elif isinstance(fault, Exception):
            await anyio.lowlevel.checkpoint()
            raise fault
        await anyio.sleep(fault if isinstance(fault, int | float) else 0.1)
        if fault == "hang" or self.state == "frozen":
            await anyio.sleep_forever()


def _reply(request, sample):
    if request.purpose == "scene":
        return TABLE
    return {"status": "observed", "value": ("rain", "snow")[int(digest(sample), 16) % 2]}


class Rig:
    def __init__(self, context):
        self.context, self.pool, self.limiter = context, context.pool, context.pool.limiter

    async def analyze(self, plan, info=CLIP, *, deadline=3600.0):
        return await clip_actor(dataclasses.replace(self.context, clip_deadline=deadline), plan, info)

    @asynccontextmanager
    async def calls(self, name=CLIP.id):
        async with self.limiter.seat(ClipNeed(prefix_tokens=100, call_tokens=10, media_bytes=1)) as seat:
            yield ClipCalls(self.context, name, seat, ClipClock(anyio.CancelScope()), None)


@asynccontextmanager
async def closing_event(recorder):
    try:
        yield
    finally:
        recorder.event(Closed())


@asynccontextmanager
async def open_rig(
    server, run, *, reuse=None, sequences=8, cap=None, decode=decode, threads=2, call_timeout=600.0, **limits
):
    """``server`` may be a list of replicas. ``limits`` are the pod supervisors'."""
    run.mkdir(exist_ok=True)
    with closing(ReplyIndex()) as index:
        index.load(run)
        if reuse is not None:
            index.load(reuse, borrowed=True)
        with closing(FileRecorder(run / "records" / "0-of-1.jsonl", index)) as recorder:
            supervisors = [
                PodSupervisor(
                    host=each,
                    replica=replica,
                    connect=each.connect,
                    model_id="model",
                    profile_of=lambda model, info: Profile(),
                    probe=decode(FRAMES),
                    **{"stall": 300.0, "restarts": 3, "restart_window": 3600.0} | limits,
                )
                for replica, each in enumerate(server if isinstance(server, list) else [server])
            ]
            pool = Pool(
                supervisors,
                lambda endpoint, info: Budget(sequences=sequences, slots=info.slots, decode_ahead=4),
                recorder,
                Spend(recorder, cap=cap),
            )
            async with open_nursery() as nursery, closing_event(recorder):
                await nursery.start(pool.run)
                yield Rig(
                    RunContext(
                        pool=pool,
                        recorder=recorder,
                        decoder=Decoder(decode, PriorityLimiter(threads), 20.0),
                        profile=Profile(),
                        model_key="model",
                        clip_deadline=3600.0,
                        call_timeout=call_timeout,
                    )
                )
                nursery.cancel_scope.cancel()
