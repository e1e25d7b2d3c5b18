"""Keeps what may be secret in an experiment out of files. Jobs and shards get it by a variable."""

import os
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from ..contracts.errors import SetupError
from ..serve import secrets
from ..serve.model.providers import split_urls
from ..serve.secrets import HIDDEN, HIDDEN_SETTINGS, hide_address
from .experiment import Experiment
from .grid import flattened, nested, with_values

_PLAIN_COMMANDS = ("export", "unset", "set", "cd", "source", ".", "ulimit", "module", "ml", "conda", "spack")
_NAMING_OPTION = re.compile(
    r"-[ACdDeGLpqwx]|--(account|begin|chdir|constraint|deadline|dependency|distribution|error|exclude|exclusive"
    r"|export|gpu[\w-]*|gres[\w-]*|hint|licenses|mail-type|mail-user|nodelist|partition|prefer|qos|reservation)"
)
"""``sbatch`` options whose value names something of the cluster's."""
_FREE_TEXT_OPTIONS = ("--com", "--extra=")
"""``sbatch`` takes abbreviations, such as ``--comm``."""


def public(experiment: Experiment) -> Experiment:
    """The same settings, fit for a file."""
    pod, slurm, engine, store = (
        experiment.runpod,
        experiment.slurm,
        experiment.engine_mapping,
        experiment.delivery,
    )
    return replace(
        experiment,
        grid=with_values(experiment.grid, partial(_hide_in_cell, replace(experiment, grid={}))),
        base_url=experiment.base_url and ",".join(map(hide_address, split_urls(experiment.base_url))),
        engine=experiment.engine and hide_address(experiment.engine),
        serve_cmd=experiment.serve_cmd and secrets.hide_shell_text(experiment.serve_cmd),
        runpod=replace(
            pod,
            image=hide_address(pod.image),
            vllm_arguments=tuple(secrets.hide_words(pod.vllm_arguments)),
            env={
                name: HIDDEN if any(secrets.in_value(name, each)) else each for name, each in pod.env.items()
            },
        ),
        slurm=replace(
            slurm,
            image=slurm.image and hide_address(slurm.image),
            setup=tuple(map(_hide_setup, slurm.setup)),
            options=tuple(map(hide_option, slurm.options)),
        ),
        # A replay reads these from the manifest, so only what is surely a secret is taken out.
        engine_mapping=replace(
            engine,
            **{route: hide_address(getattr(engine, route)) for route in ("questions", "meta", "evaluate")},
            request=replace(engine.request, extra=_hide_fields("", engine.request.extra)),
            key_variable=engine.key_variable and _hide_fields("", engine.key_variable),
        ),
        delivery=replace(store, endpoint_url=store.endpoint_url and hide_address(store.endpoint_url)),
    )


def _hide_in_cell(experiment: Experiment, setting: str, value: object) -> object:
    cell = experiment.overridden(nested({setting: value}))
    whole, shown = (dict(flattened(msgspec.to_builtins(each))) for each in (cell, public(cell)))
    own = {name: shown[name] for name in whole if f"{name}.".startswith(f"{setting}.")}
    if all(whole[name] == each for name, each in own.items()):
        return value
    return own.get(setting) or nested({name.removeprefix(f"{setting}."): each for name, each in own.items()})


def _hide_setup(line: str) -> str:
    """Another program may take a password in any place, so only its name is shown."""
    command, *rest = line.split(maxsplit=1) or [""]
    if (command in _PLAIN_COMMANDS and not re.search(r"[;&|`]|\$\(", line)) or ("=" in command and not rest):
        return secrets.hide_shell_text(line)
    return f"{secrets.hide_shell_text(command)} {HIDDEN}" if rest else line


def hide_option(option: str) -> str:
    """An ``sbatch`` option. Its value is shown if it is one word: a name, a number or a path."""
    name, value = (*re.split(r"[=\s]+", option.strip(), maxsplit=1), "")[:2]
    assignments = [piece for piece in value.strip("'\"").split(",") if "=" in piece]
    is_free_text = f"{name}=".startswith(_FREE_TEXT_OPTIONS) or len(value.split()) > 1
    hides = (
        is_free_text
        or secrets.is_surely_secret(name, value)
        or any(secrets.in_words(assignments))
        or (not _NAMING_OPTION.fullmatch(name) and any(secrets.in_value(name, value)))
    )
    return f"{name}={HIDDEN}" if hides and value else option


def job_secrets(experiment: Experiment) -> Iterator[str]:
    """Those that a Slurm job's own lines put in its server's environment."""
    for line in experiment.slurm.setup:
        yield from secrets.in_shell_text(line)


def hidden_settings(experiment: Experiment) -> dict[str, str]:
    """The variable from which ``restored`` undoes ``public``; none if that changes nothing."""
    shown, whole = msgspec.structs.asdict(public(experiment)), msgspec.structs.asdict(experiment)
    changed = [name for name in whole if whole[name] != shown[name]]
    both = [{name: fields[name] for name in changed} for fields in (shown, whole)]
    return {HIDDEN_SETTINGS: msgspec.json.encode(both).decode()} if changed else {}


def restored(experiment: Experiment) -> Experiment:
    """Put back what ``public`` took out. Raises ``SetupError`` if the server's command stays incomplete."""
    if given := os.environ.get(HIDDEN_SETTINGS):
        both = msgspec.json.decode(given, type=tuple[Experiment, Experiment])
        shown, whole = map(msgspec.structs.asdict, both)
        fitting = (name for name in whole if getattr(experiment, name) == shown[name])
        experiment = replace(experiment, **{name: whole[name] for name in fitting})
    if HIDDEN in (experiment.serve_cmd or ""):
        raise SetupError(f"--serve-cmd has {HIDDEN} in it, as a run folder shows it. Give the whole command.")
    for table in {"grid", "runpod", "slurm"} & {"grid", experiment.host}:
        if HIDDEN in repr(getattr(experiment, table)):
            raise SetupError(
                f"[{table}] has {HIDDEN} in it, as a run folder shows it. Give the experiment's file."
            )
    return experiment


def _hide_fields(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {inner: _hide_fields(inner, each) for inner, each in cast("dict[str, Any]", value).items()}
    if isinstance(value, list):
        return [_hide_fields(name, each) for each in cast("list[Any]", value)]
    if isinstance(value, str):
        return HIDDEN if secrets.is_surely_secret(name, value) else hide_address(value)
    return value
