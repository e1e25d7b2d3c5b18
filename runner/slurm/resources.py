"""The CPUs and memory of a job that starts vLLM. Slurm's own default is one CPU, and often a few GB."""

import os
import re
from collections.abc import Callable

from msgspec.structs import replace

from ...contracts.slurm import SlurmSettings
from ..experiment import Experiment

_CPUS = (8, 6, 4, 2)
_GIGABYTES = (48, 32, 24, 16, 8)
"""For each GPU: what is wanted, then what will have to do."""


def gpus_of(experiment: Experiment) -> int | str:
    gpus = experiment.slurm.gpus
    return (
        (0 if experiment.serve_cmd or experiment.base_url else experiment.replicas) if gpus is None else gpus
    )


def gpu_count(experiment: Experiment) -> int:
    """A type with no number, such as ``"a100"``, is one."""
    count = str(gpus_of(experiment)).rpartition(":")[2]
    return int(count) if count.isdecimal() else 1


def with_resources(
    experiment: Experiment, accepts: Callable[[Experiment], bool], say: Callable[[str], None]
) -> Experiment:
    """Fill in what the user left open, with the most that the cluster ``accepts``. Blocking."""
    choices = {} if experiment.serve_cmd or experiment.base_url else _choices(experiment)
    wanted = _with(experiment, **{name: values[0] for name, values in choices.items()})
    # A job that is refused even without them has another fault, which its submission will name.
    if not choices or accepts(wanted) or not accepts(experiment):
        return wanted
    for name, values in choices.items():
        value = next((each for each in values if accepts(_with(experiment, **{name: each}))), None)
        experiment = _with(experiment, **{name: value})
        if value != values[0]:
            say(
                f"Slurm gives this job no {name} = {values[0]}, so it asks for {value or 'the default'}. "
                f"If vLLM is slow or killed, set partition and {name} in [slurm]."
            )
    return experiment


def _with(experiment: Experiment, **settings: object) -> Experiment:
    return replace(experiment, slurm=replace(experiment.slurm, **settings))


def _choices(experiment: Experiment) -> dict[str, list[int] | list[str]]:
    settings, gpus = experiment.slurm, max(gpu_count(experiment), 1)
    choices: dict[str, list[int] | list[str]] = {}
    if settings.cpus is None and not _is_set(settings, r"-c|--cpus-per", "SBATCH_CPUS_PER"):
        choices["cpus"] = [cpus * gpus for cpus in _CPUS]
    if settings.memory is None and not _is_set(settings, r"--mem(-per|[=\s])", "SBATCH_MEM_PER"):
        choices["memory"] = [f"{gigabytes * gpus}G" for gigabytes in _GIGABYTES]
    return choices


def _is_set(settings: SlurmSettings, option: str, variable: str) -> bool:
    """In another way, beside which ``sbatch`` may refuse ours."""
    in_options = any(re.search(rf"(^|\s)({option}|--exclusive)", each) for each in settings.options)
    return in_options or any(name.startswith(variable) for name in os.environ)
