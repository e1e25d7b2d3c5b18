"""From an experiment to its host: which model, where it runs, and which runs can share its server."""

import shlex
import textwrap
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from ..contracts.base import digest
from ..contracts.errors import CliphiveError, SetupError
from ..contracts.hosts import Endpoint, Host
from ..contracts.model import ServerInfo
from ..contracts.profile import Profile
from ..serve.environment import sources
from ..serve.hosts.attached import AttachedHost
from ..serve.hosts.command_words import split_command
from ..serve.hosts.flags import deciding_flags
from ..serve.hosts.gpus import gpu_share
from ..serve.hosts.local import DEFAULT_MODEL, LocalHost, Report
from ..serve.hosts.shell import ShellHost
from ..serve.hosts.vllm import vllm_host
from ..serve.hosts.warm import Keepable, WarmHost
from ..serve.model import open_model
from ..serve.model.providers import Provider, provider_for, split_urls
from .experiment import Experiment
from .private import job_secrets, public
from .warm import paid_ahead, refund

DESCRIBE_TIMEOUT = 5.0


async def describe_attached(experiment: Experiment) -> ServerInfo | None:
    """What a server that someone else runs says of itself; of several, the first that says anything."""
    for replica in range(len(split_urls(experiment.base_url)) if experiment.base_url else 1):
        with anyio.move_on_after(DESCRIBE_TIMEOUT), suppress(CliphiveError):
            if where := attached_provider(experiment, replica):
                endpoint = Endpoint(base_url=where.base_url, api_key=where.api_key, model=experiment.model)
                async with open_model(endpoint) as model:
                    return await model.describe()
    return None


def attached_provider(experiment: Experiment, replica: int = 0) -> Provider | None:
    """The server to attach to. The environment has a say only when a model is named, and no host."""
    if experiment.base_url is None and (experiment.serve_cmd or experiment.host):
        return None
    address = experiment.base_url and split_urls(experiment.base_url)[replica]
    return provider_for(experiment.model, address, sources())


def replica_count(experiment: Experiment) -> int:
    """How many servers the run has. Raises ``SetupError``."""
    if experiment.replicas > 1 and attached_provider(experiment):
        raise SetupError(
            "--replicas starts servers, and this run attaches to one. List several as --base-url A,B, "
            "or say where to start them with --host."
        )
    return len(split_urls(experiment.base_url)) if experiment.base_url else experiment.replicas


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


def server_key(experiment: Experiment, profile: Profile) -> str:
    """Equal for two runs that would start the same server, or reach it in the same way."""
    place = experiment.host, experiment.base_url, experiment.serve_cmd, experiment.replicas
    launch = profile.context, profile.vllm_args, profile.max_sequences, profile.max_batched_tokens
    is_given = experiment.base_url or experiment.serve_cmd
    return digest(known_model(experiment), place, None if is_given else launch, experiment.runpod)


def choose_hosts(
    experiment: Experiment,
    profile: Profile,
    report: Report | None = None,
    spent: float = 0.0,
    batch: Path | None = None,
) -> list[Host]:
    """One for each replica, not yet started. Blocking; raises ``SetupError``.

    ``spent`` counts against the spend cap. It is by the runs in ``batch``, or else in ``out``.
    """
    replicas = range(replica_count(experiment))
    if providers := [found for each in replicas if (found := attached_provider(experiment, each))]:
        if experiment.keep_warm:
            raise SetupError(
                "--keep-warm keeps a server that cliphive starts, and this run attaches to one that stays "
                "up anyway. Leave it out."
            )
        return [AttachedHost(each.base_url, each.api_key, experiment.boot_timeout) for each in providers]
    capped = (batch or Path(experiment.out)).absolute() if experiment.out and experiment.spend_cap else None
    if capped and experiment.host == "runpod":  # a warm pod's lease counts against the cap by itself
        spent = max(spent - paid_ahead(capped), 0.0)
    command = textwrap.shorten(public(experiment).serve_cmd or "", 60, placeholder=" ...")
    return [
        WarmHost(
            make=partial(own_host, experiment, profile, report, spent, replica),
            what=known_model(experiment) or f"`{command}`",
            seconds=experiment.keep_warm,
            replica=replica,
            stall=experiment.stall,
            refund=partial(refund, capped=capped),
            capped=capped,
            say=lambda text: report and report(text, 0, 0),
        )
        for replica in replicas
    ]


def own_host(
    experiment: Experiment,
    profile: Profile,
    report: Report | None = None,
    spent: float = 0.0,
    replica: int = 0,
) -> Keepable:
    """The host of a server that we start, with no regard for warm ones. Raises ``SetupError``."""
    model, boot_timeout, replicas = experiment.model, experiment.boot_timeout, experiment.replicas
    run = None if experiment.out is None else Path(experiment.out)
    index, count = experiment.slice
    name = "server" + (f"-{index}" if count > 1 else "") + (f"-replica-{replica}" if replicas > 1 else "")
    log, hidden = None if run is None else run / "logs" / f"{name}.log", job_secrets(experiment)
    if experiment.host == "slurm" and not (experiment.base_url or experiment.serve_cmd):
        raise SetupError("Slurm launches whole runs, so only the command line takes it as a host.")
    if experiment.serve_cmd is not None:
        command = experiment.serve_cmd.replace("{model}", shlex.quote(model) if model else "{model}")
        gpus = gpu_share(command, replica, replicas, needs_gpu=False)
        return ShellHost(command, log=log, boot_timeout=boot_timeout, hidden=hidden, env=gpus)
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
            replicas=replicas,
        )
    if model is None:
        raise SetupError(f"--host {experiment.host} needs --model, such as Qwen/Qwen3-VL-8B-Instruct.")
    if experiment.host == "vllm":
        gpus = gpu_share(" ".join(profile.vllm_args), replica, replicas, needs_gpu=True)
        return vllm_host(model, profile, log=log, boot_timeout=boot_timeout, hidden=hidden, env=gpus)
    from ..serve.hosts.runpod import RunPodHost

    return RunPodHost(
        model,
        profile,
        experiment.runpod,
        deadline=experiment.deadline,
        spend_cap=experiment.spend_cap,
        spent=spent,
        replicas=replicas,
        run=run,
        report=report or (lambda what, done, total: None),
        boot_timeout=boot_timeout,
    )
