"""A service's run folder: chosen under ``out`` by the condition, and shared with its other workers."""

import dataclasses
from collections.abc import AsyncGenerator, Generator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path

import msgspec

from ..actors.logs import logged
from ..actors.method.plan import Plan
from ..actors.pool import Pool
from ..actors.recorder import Listener
from ..actors.supervisors.spend import Spend
from ..contracts.model import ServerInfo
from ..contracts.records import Manifest
from ..serve.blocking import entering, run_blocking
from .folder.conditions import CHOOSING, choose_folder
from .folder.locks import holding_free_records, in_turn
from .folder.manifest import ClipList, update_manifest
from .folder.ownership import existing_manifest
from .folder.workers import OthersDollars, WorkerRecorder
from .prepare import Inputs, expected_plan
from .recording import RunFolder, check_reuse, indexing, open_folder


class WorkerFolder:
    """Until the server has spoken the condition is a guess, so an owner may have to move once."""

    current: RunFolder

    def __init__(
        self, inputs: Inputs, listener: Listener | None, stack: AsyncExitStack, *, is_sharer: bool
    ) -> None:
        self._inputs, self._listener, self._stack, self._is_sharer = inputs, listener, stack, is_sharer
        self._out = None if inputs.experiment.out is None else Path(inputs.experiment.out)
        self._recorder: WorkerRecorder | None = None
        self._others: OthersDollars | None = None

    async def open(self, plan: Plan | None = None, server: ServerInfo | None = None) -> None:
        if self._out is None:
            self.current = await self._stack.enter_async_context(
                open_folder(self._inputs, ClipList(), self._listener)
            )
        elif opened := await self._stack.enter_async_context(entering(self._opened(self._out, plan, server))):
            self.current, self._recorder = opened

    async def new_spend(self) -> Spend:
        """One cap holds for all that is recorded under ``out``."""
        cap, recorder = self._inputs.experiment.spend_cap, self.current.recorder
        if cap is None or self._out is None or self._recorder is None:
            return Spend(recorder, cap=cap)
        self._others = OthersDollars(self._out, self._recorder)
        earlier = await run_blocking(self._others.begin)
        spend = Spend(recorder, cap=cap, spent=earlier.under_cap, highest_price=earlier.highest_price)
        spend.of_others = self._others.news
        return spend

    async def settle(self, plan: Plan, pool: Pool) -> None:
        """Now that the server has spoken, stay or move to the folder of the true condition."""
        if (before := self._recorder) is None:
            return
        await before.check(0.0)  # the folder may have gone while the server booted
        async with AsyncExitStack() as old:
            old.push_async_exit(self._stack.pop_all())
            try:
                await self.open(plan, pool.info)
            finally:
                if self._recorder is before:
                    self._stack.push_async_exit(old.pop_all())
            if self._others and self._recorder and self._recorder is not before:
                await self._others.move_to(self._recorder)
            pool.report_to(self.current.recorder)

    @contextmanager
    def _opened(
        self, out: Path, plan: Plan | None, server: ServerInfo | None
    ) -> Generator[tuple[RunFolder, WorkerRecorder] | None]:
        """``None`` if the folder that is open is the right one."""
        inputs, own = self._inputs, self._recorder and self._recorder.path

        def plan_for(manifest: Manifest | None) -> Plan:
            return plan or expected_plan(inputs, manifest)

        existing_manifest(out)  # refusals come before anything is made in the folder
        check_reuse(inputs.experiment)
        plan_for(None)
        with ExitStack() as stack:
            with in_turn(out / CHOOSING):
                run, fits = choose_folder(out, inputs.experiment, plan_for, server, own)
                experiment = msgspec.structs.replace(inputs.experiment, out=str(run))
                kept, rulebook = existing_manifest(run) if fits else None, inputs.questions.rulebook
                known = server or (kept.server if kept else ServerInfo())
                update_manifest(run, experiment, plan_for(kept), ClipList(), rulebook, known)
                stays = own is not None and own.parents[1] == run
                path = None if stays else stack.enter_context(holding_free_records(run, self._is_sharer))
            if path is None:
                yield None
                return
            index, listener = stack.enter_context(indexing(run)), logged(str(run), self._listener)
            clip_seconds = experiment.clip_deadline or experiment.deadline
            recorder = WorkerRecorder(path, index, listener, experiment.disk_patience, clip_seconds)
            with closing(recorder):
                own_inputs = dataclasses.replace(inputs, experiment=experiment)
                yield RunFolder(own_inputs, ClipList(), recorder, index), recorder


@asynccontextmanager
async def worker_folder(
    inputs: Inputs, listener: Listener | None, *, is_sharer: bool = False
) -> AsyncGenerator[WorkerFolder]:
    """Whatever it has open is closed when the block is left."""
    async with AsyncExitStack() as stack:
        yield WorkerFolder(inputs, listener, stack, is_sharer=is_sharer)
