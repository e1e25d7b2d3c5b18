"""From an experiment to its server: which model, on which host, and ``open_server``, which supervises it."""

import resource
import shlex
import sys
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import anyio

from ..actors.limiter import Budget
from ..actors.recorder import Recorder
from ..actors.supervisors.pod import PodSupervisor, Server
from ..actors.supervisors.spend import Spend
from ..actors.tasks import open_nursery
from ..contracts.errors import CliphiveError, SetupError
from ..contracts.hosts import Endpoint, Host
from ..contracts.media import Media
from ..contracts.model import Delivery, Model, ServerInfo
from ..contracts.profile import Profile
from ..serve.blocking import in_thread
from ..serve.environment import sources
from ..serve.hosts.attached import AttachedHost
from ..serve.hosts.flags import deciding_flags
from ..serve.hosts.local import DEFAULT_MODEL, LocalHost, Report
from ..serve.hosts.process import command_host, split_command
from ..serve.hosts.vllm import vllm_host
from ..serve.model import open_model
from ..serve.model.delivery import check_delivery
from ..serve.model.providers import Provider, provider_for
from .experiment import Experiment
from .private import job_secrets

DESCRIBE_TIMEOUT = 5.0
OPEN_FILES = 10_240
"""The most that every macOS grants."""
_OWN_FILES = 32
_CLIENT_MODULES = ("..serve.model.client", "..serve.model.transport", "httpcore2")
"""The last is what the HTTP library would import with its first connection."""


@asynccontextmanager
async def open_server(
    host: Host,
    experiment: Experiment,
    recorder: Recorder,
    spend: Spend,
    *,
    model: str | None,
    profile_of: Callable[[str, ServerInfo], Profile],
    share: float = 1.0,
    known_info: ServerInfo | None = None,
) -> AsyncGenerator[Server]:
    """Start the host, wait until its server is ready, keep it so, and end it when the block is left.

    Of the experiment, only the limits count. A shard has a ``share`` of the server, and is given its parent's
    ``known_info``, since a probe of its own would queue behind the other shards' calls.
    """
    check_delivery(experiment.delivery)
    _allow_open_files()
    probe = await in_thread(_load_video)
    supervisor = PodSupervisor(
        host=host,
        connect=partial(_connect, experiment.delivery),
        model_id=model,
        profile_of=profile_of,
        budget=partial(_budget, experiment, share),
        probe=known_info or probe,
        recorder=recorder,
        spend=spend,
        stall=experiment.stall,
        restarts=experiment.restarts,
        restart_window=experiment.restart_window,
    )
    async with open_nursery() as nursery:
        nursery.start_soon(spend.meter, lambda: host.usd_per_hour, time.time)
        server: Server = await nursery.start(supervisor.run)
        spend.needs_prices, spend.usd_per_hour = server.endpoint.may_bill, host.usd_per_hour
        yield server
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def _connect(delivery: Delivery, endpoint: Endpoint) -> AsyncGenerator[Model]:
    # This takes a second or more, so it happens while the server boots and before any timer starts.
    for module in _CLIENT_MODULES:
        await in_thread(partial(import_module, module, __package__))
    async with open_model(endpoint, delivery) as model:
        yield model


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


def _budget(experiment: Experiment, share: float, endpoint: Endpoint, info: ServerInfo) -> Budget:
    media_bytes = experiment.media_mb * 2**20
    # Each call in flight takes an open file, and the records and the videos need theirs.
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = int(max(files - _OWN_FILES, 1) / share) if 0 <= files < OPEN_FILES else sys.maxsize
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


async def describe_attached(experiment: Experiment) -> ServerInfo | None:
    """What a server that someone else runs says of itself; ``None`` if there is none, or it does not say."""
    with anyio.move_on_after(DESCRIBE_TIMEOUT), suppress(CliphiveError):
        if provider := attached_provider(experiment):
            endpoint = Endpoint(base_url=provider.base_url, api_key=provider.api_key, model=experiment.model)
            async with open_model(endpoint) as model:
                return await model.describe()
    return None


def attached_provider(experiment: Experiment) -> Provider | None:
    """The server to attach to. The environment has a say only when a model is named, and no host."""
    if experiment.base_url is None and (experiment.serve_cmd or experiment.host):
        return None
    return provider_for(experiment.model, experiment.base_url, sources())


def known_model(experiment: Experiment) -> str | None:
    """The model's id, or ``None`` when only the server can tell."""
    if experiment.model is not None or experiment.serve_cmd or experiment.base_url:
        return experiment.model
    return DEFAULT_MODEL if experiment.host in (None, "local") else None


def launch_flags(experiment: Experiment, profile: Profile) -> str | None:
    """The server's flags that change what it computes; ``None`` if the user sets none. Blocking."""
    if experiment.serve_cmd:
        return deciding_flags(split_command(experiment.serve_cmd))
    if experiment.base_url or experiment.host in (None, "local"):
        return None
    added = experiment.runpod.vllm_arguments if experiment.host == "runpod" else ()
    return deciding_flags(["vllm", *profile.vllm_args, *added])


def choose_host(
    experiment: Experiment, profile: Profile, report: Report | None = None, spent: float = 0.0
) -> Host:
    """Nothing is started yet. ``spent`` counts against the spend cap. Raises ``SetupError``."""
    model, boot_timeout = experiment.model, experiment.boot_timeout
    run = None if experiment.out is None else Path(experiment.out)
    index, count = experiment.slice
    log = None if run is None else run / "logs" / ("server.log" if count == 1 else f"server-{index}.log")
    if experiment.host == "slurm":
        raise SetupError("Slurm launches whole runs, so only the command line takes it as a host.")
    if experiment.serve_cmd is not None:
        command = experiment.serve_cmd.replace("{model}", shlex.quote(model) if model else "{model}")
        return command_host(command, log=log, boot_timeout=boot_timeout, hidden=job_secrets(experiment))
    if provider := attached_provider(experiment):
        return AttachedHost(provider.base_url, provider.api_key, boot_timeout)
    if experiment.host in (None, "local"):
        if experiment.send_file:
            raise SetupError("The embedded model's server takes no video files. Leave out --send-file.")
        return LocalHost(
            model,
            log=log,
            report=report,
            boot_timeout=boot_timeout,
            context=profile.context,
            clients=experiment.shards,
        )
    if model is None:
        raise SetupError(f"--host {experiment.host} needs --model, such as Qwen/Qwen3-VL-8B-Instruct.")
    if experiment.host == "vllm":
        return vllm_host(model, profile, log=log, boot_timeout=boot_timeout, hidden=job_secrets(experiment))
    from ..serve.hosts.runpod import RunPodHost

    return RunPodHost(
        model,
        profile,
        experiment.runpod,
        deadline=experiment.deadline,
        spend_cap=experiment.spend_cap,
        spent=spent,
        run=run,
        report=report or (lambda what, done, total: None),
        boot_timeout=boot_timeout,
    )
