"""``cliphive run``, and what ``cliphive canary`` shares with it."""

import math
from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
from cyclopts import Parameter

from ...contracts.errors import DeadlineReached, SetupError
from ...contracts.hosts import Host
from ...serve.hosts import leases
from ..batch.loop import BatchLoop, note_stop
from ..batch.runs import Batch, Run, plan_batch
from ..experiment import Experiment
from ..prepare import Files, clip_paths, open_inputs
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
    ended: list[Batch] = []
    terminal = Terminal(canary_only=canary_only)

    def new_host(run: Run, spent: float) -> Host:
        hosts.append(choose_host(run.experiment, run.plan.profile, terminal.download, spent))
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
        batch, files = None, Files()
        with anyio.move_on_after(experiment.deadline) as scope:
            paths = await clip_paths(experiment, files)
            async with open_inputs(experiment, paths, files) as inputs:
                batch = await plan_batch(inputs, paths)
                terminal.introduce(batch)
                if experiment.host == "slurm":
                    scope.deadline = math.inf  # it bounds each task, not the wait in the queue
                    status = await _submit(batch, terminal, dry_run=dry_run, detach=detach)
                    ended.extend([batch] if status == 0 and not (dry_run or detach) else [])
                    return status
                loop = BatchLoop(batch=batch, new_host=new_host, display=terminal, canary_only=canary_only)
                with logging_to(batch.folder / "logs" / "runner.log"):
                    status = await loop.run()
            ended.append(batch)
            return status
        error = DeadlineReached(f"The deadline of {experiment.deadline:g} s has passed. Run again to resume.")
        if batch is not None:
            note_stop(batch.folder, experiment.slice, str(error))
        raise error

    with terminal:
        status = run_until_signalled(work, on_signal)
    for batch in ended:  # scoring is plain computation, for which signals need no care
        terminal.conclude(batch)
    return status


async def _submit(batch: Batch, terminal: Terminal, *, dry_run: bool, detach: bool) -> int:
    from ..slurm import launch

    if terminal.canary_only:
        raise SetupError("On Slurm a canary job gates the run itself: use `cliphive run --host slurm`.")
    if pipe := next((path for path in batch.inputs.files.contents if not Path(path).is_file()), None):
        raise SetupError(f"{pipe} is a pipe, which a Slurm job cannot read. Save it as a file.")
    status = 3 if batch.clips.unreadable else 0
    if dry_run or batch.experiment.rounds > 1 or any(run.todo for run in batch.runs):
        status = await launch(
            batch.experiment, dry_run=dry_run, detach=detach, say=partial(print, flush=True)
        )
        if dry_run or detach:
            return status
    for run in batch.runs:
        terminal.show_results(run)
    return status
