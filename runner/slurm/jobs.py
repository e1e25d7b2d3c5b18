"""Finding and ending a run's jobs. They are found by their unique name, so a lost job id loses no job."""

import time
from collections.abc import Collection
from pathlib import Path

from ...contracts.errors import NotEnded
from ...serve.hosts import leases
from ...serve.hosts.leases import JobLease
from . import commands
from .commands import Job, SlurmError

_END_SECONDS = 90.0
"""Slurm itself gives a job 30 s, by default, before it kills it."""
_SUBMISSION_SECONDS = 10.0
_LONGEST_ROUND = 30.0
"""More than this between two looks at the queue is put down to a pause of our own, as by Ctrl-Z."""


def submissions(run: Path) -> list[Path]:
    """The folder of each submission, oldest first. It bears the name of its jobs."""
    scripts = sorted(run.glob("slurm/cliphive-*/*.sh"), key=lambda path: path.stat().st_mtime)
    return list(dict.fromkeys(script.parent for script in scripts))


def live_jobs(run: Path) -> list[Job]:
    return commands.queued([folder.name for folder in submissions(run)])


def exit_statuses(folder: Path) -> dict[str, int]:
    """By task, as each wrote it. One that was killed, or never started, wrote none."""
    texts = {path.stem: path.read_text(errors="replace").strip() for path in sorted(folder.glob("*.status"))}
    return {task: int(text) for task, text in texts.items() if text.isdecimal()}


def job_states(run: Path) -> list[str]:
    """A line for each of the run's jobs in the queue, and each ended task of its last submission."""
    if not (folders := submissions(run)):
        return []
    try:
        lines = [str(job) for job in live_jobs(run)]
    except SlurmError as error:
        lines = [f"the queue is not known: {error}"]
    ended = exit_statuses(folders[-1])
    return lines + [f"task {task} ended with status {status}" for task, status in ended.items()]


def end_jobs(names: Collection[str], *, look_for: float = 0.0) -> list[str]:
    """Cancel the jobs of these names, wait until the queue has none, and give their ids.

    The queue is watched for at least ``look_for`` seconds. Blocking; raises ``NotEnded``.
    """
    began = looked = time.monotonic()
    waited = 0.0
    found: set[str] = set()
    cause = "it is still in the queue"
    while waited < _END_SECONDS:
        try:
            jobs = commands.queued(names)
            if not jobs and looked - began >= look_for:
                return sorted(found)
            cause = "it is still in the queue"
            found |= {job.id.partition("_")[0] for job in jobs}
            if running := {job.id.partition("_")[0] for job in jobs if job.state != "COMPLETING"}:
                commands.cancel(sorted(running))
        except SlurmError as error:
            cause = str(error).rstrip(".")
            if isinstance(error.__cause__, OSError):
                break
        time.sleep(0.3 + waited / 10)
        waited += min(time.monotonic() - looked, _LONGEST_ROUND)
        looked = time.monotonic()
    how = (
        f"scancel {' '.join(sorted(found))}"
        if found
        else "; ".join(f"scancel --name={name}" for name in names)
    )
    raise NotEnded(f"A Slurm job could not be confirmed ended ({cause}). Run: {how}")


def end_leased(lease: JobLease) -> None:
    """End the jobs of a lease that has no owner, then remove the lease."""
    if (here := commands.cluster_name()) != lease.cluster:
        raise NotEnded(f"{lease} is on the cluster {lease.cluster}, not {here}. Run `cliphive reap` there.")
    end_own(lease)
    leases.remove(lease)


def end_own(lease: JobLease) -> None:
    """End a lease's jobs, and wait for one whose submission may still land."""
    end_jobs([lease.name], look_for=_SUBMISSION_SECONDS if lease.submitting else 0.0)


def forget_ended() -> None:
    """Remove the leases of detached jobs that have ended by themselves."""
    detached = [lease for lease in leases.current() if isinstance(lease, JobLease) and lease.detached]
    here = commands.cluster_name() if detached else None
    for lease in detached:
        if lease.cluster == here and not commands.queued([lease.name]):
            leases.remove(lease)


def cancel_run(run: Path) -> list[str]:
    """End the run's jobs, each of which saves first, and give their ids."""
    ended = end_jobs([folder.name for folder in submissions(run)])
    if ended:
        forget_ended()
    return ended
