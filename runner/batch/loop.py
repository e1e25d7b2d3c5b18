"""All the runs that one command stands for: a single run, a grid's cells, and rounds of either."""

import dataclasses
import itertools
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import anyio
from msgspec.structs import replace

from ...actors.supervisors.spend import cap_reached
from ...actors.tasks import open_nursery
from ...contracts.errors import CliphiveError, CostUnknown, NotEnded, SetupError, SpendCapReached
from ...contracts.hosts import Host
from ...contracts.pods import RESERVE
from ...serve.hosts.warm import WarmHost
from ..experiment import Experiment
from ..folder.manifest import Assignment
from ..folder.money import money_of
from ..folder.read import MANIFEST, read_run, runs_in
from ..servers import runs_elsewhere
from .clips import Watcher, run_job
from .runs import Job, note_clips, plan_job


class Stage(Protocol):
    """Whoever shows the runs."""

    def watching(self, job: Job, label: str) -> AbstractContextManager[Watcher]:
        """``label`` is empty when this run is the only one."""
        ...

    def problem(self, label: str, error: CliphiveError) -> None: ...


@dataclass(kw_only=True)
class Series:
    root: Job
    """The experiment as given. Its folder holds those of cells and rounds."""
    new_host: Callable[[Experiment, float], Host]
    """Also takes the dollars spent so far."""
    stage: Stage
    canary_only: bool = False
    statuses: list[int] = field(default_factory=list[int])

    async def run(self) -> int:
        """The exit status. One cell's trouble is shown and stops no other cell; a single run's is raised."""
        experiment = self.root.experiment
        groups = [[await self._plan(cell) for cell in cells] for cells in _cells(experiment)]
        self._check_layout([job.run for jobs in groups for job in jobs])
        # Models on one machine would fight for its GPU, and pods under a cap for its dollars.
        together = runs_elsewhere(experiment) and experiment.spend_cap is None
        try:
            async with open_nursery() as nursery:
                for jobs in groups:
                    if together:
                        nursery.start_soon(self._run_model, jobs)
                    else:
                        await self._run_model(jobs)
        except CostUnknown:
            raise
        except SpendCapReached as error:  # a cell or a shard knows only its own part of the cap
            raise cap_reached(self._spent(), self._cap) from error
        worst = max(self.statuses, default=0)
        return 3 if worst == 2 and 0 in self.statuses else worst

    def _check_layout(self, runs: list[Path]) -> None:
        """Earlier runs at another depth would be hidden, and paid for again."""
        if (earlier := runs_in(self.root.run)) and len(earlier[0].parts) != len(runs[0].parts):
            raise SetupError(
                f"{self.root.run} was made with another [grid] or --rounds, and holds {earlier[0].name}. "
                f"Give a new --out; --reuse {earlier[0]} keeps that run's replies."
            )

    async def _plan(self, cell: Experiment) -> Job:
        if cell.rounds > 1:
            cell = replace(cell, out=str(Path(cell.out or "", "round-1")))
        return self.root if cell == self.root.experiment else await plan_job(cell, self.root.assignment)

    async def _run_model(self, jobs: list[Job]) -> None:
        """One model's cells share one server, which ends when they do."""
        if jobs[0] is self.root:
            await self._run(self.root, lambda: self.new_host(self.root.experiment, self._spent()))
            return
        warm = WarmHost(
            lambda: self.new_host(replace(jobs[0].experiment, spend_cap=self._cap), self._spent())
        )
        try:
            for job in jobs:
                try:
                    await self._run_rounds(job, warm)
                except (NotEnded, SpendCapReached):
                    raise
                except CliphiveError as error:
                    self.stage.problem(self._label(job), error)
                    self.statuses.append(error.exit_status)
                    warm.after(error)
        finally:
            with anyio.CancelScope(shield=True):
                await warm.close()

    async def _run_rounds(self, job: Job, warm: WarmHost) -> None:
        first, folders = job.experiment, [job.run]
        await self._run(job, warm.lend)
        while len(folders) < first.rounds and job.gold is not None and not self.canary_only:
            from ..scoring.rounds import clips_to_retry

            folder = folders[0].with_name(f"round-{len(folders) + 1}")
            # A round that has begun keeps its clips, whatever a resumed earlier round has put right since.
            begun = (folder / MANIFEST).exists()
            wrong = set(
                read_run(folder, calls=False, answers=False).clips
                if begun
                else clips_to_retry(folders, job.gold)
            )
            clips = {clip: info for clip, info in self.root.assignment.clips.items() if clip in wrong}
            if not clips:
                return
            later = replace(first, out=str(folder), seed=first.seed + len(folders), no_canary=True)
            others = tuple(clip for clip in self.root.assignment.ids if clip not in clips)
            job = await plan_job(later, Assignment(clips=clips, left_out=others))
            await self._run(job, warm.lend)
            folders.append(folder)

    async def _run(self, job: Job, new_host: Callable[[], Host]) -> None:
        if self._cap is not None and job is not self.root:  # the cap is for all runs together
            elsewhere = self._spent() - money_of(job.run).total
            left = max(self._cap - elsewhere / (1 - RESERVE), 1e-12)
            job = dataclasses.replace(job, experiment=replace(job.experiment, spend_cap=left))
        with self.stage.watching(job, self._label(job)) as watcher:
            if job.todo or (self.canary_only and job.assignment.clips):
                await run_job(job, new_host(), watcher, canary_only=self.canary_only)
            elif job.assignment.unreadable or (job.manifest and job.manifest.unreadable):
                await note_clips(job)
        self.statuses.append(0 if self.canary_only or not unfinished(job) else 3)

    @property
    def _cap(self) -> float | None:
        return self.root.experiment.spend_cap

    def _spent(self) -> float:
        if self._cap is None:
            return 0.0
        return sum(money_of(run).total for run in runs_in(self.root.run))

    def _label(self, job: Job) -> str:
        return "" if job.run == self.root.run else job.run.relative_to(self.root.run).as_posix()


def unfinished(job: Job) -> list[str]:
    """This job's clips that its folder does not show as finished."""
    mine = [*job.assignment.clips, *job.assignment.unreadable]
    if not (job.run / MANIFEST).exists():
        return mine
    stored = read_run(job.run, calls=False, answers=False).clips
    return [clip for clip in mine if clip not in stored or not stored[clip].finished]


def _cells(experiment: Experiment) -> list[list[Experiment]]:
    """The grid's cells, by model."""
    grid = experiment.grid
    if not (grid.models or grid.strategies or grid.prompts):
        return [[experiment]]
    if len(grid.models) > 1 and experiment.serve_cmd and "{model}" not in experiment.serve_cmd:
        raise SetupError("One --serve-cmd would serve every model of [grid]. Put {model} in it.")
    groups: list[list[Experiment]] = []
    for model in grid.models or (None,):
        groups.append([])
        for strategy, prompts in itertools.product(grid.strategies or (None,), grid.prompts or (None,)):
            axes = {"model": model, "strategy": strategy, "prompts": prompts}
            changes = {axis: value for axis, value in axes.items() if value is not None}
            name = "_".join(re.sub(r"[^\w.-]+", "-", Path(value).name) for value in changes.values())
            groups[-1].append(replace(experiment, **changes, out=str(Path(experiment.out or "", name))))
    folders = [(cell.out or "").casefold() for cells in groups for cell in cells]
    if twice := next((folder for folder in folders if folders.count(folder) > 1), None):
        raise SetupError(
            f"Two cells of [grid] would share the folder {Path(twice).name}. Remove or rename one."
        )
    return groups
