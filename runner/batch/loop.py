"""Takes a batch's runs through their servers. Runs that can share one take turns on it."""

from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import anyio
from msgspec.structs import replace

from ...actors.pool import Pool
from ...actors.recorder import CHECK_EVERY, recording_to
from ...actors.supervisors.spend import cap_reached
from ...actors.tasks import open_nursery
from ...contracts.base import digest, group_by
from ...contracts.errors import (
    CliphiveError,
    CostUnknown,
    NotEnded,
    ServerLost,
    ServerNotReady,
    SetupError,
    SpendCapReached,
    StorageError,
)
from ...contracts.events import Stopped
from ...contracts.hosts import Host
from ...serve.blocking import run_blocking
from ..folder.locks import holding_records
from ..folder.manifest import ClipList, update_manifest
from ..folder.money import Money
from ..folder.order import note_order
from ..folder.read import is_run, money_of, runs_in
from ..hosts import server_key
from ..opening import start_runner
from ..prepare import make_plan
from ..recording import RunFolder, open_folder
from ..servers import follow_limits, open_pool
from .asking import Watcher, ask_clips
from .cells import next_round
from .prefetch import prefetch
from .runs import Batch, Run, plan_run

_INTERRUPTED = "It was interrupted. The same command resumes."


class Display(Protocol):
    """Whoever shows the runs."""

    def watching(self, run: Run) -> AbstractAsyncContextManager[Watcher]: ...

    def problem(self, label: str, error: CliphiveError) -> None: ...


class _Opened(NamedTuple):
    folder: RunFolder
    watcher: Watcher


@dataclass(kw_only=True)
class BatchLoop:
    batch: Batch
    new_hosts: Callable[[Run, float], Sequence[Host]]
    """Also takes the dollars spent so far. Blocking."""
    display: Display
    canary_only: bool = False
    passed: list[str] = field(default_factory=list[str])
    """The labels of the runs that their server has taken to the end, or through the canary."""
    _statuses: list[int] = field(default_factory=list[int])

    async def run(self) -> int:
        """The exit status. One cell's trouble is shown and stops no other cell; a single run's is raised."""
        experiment = self.batch.experiment
        # Models on one machine would fight for its GPU, and pods under a cap for its dollars.
        on_pods = all(run.experiment.host == "runpod" for run in self.batch.runs)
        together = on_pods and experiment.spend_cap is None
        if experiment.grid:
            await run_blocking(note_order, self.batch.folder, [cell.name or "" for cell in self.batch.cells])
        try:
            async with open_nursery() as nursery:
                for runs in group_by(self.batch.runs, _server_needed).values():
                    if together:
                        nursery.start_soon(self._run_model, deque(runs))
                    else:
                        await self._run_model(deque(runs))
        except SpendCapReached as error:
            raise await self._for_the_whole_cap(error) from error.__cause__
        worst = max(self._statuses, default=0)
        return 3 if worst == 2 and 0 in self._statuses else worst

    async def _run_model(self, runs: deque[Run]) -> None:
        while await self._skip_finished(runs):  # a second time only if all servers are lost
            await self._run_on_one_pool(runs)

    async def _run_on_one_pool(self, runs: deque[Run]) -> None:
        """The pipeline of ``open_runner``, with the servers kept from one run to the next."""
        hosts: Sequence[Host] = ()
        pool: Pool | None = None
        folders = deque[RunFolder](maxlen=1)
        # The last run's folder outlasts the servers, so that it gets their end and their last rent.
        async with AsyncExitStack() as open_run, AsyncExitStack() as serving:
            while await self._skip_finished(runs):
                run, opened = runs.popleft(), None
                try:
                    hosts = hosts or await run_blocking(self.new_hosts, run, (await self._spent()).total)
                    folder, watcher = opened = await self._open_next(run, open_run, pool)
                    if pool is not None:
                        follow_limits(pool, folders[-1].inputs.experiment, run.experiment)
                    folders.append(folder)
                    pool = pool or await serving.enter_async_context(self._serving(hosts, run, folders))
                    plan = await run_blocking(make_plan, run.inputs, pool.model_id, pool.info)
                    async with start_runner(plan, pool, folder) as runner:
                        watcher.started(runner)
                        await ask_clips(runner, run, watcher, canary_only=self.canary_only)
                except CliphiveError as error:
                    if not run.label or isinstance(error, NotEnded | SpendCapReached):
                        raise
                    self._fail(run, error, opened)
                    # A server that did not start is not waited or paid for again.
                    while opened and pool is None and await self._skip_finished(runs):
                        self._fail(runs.popleft(), ServerNotReady("Skipped, since its server did not start."))
                    if isinstance(error, ServerLost):
                        return
                else:
                    self.passed.append(run.label)
                    await self._conclude(run, runs)

    async def _open_next(self, run: Run, open_run: AsyncExitStack, pool: Pool | None) -> _Opened:
        """Open this run, and only then close the one before, so that the pool always has a folder."""
        async with AsyncExitStack() as next_run:
            opened = await next_run.enter_async_context(self._opening(run))
            if pool is not None:
                pool.report_to(opened.folder.recorder)
            await open_run.aclose()
            open_run.push_async_exit(next_run.pop_all())
        return opened

    @asynccontextmanager
    async def _opening(self, run: Run) -> AsyncGenerator[_Opened]:
        """Shows the run, opens its folder, and leaves there the reason for any stop."""
        async with self.display.watching(run) as watcher, AsyncExitStack() as stack:
            try:
                folder = await stack.enter_async_context(open_folder(run.inputs, run.clips, watcher.record))
            except StorageError as error:
                raise SetupError(str(error)) from error
            try:
                yield _Opened(folder, watcher)
            except CliphiveError as error:
                folder.recorder.event(Stopped(message=str(await self._for_the_whole_cap(error))))
                raise
            except anyio.get_cancelled_exc_class():
                folder.recorder.event(Stopped(message=_INTERRUPTED))
                raise

    @asynccontextmanager
    async def _serving(
        self, hosts: Sequence[Host], run: Run, folders: Sequence[RunFolder]
    ) -> AsyncGenerator[Pool]:
        """The servers are held only while the last of ``folders``, the one in use, can take replies."""

        async def watch_folder() -> None:
            while True:
                await anyio.sleep(CHECK_EVERY)
                await folders[-1].recorder.check()

        inputs, folder = run.inputs, folders[-1]
        # A batch has an end, so its restarts are counted over all of it.
        limits = replace(run.experiment, restart_window=run.experiment.deadline)
        spend = folder.new_spend(await self._spent())
        async with open_nursery() as nursery:
            nursery.start_soon(watch_folder)
            nursery.start_soon(prefetch, run, until_ready := anyio.CancelScope())
            async with open_pool(
                hosts, limits, folder.recorder, spend, model=inputs.model, profile_of=inputs.profile_for
            ) as pool:
                until_ready.cancel()
                yield pool
            nursery.cancel_scope.cancel()

    async def _skip_finished(self, runs: deque[Run]) -> bool:
        """Show the runs at the head that need no server, and say whether any other is left."""
        while runs and not (runs[0].todo or (self.canary_only and runs[0].clips.readable)):
            run = runs.popleft()
            async with self.display.watching(run):
                # With nothing to ask, the folder must still learn of unreadable files that came or went,
                # and of tags or a shortlist that were dropped.
                old, extras = run.manifest, (run.plan.tags, run.plan.shortlist_key)
                is_stale = old and (old.unreadable or (old.tags, old.shortlist_key) != extras)
                if run.clips.unreadable or is_stale:
                    rulebook = run.inputs.questions.rulebook
                    await run_blocking(
                        update_manifest, run.folder, run.experiment, run.plan, run.clips, rulebook
                    )
            await self._conclude(run, runs)
        return bool(runs)

    async def _conclude(self, run: Run, runs: deque[Run]) -> None:
        """Note whether the run is complete, and put its next round at the head of ``runs``."""
        is_complete = self.canary_only or not (
            run.clips.unreadable or (run.todo and await run_blocking(_unfinished, run))
        )
        self._statuses.append(0 if is_complete else 3)
        try:
            if not self.canary_only and (following := await self._next_round(run)):
                runs.appendleft(following)
        except SetupError as error:
            self._fail(run, error)

    async def _next_round(self, run: Run) -> Run | None:
        if run.experiment.rounds == 1 or self.batch.gold is None:
            return None
        overrides, lost = await run_blocking(next_round, run.folder, run.experiment, self.batch.gold)
        first = next(each for each in self.batch.runs if each.folder.parent == run.folder.parent)
        if not (clips := {clip: info for clip, info in first.clips.readable.items() if clip in lost}):
            return None
        label = Path(str(overrides["out"])).relative_to(self.batch.folder).as_posix()
        return await plan_run(run.inputs.changed(**overrides), label, ClipList(readable=clips))

    def _fail(self, run: Run, error: CliphiveError, opened: _Opened | None = None) -> None:
        self.display.problem(run.label, error)
        self._statuses.append(error.exit_status)
        if opened is not None:
            opened.folder.recorder.event(Stopped(message=str(error)))
            opened.watcher.failed()

    async def _spent(self) -> Money:
        """By all the batch's runs, if that matters."""
        if not self.batch.experiment.spend_cap:
            return Money()
        return await run_blocking(lambda: money_of(*runs_in(self.batch.folder)))

    async def _for_the_whole_cap(self, error: CliphiveError) -> CliphiveError:
        """A slice or a shard knows only its own part of the cap."""
        if isinstance(error, SpendCapReached) and not isinstance(error, CostUnknown):
            return cap_reached((await self._spent()).total, self.batch.experiment.spend_cap)
        return error


def _server_needed(run: Run) -> str:
    """Equal for runs that can take turns on one server, whose limits are set when it is opened."""
    own = run.experiment
    limits = own.stall, own.restarts, own.boot_timeout, own.delivery
    return digest(server_key(own, run.plan.profile), limits)


def _unfinished(run: Run) -> bool:
    try:
        stored = run.reader.read()
    except SetupError as error:  # it was sound when the work began, so this is no refusal
        raise StorageError(str(error)) from error
    return not set(stored.unfinished).isdisjoint(run.clips.own)


def note_stop(folder: Path, slice: tuple[int, int], message: str) -> None:
    """Leave a reason in a run folder that is closed, for whoever did not see the terminal. Blocking."""
    if is_run(folder):
        with (
            suppress(CliphiveError),
            holding_records(folder, slice) as path,
            recording_to(path) as recorder,
        ):
            recorder.event(Stopped(message=message))
