"""From an experiment to its model: which one, under which profile, and on which host."""

import os
import shlex
from pathlib import Path

import msgspec

from ..contracts.errors import SetupError
from ..contracts.hosts import Host
from ..contracts.profile import Profile
from ..serve.environment import sources
from ..serve.hosts.attached import AttachedHost
from ..serve.hosts.local import DEFAULT_MODEL, LocalHost, Report
from ..serve.hosts.process import command_host
from ..serve.hosts.vllm import vllm_host
from ..serve.model.profiles import check_profile, find_profile, profile_overrides
from ..serve.model.providers import Provider, provider_for
from .experiment import Experiment
from .private import job_secrets


def attached_provider(experiment: Experiment) -> Provider | None:
    """The server to attach to. The environment has a say only when a model is named, and no host."""
    if experiment.base_url is None and (experiment.serve_cmd or experiment.host):
        return None
    return provider_for(experiment.model, experiment.base_url, sources())


def runs_elsewhere(experiment: Experiment) -> bool:
    """Whether each model has hardware of its own, so that several can run at once."""
    return experiment.host == "runpod"


def known_model(experiment: Experiment) -> str | None:
    """The model's id, or ``None`` when only the server can tell."""
    if experiment.model is not None or experiment.serve_cmd is not None:
        return experiment.model
    embedded = experiment.host in (None, "local") and attached_provider(experiment) is None
    return DEFAULT_MODEL if embedded else None


def resolve_profile(experiment: Experiment, model: str | None) -> Profile:
    """The model's profile, under the environment's overrides, under the experiment's."""
    profile = find_profile(model, experiment.profile)
    overrides = profile_overrides(os.environ)
    for name in ("video", "prompts", "decoding", "temperature", "max_tokens"):
        if (value := getattr(experiment, name)) is not None:
            overrides[name] = value
    if experiment.video is not None:
        overrides["fixed_frames"] = True
    if experiment.n > 1:
        overrides.setdefault("temperature", profile.vote_temperature)
    profile = msgspec.structs.replace(profile, **overrides)
    check_profile(profile)
    return profile


def choose_host(experiment: Experiment, report: Report | None = None, spent: float = 0.0) -> Host:
    """Nothing is started yet. ``spent`` counts against the spend cap. Raises ``SetupError``."""
    model, boot_timeout = experiment.model, experiment.boot_timeout
    run = None if experiment.out is None else Path(experiment.out)
    index, count = experiment.slice
    log = None if run is None else run / "logs" / ("server.log" if count == 1 else f"server-{index}.log")
    if experiment.host == "slurm":
        raise SetupError("Slurm launches whole runs, so only `cliphive run` takes it as a host.")
    if experiment.serve_cmd is not None:
        command = experiment.serve_cmd.replace("{model}", shlex.quote(model) if model else "{model}")
        return command_host(command, log=log, boot_timeout=boot_timeout, hidden=job_secrets(experiment))
    if provider := attached_provider(experiment):
        return AttachedHost(provider.base_url, provider.api_key, boot_timeout)
    profile = resolve_profile(experiment, known_model(experiment))
    if experiment.host in (None, "local"):
        return LocalHost(model, log=log, report=report, boot_timeout=boot_timeout, context=profile.context)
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
