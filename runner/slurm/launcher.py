"""Submits a run, and follows it unless it is detached."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from ...contracts.errors import NotEnded, SetupError
from ...serve.blocking import clean_up, entering, run_blocking
from ...serve.files import storage_errors
from ...serve.hosts.leases import Holder, JobLease, hold
from ...serve.hosts.startup import KILLED, OUT_OF_MEMORY
from ...serve.locks import locking
from ...serve.waits import time_limit
from ..batch.runs import STOPPED_EARLY
from ..experiment import Experiment
from ..private import public
from . import commands, jobs
from .commands import SlurmError
from .resources import with_resources
from .script import (
    CANARY,
    EXPERIMENT,
    PASSED,
    batch_script,
    job_environment,
    job_experiment,
    log_path,
    log_pattern,
    submit_options,
    task_names,
)

_LOG_LINES = 12
_SLOWEST_POLL = 20.0
_OUTAGE_SECONDS = 1800.0


async def launch(
    experiment: Experiment,
    *,
    dry_run: bool,
    detach: bool,
    say: Callable[[str], None],
    canary_only: bool = False,
) -> int:
    """Run the experiment as Slurm jobs, and give the exit status. ``experiment.out`` is absolute.

    Unless ``detach`` is set, the jobs are cancelled when this is, or when its process is killed.
    """
    assert experiment.out is not None
    run = Path(experiment.out)
    lease = JobLease(cluster="", run=str(run))
    folder, options = run / "slurm" / lease.name, await run_blocking(submit_options, experiment)
    tasks = [CANARY] if canary_only else task_names(experiment)
    names = list(dict.fromkeys(task if task == CANARY else "run" for task in tasks))

    def accepts(trial: Experiment) -> bool:
        return dry_run or commands.accepts(batch_script(trial, folder, canary=True), options)

    def plan() -> tuple[Experiment, dict[str, str], dict[str, str]]:
        job_experiment(experiment)  # our own refusals come before Slurm is asked
        sized = with_resources(experiment, accepts, say)
        scripts = {
            name: batch_script(sized, folder, canary=name == CANARY, gated=len(names) > 1) for name in names
        }
        return public(job_experiment(sized)), scripts, job_environment(sized)

    inside, scripts, env = await run_blocking(plan)
    if dry_run:
        say("\n# The array below runs only what passes the canary above.\n\n".join(scripts.values()))
        return 0

    cluster = await run_blocking(commands.cluster_name)
    await run_blocking(jobs.forget_ended)
    holder = await hold(
        JobLease(name=lease.name, cluster=cluster, run=lease.run), ender=__name__.rpartition(".")[0]
    )
    try:
        async with entering(locking(folder.parent / ".lock", 60.0)) as held:
            await run_blocking(_write_submission, inside, folder, scripts, held)
            await _submit(holder, folder, names, inside.slurm.tasks > 1, options, env)
        say(f"Submitted {holder.lease}. Its logs are in {run / 'logs'}.")
        if detach:
            await run_blocking(holder.update, detached=True)  # a Ctrl-C before this still cancels the jobs
            await clean_up(holder.leave)
            return 0
        await _follow(holder, say)
    except BaseException:
        with anyio.CancelScope(shield=True):
            await _end(holder)
        raise
    await clean_up(holder.release)
    return await run_blocking(_outcome, folder, tasks, say)


def _write_submission(experiment: Experiment, folder: Path, scripts: dict[str, str], has_lock: bool) -> None:
    run = folder.parent.parent
    if (live := jobs.live_jobs(run)) or not has_lock:
        raise SetupError(
            f"{run} already has a job ({live[0] if live else 'being submitted'}). Wait for it, or end it "
            f"with `cliphive cancel {run}`."
        )
    with storage_errors(folder):
        (run / "logs").mkdir(exist_ok=True)
        folder.mkdir()
        experiment.save(folder / EXPERIMENT)
        for name, text in scripts.items():
            (folder / f"{name}.sh").write_text(text, encoding="utf-8", errors="surrogateescape")


async def _submit(
    holder: Holder[JobLease],
    folder: Path,
    names: list[str],
    array: bool,
    options: list[str],
    env: dict[str, str],
) -> None:
    job = None
    for name in names:
        output = log_pattern(folder, CANARY if name == CANARY else "%a" if array else "0")
        holder.change(submitting=True)
        await run_blocking(holder.save)
        submit = partial(
            commands.submit, folder / f"{name}.sh", folder.name, output, options, after=job, env=env
        )
        try:
            job = await run_sync(submit)  # never abandoned, or its job could land after we have looked
        except SlurmError as error:
            holder.change(submitting=isinstance(error, commands.NoAnswer))
            raise
        await holder.note(jobs=(*holder.lease.jobs, job), submitting=False)


async def _end(holder: Holder[JobLease]) -> None:
    try:
        await run_blocking(jobs.end_own, holder.lease)
    except NotEnded:
        await clean_up(holder.leave)
        raise
    await clean_up(holder.release)


async def _follow(holder: Holder[JobLease], say: Callable[[str], None]) -> None:
    began, shown, lines = anyio.current_time(), set[str](), list[str]()
    async with time_limit(_OUTAGE_SECONDS) as outage:
        while True:
            await holder.beat()
            try:
                lines = [str(job) for job in await run_blocking(commands.queued, [holder.lease.name])]
                outage.seconds = _OUTAGE_SECONDS
            except SlurmError as error:  # jobs go on while their controller is away
                lines = [str(error)]
            if not lines:
                return
            for line in lines:
                if line not in shown:
                    say(f"Slurm: {line}")
            shown = set(lines)
            # A shared controller should not be asked every second for hours.
            await anyio.sleep(min(_SLOWEST_POLL, 0.5 + (anyio.current_time() - began) / 30))
    raise SlurmError(" ".join(lines))


def _outcome(folder: Path, tasks: list[str], say: Callable[[str], None]) -> int:
    ended = jobs.exit_statuses(folder)
    if ended.keys() != set(tasks):
        time.sleep(2)  # a shared file system may show a node's last write late
        ended = jobs.exit_statuses(folder)
    if tasks == [CANARY] and (status := ended.get(CANARY)) is not None and status <= 5:
        say(_log(folder, CANARY).rstrip())  # it is the report
        return status
    if CANARY in tasks and not (folder / PASSED).exists():
        tasks = [CANARY]
    statuses = {task: ended.get(task) for task in tasks}
    for task, status in [(task, status) for task, status in statuses.items() if status != 0][:3]:
        how = "was cancelled, killed or never started" if status is None else f"ended with status {status}"
        log = _log(folder, task)
        say(f"Task {task} {how}." + (f" {KILLED}" if OUT_OF_MEMORY.search(log) else ""))
        _, heading, causes = log.rpartition(STOPPED_EARLY)
        if lines := (heading + causes).splitlines() if heading else log.splitlines()[-_LOG_LINES:]:
            say("\n".join([f"{log_path(folder, task)} ends:", *lines]))
    distinct = set(statuses.values())
    if distinct in ({0}, {2}):
        return 2 if 2 in distinct else 0
    return next((status for status in (5, 4) if status in distinct), 3)


def _log(folder: Path, task: str) -> str:
    with suppress(OSError):
        return log_path(folder, task).read_text(errors="replace")
    return ""
