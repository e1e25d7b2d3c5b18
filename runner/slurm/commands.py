"""Slurm's own commands. All of them block. None needs accounting, which many clusters lack."""

import math
import os
import re
import subprocess
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...contracts.errors import SetupError

_USERS_DEFAULTS = re.compile(
    r"SQUEUE_|SCANCEL_|SLURM_CLUSTERS|SBATCH_(CLUSTERS|WAIT$|ARRAY_INX|SIGNAL|NO_REQUEUE)"
)
_COMMAND_SECONDS = 60
_TOO_LARGE = re.compile(
    r"PartitionConfig|PartitionTimeLimit|BadConstraints|MaxMemPerLimit|Max\w+Per(Job|Node)"
)
"""Reasons to wait that no waiting ends."""


class SlurmError(SetupError):
    """A Slurm command failed."""


class NoAnswer(SlurmError):
    """The command timed out, so it may yet take effect."""


class Job(NamedTuple):
    """A job or array task that has not ended."""

    id: str
    state: str
    where: str
    """Its nodes, or why it waits."""

    def __str__(self) -> str:
        line = f"job {self.id} {self.state.lower()} {self.where}".strip()
        if self.state == "PENDING" and _TOO_LARGE.search(self.where):
            line += (
                ": it asks for more than it may have. Cancel it, and lower cpus, memory, gpus or minutes "
                "in [slurm], or set partition."
            )
        return line


def _run(
    command: Sequence[str], *, env: Mapping[str, str] | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    # These are a user's defaults, which would hide our jobs from us, or outrank our script.
    environment = {k: v for k, v in os.environ.items() if not _USERS_DEFAULTS.match(k)}
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            env=environment | dict(env or {}),
            start_new_session=True,  # Ctrl-C must not cut a submission or a cancellation short
        )
    except OSError as error:
        raise SlurmError(
            f"{command[0]} cannot be run here ({error.strerror}). Use a login node of the cluster."
        ) from error
    with process:
        for second in range(_COMMAND_SECONDS):  # counted, so that a pause of our own takes just one
            with suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(None if second else stdin, timeout=1)
                if process.returncode:
                    raise SlurmError(
                        f"{command[0]} failed ({' '.join(errors.split()) or process.returncode})."
                    )
                return subprocess.CompletedProcess(command, 0, output, errors)
        process.kill()
    raise NoAnswer(f"{command[0]} gave no answer in {_COMMAND_SECONDS} s. Try again when Slurm is back.")


def _config() -> str:
    return _run(["scontrol", "show", "config"]).stdout


def cluster_name() -> str:
    match = re.search(r"^ClusterName\s*=\s*(\S+)", _config(), re.MULTILINE)
    return match[1] if match else ""


def accepts(script: str, more: Sequence[str]) -> bool:
    """Whether this job could ever run. Nothing is submitted."""
    try:
        estimate = _run(["sbatch", "--test-only", *more], stdin=script).stderr
    except NoAnswer:
        raise
    except SlurmError:
        return False
    # That test overlooks the limits on memory, above which a job is refused or waits for ever.
    asked = re.search(r"^#SBATCH --mem=(\d+)G$", script, re.MULTILINE)
    if not (asked and (partition := re.search(r" in partition (\S+)", estimate))):
        return True
    limits = _run(["scontrol", "--all", "show", "partition", partition[1]]).stdout + _config()
    most = re.search(r"MaxMemPer(Node|CPU)\s*=\s*(\d+)", limits)
    cpus = re.search(r"^#SBATCH --cpus-per-task=(\d+)$", script, re.MULTILINE)
    times = 1 if most and most[1] == "Node" else int(cpus[1]) if cpus else math.inf
    return most is None or int(asked[1]) * 1024 <= int(most[2]) * times


def submit(
    script: Path, name: str, output: str, more: Sequence[str], *, after: str | None, env: Mapping[str, str]
) -> str:
    """Submit a script and give its job's id. A path is safer here than in an ``#SBATCH`` line."""
    gate = [f"--dependency=afterok:{after}", "--kill-on-invalid-dep=yes"] if after else []
    options = ["--parsable", f"--job-name={name}", f"--output={output}", *gate, *more]
    try:
        printed = _run(["sbatch", *options, str(script)], env=env).stdout
    except SlurmError as error:
        raise type(error)(
            f"{error} Check partition, gpus, cpus, memory and the other [slurm] settings; "
            "--dry-run shows the script."
        ) from error
    if match := re.search(r"^(\d+)(;\S+)?$", printed, re.MULTILINE):
        return match[1]
    raise SlurmError(f"sbatch printed no job id, but {printed.strip()!r}. Check the [slurm] options.")


def queued(names: Collection[str]) -> list[Job]:
    """This user's jobs of these names that have not ended."""
    if not names:
        return []
    filters = [f"--user={os.getuid()}", f"--name={','.join(names)}"]
    output = _run(["squeue", "--all", "--array", "--noheader", "--format=%i|%T|%R", *filters]).stdout
    return [Job(*line.strip().split("|", 2)) for line in output.splitlines() if line.count("|") >= 2]


def cancel(jobs: Collection[str]) -> None:
    _run(["scancel", "--quiet", *jobs])
