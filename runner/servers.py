"""``open_pool``: starts the hosts, and supervises their servers."""

import resource
import sys
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module
from typing import NamedTuple

from ..actors.limiter import Budget
from ..actors.pool import Pool
from ..actors.recorder import Recorder
from ..actors.supervisors.pod import PodSupervisor
from ..actors.supervisors.spend import Spend
from ..actors.tasks import open_nursery
from ..contracts.hosts import Endpoint, Host
from ..contracts.media import Media
from ..contracts.model import Delivery, Model, ServerInfo
from ..contracts.profile import Profile
from ..serve.blocking import in_thread
from ..serve.model import open_model
from ..serve.model.delivery import check_delivery
from .experiment import Experiment

OPEN_FILES = 10_240
"""The most that every macOS grants."""
_OWN_FILES = 32
_CLIENT_MODULES = ("..serve.model.client", "..serve.model.transport", "httpcore2")
"""The last is what the HTTP library would import with its first connection."""


class Parent(NamedTuple):
    """What a shard's parent knows of the servers that the shard attaches to."""

    share: float
    """The shard's part of each."""
    info: ServerInfo
    replicas: Sequence[int]
    """Its number for each."""
    ready: Mapping[int, ServerInfo]
    """These need no probe, which would queue behind the other shards' calls."""


@asynccontextmanager
async def open_pool(
    hosts: Sequence[Host],
    experiment: Experiment,
    recorder: Recorder,
    spend: Spend,
    *,
    model: str | None,
    profile_of: Callable[[str, ServerInfo], Profile],
    parent: Parent | None = None,
    watches_idle: bool = False,
    wait: bool = True,
) -> AsyncGenerator[Pool]:
    """Start the hosts, wait until a server is ready, keep them all so, and end them when the block is left.

    Of the experiment, only the limits count. Without ``wait`` it is entered at once, and keeps trying.
    """
    check_delivery(experiment.delivery)
    _allow_open_files()
    probe = await in_thread(_load_video)
    supervisors = [
        PodSupervisor(
            host=host,
            replica=replica,
            connect=partial(_connect, experiment.delivery),
            model_id=model,
            profile_of=profile_of,
            probe=parent.ready.get(replica, probe) if parent else probe,
            stall=experiment.stall,
            restarts=experiment.restarts,
            restart_window=experiment.restart_window,
            watches_idle=watches_idle,
            keeps_trying=not wait,
        )
        for replica, host in zip(parent.replicas if parent else range(len(hosts)), hosts, strict=True)
    ]
    budget = partial(_budget, experiment, parent.share if parent else 1.0, len(hosts))
    pool = Pool(supervisors, budget, recorder, spend, parent.info if parent else None)

    def usd_per_hour() -> float:
        return sum(host.usd_per_hour for host in hosts)

    async with open_nursery() as nursery:
        nursery.start_soon(spend.meter, usd_per_hour, time.time)
        nursery.start_soon(_load_client)  # while a pod is rented, or a warm server is checked
        if wait:
            await nursery.start(pool.run)
        else:
            nursery.start_soon(pool.run)
        yield pool
        nursery.cancel_scope.cancel()


def follow_limits(pool: Pool, before: Experiment, experiment: Experiment) -> None:
    """For the next run on the same servers. With the same limits, what the limiter has learned stays."""
    if (before.concurrency, before.media_mb) != (experiment.concurrency, experiment.media_mb):
        pool.resize(partial(_budget, experiment, 1.0, pool.size))


@asynccontextmanager
async def _connect(delivery: Delivery, endpoint: Endpoint) -> AsyncGenerator[Model]:
    await _load_client()
    async with open_model(endpoint, delivery) as model:
        yield model


async def _load_client() -> None:
    """This takes a second or more, so it happens while the server boots and before any timer starts."""
    for module in _CLIENT_MODULES:
        await in_thread(partial(import_module, module, __package__))


def _allow_open_files() -> None:
    """Each call in flight takes one, and macOS starts a process with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _load_video() -> Media:
    """Imports all that reading a clip needs, and gives the frames that show a server ready. Blocking."""
    from ..serve import video

    _ = video.MediaCache, video.probe
    return video.probe_media()


def _budget(
    experiment: Experiment, share: float, servers: int, endpoint: Endpoint, info: ServerInfo
) -> Budget:
    media_bytes = experiment.media_mb * 2**20
    # Each call in flight takes an open file, and the records and the videos need theirs.
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = int(max((files - _OWN_FILES) // servers, 1) / share) if 0 <= files < OPEN_FILES else sys.maxsize
    if (fixed := experiment.concurrency) is not None:
        return Budget(
            sequences=min(fixed, most), fixed=True, slots=info.slots, media_bytes=media_bytes, share=share
        )
    return Budget(
        sequences=min(endpoint.max_sequences, most) if endpoint.max_sequences else None,
        kv_tokens=info.kv_tokens,
        block_tokens=info.block_tokens,
        batched_tokens=endpoint.max_batched_tokens,
        media_bytes=media_bytes,
        slots=info.slots,
        share=share,
    )
