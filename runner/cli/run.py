"""``cliphive run``, and what ``cliphive canary`` shares with it."""

import math
from functools import partial
from typing import Annotated

import anyio
from cyclopts import Parameter

from ...contracts.errors import DeadlineReached, SetupError
from ...contracts.hosts import Host
from ...serve.hosts import leases
from ..batch.clips import note_stop
from ..batch.loop import Series
from ..batch.runs import Job, plan_job, take_stock
from ..experiment import Experiment
from ..private import restored
from ..servers import choose_host
from .flags import with_settings
from .logfile import logging_to
from .signals import run_until_signalled
from .terminal import Terminal


@with_settings
def run(
    experiment: str | None = None,
    /,
    *,
    dry_run: Annotated[bool, Parameter(negative=())] = False,
    detach: Annotated[bool, Parameter(negative=())] = False,
    **settings: object,
) -> int:
    """Ask the questions about each clip. The same command again resumes.

    Parameters
    ----------
    experiment
        A TOML file, or a name: ./experiments/NAME.toml, else built in (probe12). Flags override it.
    dry_run
        With --host slurm, print the job script and submit nothing.
    detach
        With --host slurm, return once the job is submitted.
    """
    loaded = Experiment.load(experiment, **settings)
    if (dry_run or detach) and loaded.host != "slurm":
        raise SetupError(
            "--dry-run and --detach go with --host slurm. To check a run first, use `cliphive doctor`."
        )
    return execute(loaded, dry_run=dry_run, detach=detach)


def execute(
    experiment: Experiment, *, canary_only: bool = False, dry_run: bool = False, detach: bool = False
) -> int:
    experiment = restored(experiment)  # in a Slurm job
    hosts: list[Host] = []
    ended: list[Job] = []
    terminal = Terminal(canary_only=canary_only)

    def new_host(cell: Experiment, spent: float) -> Host:
        hosts.append(choose_host(cell, terminal.download, spent))
        return hosts[-1]

    def on_signal(count: int) -> None:
        terminal.say(
            "Stopping; replies so far are saved. Ctrl-C again hurries." if count == 1 else "Hurrying."
        )
        for host in hosts if count > 1 else ():
            host.hurry()

    async def work() -> int:
        if abandoned := leases.abandoned():
            names = "; ".join(map(str, abandoned))
            terminal.warn(f"Abandoned, and perhaps still running: {names}. End them with `cliphive reap`.")
        job = None
        with anyio.move_on_after(experiment.deadline) as scope:
            job = await plan_job(experiment, await take_stock(experiment))
            terminal.introduce(job)
            if experiment.host == "slurm":
                scope.deadline = math.inf  # it bounds each task, not the wait in the queue
                status = await _submit(job, terminal, canary_only=canary_only, dry_run=dry_run, detach=detach)
                ended.extend([job] if status == 0 and not (dry_run or detach) else [])
                return status
            series = Series(root=job, new_host=new_host, stage=terminal, canary_only=canary_only)
            with logging_to(job.run / "logs" / "runner.log"):
                status = await series.run()
            ended.append(job)
            return status
        error = DeadlineReached(f"The deadline of {experiment.deadline:g} s has passed. Run again to resume.")
        if job is not None:
            note_stop(job, str(error))
        raise error

    with terminal:
        status = run_until_signalled(work, on_signal)
    for job in ended:  # scoring is plain computation, for which signals need no care
        terminal.conclude(job)
    return status


async def _submit(job: Job, terminal: Terminal, *, canary_only: bool, dry_run: bool, detach: bool) -> int:
    from ..slurm import launch

    if canary_only:
        raise SetupError("On Slurm a canary job gates the run itself: use `cliphive run --host slurm`.")
    if not job.todo and not dry_run:
        with terminal.watching(job, ""):
            return 3 if job.assignment.unreadable else 0
    status = await launch(job.experiment, dry_run=dry_run, detach=detach, say=partial(print, flush=True))
    if not (dry_run or detach):
        terminal.show_results(job)
    return status
