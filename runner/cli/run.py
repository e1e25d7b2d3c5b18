"""``cliphive run``, and what ``cliphive canary`` shares with it."""

import dataclasses
import math
import sys
import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import anyio
from cyclopts import Parameter
from msgspec.structs import replace

from ...contracts.errors import CliphiveError, DeadlineReached, SetupError
from ...contracts.hosts import Host
from ...contracts.words import plain
from ...serve.blocking import clean_up, entering, run_blocking
from ...serve.hosts import leases
from ...serve.hosts.warm import WarmHost, warm_notice
from ..batch.loop import BatchLoop, note_stop
from ..batch.runs import Batch, Run, open_batch
from ..experiment import Experiment
from ..hosts import choose_hosts
from ..prepare import Files
from ..private import restored
from ..slurm import gate, launch, written_out
from .common_flags import Flag
from .destination import abandoned_warning
from .flags import with_settings
from .logfile import logging_to
from .output import queued_output
from .signals import run_until_signalled
from .terminal import Terminal

Passed = Annotated[Path | None, Parameter(show=False)]
"""Only in a Slurm job: the file that its canary writes, and that its array reads."""


@with_settings
def run(
    experiment: str | None = None,
    /,
    *,
    dry_run: Flag = False,
    detach: Flag = False,
    passed: Passed = None,
    **settings: Any,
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
    return execute(Experiment.load(experiment, **settings), dry_run=dry_run, detach=detach, passed=passed)


def execute(
    experiment: Experiment, *, canary_only: bool = False, dry_run: bool, detach: bool, passed: Path | None
) -> int:
    if (dry_run or detach) and experiment.host != "slurm":
        raise SetupError(
            "--dry-run and --detach go with --host slurm. To check a run first, use `cliphive doctor`."
        )
    deadline = time.monotonic() + experiment.deadline
    hosts: list[Host] = []
    with queued_output() as output:
        try:
            # ``restored`` is for a Slurm job.
            status = _execute(restored(experiment), hosts, canary_only, dry_run, detach, passed)
        except CliphiveError as error:
            print(f"cliphive: {error}", file=sys.stderr)
            status = error.exit_status
        has_left_one = any(host.left for host in hosts if isinstance(host, WarmHost))
        # Those that earlier runs left cost rent too.
        if has_left_one and (warm := [lease for lease in leases.keeping_warm() if lease.warm_seconds]):
            print(plain(warm_notice(warm)), file=sys.stderr)
        if status < 128:  # not after a signal
            output.wait_until = deadline
    return status


def _execute(
    experiment: Experiment,
    hosts: list[Host],
    canary_only: bool,
    dry_run: bool,
    detach: bool,
    passed: Path | None,
) -> int:
    """``hosts`` gets each host that is chosen."""
    ended: list[Batch] = []
    terminal = Terminal(canary_only=canary_only)

    def new_hosts(folder: Path, run: Run, spent: float) -> list[Host]:
        chosen = choose_hosts(run.experiment, run.plan.profile, terminal.download, spent, batch=folder)
        hosts.extend(chosen)
        return chosen

    def on_signal(count: int) -> None:
        terminal.say(
            "Stopping; replies so far are saved. Ctrl-C again hurries." if count == 1 else "Hurrying."
        )
        for host in hosts if count > 1 else ():
            host.hurry()

    async def run_here(batch: Batch) -> int:
        gate_file = passed if canary_only else None
        own = (
            dataclasses.replace(batch, runs=await run_blocking(gate.unproven, batch.runs))
            if gate_file
            else batch
        )
        loop = BatchLoop(
            batch=own, new_hosts=partial(new_hosts, batch.folder), display=terminal, canary_only=canary_only
        )
        async with entering(logging_to(batch.folder / "logs" / "runner.log")):
            status = await loop.run()
        if gate_file:
            await run_blocking(gate.open_gate, gate_file, batch.runs, loop.passed)
        return status

    async def work() -> int:
        batch, files = None, Files()
        with anyio.move_on_after(experiment.deadline) as scope:
            if warning := await run_blocking(abandoned_warning):
                terminal.warn(warning)
            only = await run_blocking(gate.admitted, passed) if passed and not canary_only else None
            async with open_batch(experiment, files, only=only) as batch:
                terminal.introduce(batch)
                if experiment.host == "slurm":
                    scope.deadline = math.inf  # it bounds each task, not the wait in the queue
                    status = await _submit(batch, files, terminal, dry_run=dry_run, detach=detach)
                    # One cell's failure leaves the others to be scored.
                    has_results = status == 0 or (status in (3, 4) and len(batch.runs) > 1)
                    ended.extend([batch] if has_results and not (dry_run or detach) else [])
                    return status
                status = await run_here(batch)
            ended.append(batch)
            return status
        error = DeadlineReached(f"The deadline of {experiment.deadline:g} s has passed. Run again to resume.")
        if batch is not None:
            await clean_up(partial(note_stop, batch.folder, experiment.slice, str(error)))
        raise error

    with terminal:
        status = run_until_signalled(work, on_signal)
    for batch in ended:  # scoring is plain computation, for which signals need no care
        terminal.conclude(batch)
    return status


async def _submit(batch: Batch, files: Files, terminal: Terminal, *, dry_run: bool, detach: bool) -> int:
    experiment, canary_only = written_out(batch), terminal.canary_only
    pipes = (path for path in files.contents if not Path(path).is_file())
    if pipe := await run_blocking(lambda: next(pipes, None)):
        raise SetupError(f"{pipe} is a pipe, which a Slurm job cannot read. Save it as a file.")
    status = 3 if batch.clips.unreadable else 0
    if experiment.slurm.tasks > 1 and not await run_blocking(gate.unproven, batch.runs):
        experiment = replace(experiment, no_canary=True)
    if dry_run or canary_only or experiment.rounds > 1 or any(run.todo for run in batch.runs):
        say = partial(print, flush=True)
        status = await launch(experiment, dry_run=dry_run, detach=detach, say=say, canary_only=canary_only)
        if dry_run or detach or canary_only:
            return status
    for run in batch.runs:
        await run_blocking(terminal.show_results, run)
    return status
