"""The experiment that runs inside a job, and the batch script that runs it."""

import itertools
import os
import re
import shlex
import sys
from pathlib import Path

import msgspec

from ...contracts.errors import SetupError
from ...contracts.slurm import SlurmSettings
from ...serve.hosts.gpus import gpus_needed
from ...serve.hosts.vllm import BOOT_TIMEOUT, vllm_arguments
from ..batch.runs import Batch
from ..experiment import Experiment
from ..grid import CELLS, flattened
from ..hosts import replica_count
from ..prepare import profiles_of
from ..private import hidden_settings, hide_option, public
from ..study import cells_of
from .resources import gpu_count, gpus_of

EXPERIMENT = "experiment.json"
CANARY = "canary"
PASSED = "passed.json"
_SETUP = "CLIPHIVE_JOB_SETUP"
_OUR_OPTIONS = re.compile(
    r"(^|\s)(-[aJMoW]|--(array|job-name|output|signal|wait|wrap|clusters|no-requeue)(=|\s|$))"
)

# The shell waits for the runner alone, never for its server, and exits with its status. A trap runs
# only between commands, so the runner is in the background, and a trap makes `wait` return early.
_BODY = """\
# In some versions of Slurm, srun does not inherit the job's CPUs.
if [ -n "${{SLURM_CPUS_PER_TASK:-}}" ]; then export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"; fi
warned= runner=
stop() {{ if [ -n "$runner" ]; then kill -TERM "$runner" 2>/dev/null; fi; }}
trap 'warned=yes; stop' USR1
trap stop TERM
{command} &
runner=$!
while kill -0 "$runner" 2>/dev/null; do wait "$runner"; done
wait "$runner"
status=$?

if [ -n "$warned" ] && [ "$status" -eq 143 ]; then
    if [ "${{SLURM_RESTART_COUNT:-0}}" -lt {requeues} ]; then
        echo "Saved before the time limit; requeueing."
        # Slurm ends this attempt itself; an exit of our own could be taken for the job's end.
        trap - TERM
        scontrol requeue "{job}" && exec sleep 300
    fi
    echo "Saved before the time limit, and not requeued. Run the same command again to resume."
    status=3
fi
echo "$status" > {folder}/"{task}.status"
{gate}exit "$status"
"""
_GATE = """\
# The array waits for a status of 0, and one sound cell of a grid is reason to start it.
if [ -e {passed} ] && [ "$status" -le 4 ]; then exit 0; fi
"""


def job_experiment(experiment: Experiment) -> Experiment:
    """What each task runs. Raises ``SetupError`` for settings that cannot work in a job."""
    settings = experiment.slurm
    if settings.tasks > 1 and experiment.shard:
        raise SetupError("--shard and tasks in [slurm] each say how to slice the clips. Give only one.")
    if settings.tasks > 1 and experiment.spend_cap and experiment.base_url:
        raise SetupError("Tasks of an array cannot share one --spend-cap. Use --shards in a single task.")
    if settings.warning_seconds + 60 >= settings.minutes * 60 and settings.warning_seconds > 60:
        raise SetupError("warning_seconds in [slurm] leaves no time to work. Lower it, or raise minutes.")
    if "\\" in (experiment.out or ""):
        raise SetupError("Slurm cannot write logs to a path with a backslash in it. Give another --out.")
    if settings.container and not settings.image:
        raise SetupError("container in [slurm] has no image to run. Set image too.")
    experiment = msgspec.structs.replace(experiment, slurm=msgspec.structs.replace(settings, in_job=True))
    if not experiment.grid:
        return _with_server(experiment, gpu_count(experiment))
    cells: dict[str | None, dict[str, object]] = {}
    for cell in cells_of(experiment):
        own = _with_server(experiment.overridden(cell.overrides), gpu_count(experiment))
        # An array's --shard replaces the file's shards, but not a cell's.
        names = ("host", "base_url", "serve_cmd", "boot_timeout", "shards")
        cells[cell.name] = cell.values | {name: getattr(own, name) for name in names}
    return msgspec.structs.replace(experiment, host=None, grid={CELLS: cells})


def written_out(batch: Batch) -> Experiment:
    """With a grid's cells written out by name, so that the job has just those that were checked."""
    if not batch.experiment.grid:
        return batch.experiment
    cells = {
        cell.name: cell.values | dict(flattened({"parameters": run.experiment.parameters}))
        for cell, run in zip(batch.cells, batch.runs, strict=True)
    }
    return msgspec.structs.replace(batch.experiment, parameters={}, grid={CELLS: cells})


def _check_replicas(experiment: Experiment, gpus: int) -> None:
    """Here, since the job would find out only after its wait in the queue."""
    replicas, settings = experiment.replicas, experiment.slurm
    if replica_count(experiment) == 1 or replicas == 1 or (experiment.serve_cmd and not gpus):
        return
    if settings.image and not _is_apptainer(settings, settings.image):
        raise SetupError(
            "Under pyxis each server would take all the job's GPUs, so --replicas cannot work. "
            "Set tasks in [slurm] instead, or use Apptainer."
        )
    command = experiment.serve_cmd
    arguments = [command] if command else profiles_of(experiment, experiment.model)[0].vllm_args
    if (needed := replicas * (gpus_needed(arguments) or 1)) > gpus:
        raise SetupError(
            f"--replicas {replicas} needs {needed} GPUs on one node, and the job asks for {gpus}. "
            f"Set gpus = {needed} in [slurm], or use tasks there, which may run on several nodes."
        )


def _is_apptainer(settings: SlurmSettings, image: str) -> bool:
    return (settings.container or ("apptainer" if image.endswith(".sif") else "pyxis")) == "apptainer"


def _with_server(experiment: Experiment, gpus: int) -> Experiment:
    settings, model = experiment.slurm, experiment.model
    if experiment.host != "slurm":  # a cell that names a host of its own
        return experiment
    _check_replicas(experiment, gpus)
    if experiment.serve_cmd or experiment.base_url:
        if settings.image:
            raise SetupError("image in [slurm] starts vLLM, but the server is given already. Give only one.")
        return msgspec.structs.replace(experiment, host=None)
    if model is None:
        raise SetupError("--host slurm starts vLLM in the job, so it needs --model, or else --serve-cmd.")
    if not settings.image:
        return msgspec.structs.replace(experiment, host="vllm")
    (profile,) = profiles_of(experiment, model)
    arguments = vllm_arguments(model, profile, settings.image)
    # The home folder is often mounted, and its packages would shadow the image's.
    server = ["env", "PYTHONNOUSERSITE=1", "vllm", "serve", model, *arguments]
    command = shlex.join([*_container(settings, settings.image, model), *server])
    return msgspec.structs.replace(
        experiment,
        host=None,
        serve_cmd=f"{command} --host 127.0.0.1 --port {{port}}",
        boot_timeout=experiment.boot_timeout or BOOT_TIMEOUT,
    )


def job_environment(experiment: Experiment) -> dict[str, str]:
    """What may be secret in the settings reaches the job this way, so that no file holds it."""
    variables = hidden_settings(job_experiment(experiment))
    if public(experiment).slurm.setup != experiment.slurm.setup:
        variables[_SETUP] = "\n".join(experiment.slurm.setup)
    return variables


def submit_options(experiment: Experiment) -> list[str]:
    """The user's options that stay out of the script. An ``--export`` must let our variables through."""
    words: list[str] = []
    options = list(itertools.filterfalse(_in_script, experiment.slurm.options))
    if (default := os.environ.get("SBATCH_EXPORT")) and job_environment(experiment):
        options.insert(0, f"--export={shlex.quote(default)}")  # a site's default outranks our script
    for option in options:
        text = re.sub(r"""\s+#[^'"]*$""", "", option)  # a comment, as an #SBATCH line may have
        try:
            name, *values = shlex.split(re.sub(r"^--export=", "--export ", text))
        except ValueError as error:
            raise SetupError(
                f"{hide_option(option)!r} in [slurm] options has an open quote. Close it."
            ) from error
        if name == "--export" and values and "ALL" not in (names := values[0].split(",")):
            kept = [*(each for each in names if each != "NONE"), *job_environment(experiment)]
            values[0] = ",".join(kept) or "NONE"
        words += [name, *values]
    return words


def _in_script(option: str) -> bool:
    return hide_option(option) == option and not re.match(r"--export[= ]", option)


def _setup(experiment: Experiment) -> list[str]:
    shown = public(experiment).slurm.setup
    if shown == experiment.slurm.setup:
        return list(shown)
    comments = [f"#   {line}" for line in "\n".join(shown).splitlines()]
    run = f'setup=${{{_SETUP}?}}; unset {_SETUP}; eval "$setup"'
    return ["# These lines may hold secrets, so they come through the environment:", *comments, run]


def _container(settings: SlurmSettings, image: str, model: str) -> list[str]:
    """Both runtimes hand the job's environment to the server, so its key is on no command line."""
    if image.endswith((".sif", ".sqsh")):
        image = str(Path(image).expanduser().absolute())
        if not Path(image).is_file():
            raise SetupError(f"The image {image} is not a file. Pull it first, on a node with internet.")
    # A model keeps the name that it was given, so a relative one needs our working folder.
    here = [Path.cwd()] if Path(model).is_dir() and not Path(model).is_absolute() else []
    folders = {*_hub_folders().values(), *here, Path(os.path.normpath(Path(model).absolute()))}
    mounts = [*(f"{path}:{path}" for path in sorted(folders) if path.is_dir()), *settings.mounts]
    if _is_apptainer(settings, image):
        places = [*(f"--bind={mount}" for mount in mounts), *(f"--pwd={path}" for path in here)]
        return ["apptainer", "exec", "--nv", *places, image]
    return [
        "srun",
        "--container-writable",  # for vLLM's compile caches
        *([f"--container-mounts={','.join(mounts)}"] if mounts else []),
        *(f"--container-workdir={path}" for path in here),
        f"--container-env=VLLM_API_KEY,HF_HUB_OFFLINE,{','.join(_hub_folders())}",
        # Last, since flags that follow the name of vLLM's image are taken for vLLM's own.
        *("--container-image", image),
    ]


def _hub_folders() -> dict[str, Path]:
    """Where the weights are, by the variable that says so."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folders = {
        "HF_HOME": os.environ.get("HF_HOME") or Path(cache, "huggingface"),
        "HF_HUB_CACHE": os.environ.get("HF_HUB_CACHE"),
    }
    return {name: Path(path).expanduser().absolute() for name, path in folders.items() if path}


def log_path(folder: Path, task: str) -> Path:
    return folder.parent.parent / "logs" / f"{folder.name}-{task}.log"


def log_pattern(folder: Path, task: str) -> str:
    """The log's path as Slurm reads it, which takes ``%`` for the start of a placeholder."""
    return str(log_path(Path(str(folder).replace("%", "%%")), task))


def task_names(experiment: Experiment) -> list[str]:
    """A lone task runs its own canary, which saves a second wait in the queue and a second boot."""
    tasks = [str(index) for index in range(experiment.slurm.tasks)]
    return [CANARY, *tasks] if len(tasks) > 1 and not experiment.no_canary else tasks


def batch_script(experiment: Experiment, folder: Path, *, canary: bool, gated: bool = False) -> str:
    """``experiment`` is as the user gave it. ``folder`` bears the jobs' name, and holds their experiment.

    ``gated`` says that an array follows a canary job.
    """
    settings = experiment.slurm
    array = settings.tasks > 1 and not canary
    task = CANARY if canary else "0"
    runner = [sys.executable, "-P", "-m", "cliphive.runner", CANARY if canary else "run"]
    passed = str(folder / PASSED)
    command = shlex.join([*runner, str(folder / EXPERIMENT), *(["--passed", passed] if gated else [])])
    hub = _hub_folders() if settings.image else {}
    if array:
        shards = "" if experiment.grid else f" --shards {experiment.shards}"
        command += f' --shard "$SLURM_ARRAY_TASK_ID/{settings.tasks}"{shards} --no-canary'
    lines = [
        "#!/bin/bash",
        f"#SBATCH --job-name={folder.name}",
        *(f"#SBATCH {option}" for option in _options(experiment, array=array)),
        *(
            f"# On sbatch's command line: {hide_option(each)}"
            for each in settings.options
            if not _in_script(each)
        ),
        "",
        f"cd {shlex.quote(str(Path.cwd()))} || exit 2",
        *(["export HF_HUB_OFFLINE=1"] if settings.offline else []),
        *(f"export {name}={shlex.quote(str(path))}" for name, path in hub.items()),
        *_setup(experiment),
        "",
        _BODY.format(
            command=command,
            requeues=settings.requeues,
            # One task's own SLURM_JOB_ID is also the whole array's.
            job="${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if array else "$SLURM_JOB_ID",
            folder=shlex.quote(str(folder)),
            task="$SLURM_ARRAY_TASK_ID" if array else task,
            gate=_GATE.format(passed=shlex.quote(passed)) if canary and gated else "",
        ),
    ]
    return "\n".join(lines)


def _options(experiment: Experiment, *, array: bool) -> list[str]:
    settings, gpus = experiment.slurm, gpus_of(experiment)
    limit = f"%{settings.parallel}" if settings.parallel else ""
    values = {
        "array": f"0-{settings.tasks - 1}{limit}" if array else None,
        "partition": settings.partition,
        "account": settings.account,
        "nodes": 1,
        "ntasks": 1,
        "gres": f"gpu:{gpus}" if gpus else None,
        "cpus-per-task": settings.cpus,
        "mem": settings.memory,
        "time": settings.minutes,
        "signal": f"B:USR1@{settings.warning_seconds}",
        "open-mode": "append",
        "export": "ALL",
    }
    options = [f"--{name}={shlex.quote(str(value))}" for name, value in values.items() if value]
    for option in settings.options:
        if not option.startswith("-") or _OUR_OPTIONS.search(option):
            raise SetupError(
                f"{hide_option(option)!r} in [slurm] options is no option, or one that cliphive sets itself. "
                "Remove it."
            )
    options += ["--requeue", *settings.options]
    if broken := next((option for option in options if not option.isprintable()), None):
        raise SetupError(f"The [slurm] setting {hide_option(broken)!r} is not one line of text. Correct it.")
    return [option for option in options if option not in settings.options or _in_script(option)]
