"""A run folder that is open for writing: locked, with its manifest up to date and its replies indexed."""

from collections.abc import AsyncGenerator, Generator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..actors.index import ReplyIndex
from ..actors.logs import logged
from ..actors.method.condition import condition_id, condition_of
from ..actors.method.plan import Plan
from ..actors.recorder import FileRecorder, Listener, Recorder
from ..actors.supervisors.spend import Spend
from ..contracts.condition import MODEL_AXES
from ..contracts.errors import SetupError
from ..contracts.events import Notice
from ..contracts.model import ServerInfo
from ..serve.blocking import entering, run_blocking
from .experiment import Experiment
from .folder.locks import holding_records
from .folder.manifest import ClipList, condition_changes, update_manifest
from .folder.money import Money
from .folder.ownership import existing_manifest
from .folder.read import read_manifest
from .prepare import Inputs, expected_plan


@dataclass(frozen=True)
class RunFolder:
    """With no ``out`` in the experiment, its recorder stores nothing."""

    inputs: Inputs
    clips: ClipList
    recorder: Recorder
    index: ReplyIndex | None = None
    shard: int | None = None

    async def accept(self, plan: Plan, server: ServerInfo) -> str:
        """Take the plan as the run's, now that its server has spoken. Gives the condition's id."""
        await self.recorder.check()  # the folder may have gone while the server booted
        notices: list[str] = []
        condition = await run_blocking(self._accept, plan, server, notices)
        for notice in notices:
            self.recorder.event(Notice(message=notice))
        return condition

    def _accept(self, plan: Plan, server: ServerInfo, notices: list[str]) -> str:
        experiment = self.inputs.experiment
        if experiment.out is None or self.index is None:
            return condition_id(plan, condition_of(plan))
        run = Path(experiment.out)
        if self.shard is None:
            manifest = update_manifest(
                run, experiment, plan, self.clips, self.inputs.questions.rulebook, server
            )
        elif changes := condition_changes(manifest := read_manifest(run), plan, self.clips.readable.values()):
            raise SetupError(
                f"A shard of {run} found another condition: {'; '.join(changes.values())}. Undo that."
            )
        if reused := _reused_run(experiment):
            # Equal calls have equal keys whoever answered them, so that is compared here.
            changes = condition_changes(read_manifest(reused), plan, server=server)
            if reasons := [changes[axis] for axis in MODEL_AXES if axis in changes]:
                notices.append(f"No reply of {reused} is reused: {'; '.join(reasons)}.")
            else:
                self.index.load(reused, borrowed=True)
        return manifest.condition_id

    def new_spend(self, earlier: Money) -> Spend:
        """Slices may run at once, so each gets an equal part of what is left of the cap."""
        cap, slices = self.inputs.experiment.spend_cap, self.inputs.experiment.slice[1]
        if cap is None:
            return Spend(self.recorder)
        return Spend(
            self.recorder,
            cap=cap / slices,
            spent=earlier.under_cap / slices,
            highest_price=earlier.highest_price,
        )


@asynccontextmanager
async def open_folder(
    inputs: Inputs, clips: ClipList, listener: Listener | None, shard: int | None = None
) -> AsyncGenerator[RunFolder]:
    """Raises ``SetupError`` if another runner has it, or it was made under another condition."""
    async with entering(_opened(inputs, clips, logged(inputs.experiment.out, listener), shard)) as folder:
        yield folder


@contextmanager
def _opened(inputs: Inputs, clips: ClipList, listener: Listener, shard: int | None) -> Generator[RunFolder]:
    experiment = inputs.experiment
    if experiment.out is None:
        check_reuse(experiment)
        expected_plan(inputs, None)
        yield RunFolder(inputs, clips, Recorder(listener))
        return
    run = Path(experiment.out)
    expected_plan(inputs, existing_manifest(run))  # refusals come before anything is made in the folder
    check_reuse(experiment)
    with holding_records(run, experiment.slice, shard) as path, indexing(run) as index:
        manifest = existing_manifest(run)
        if shard is None:  # a shard's parent has seen to it
            update_manifest(
                run, experiment, expected_plan(inputs, manifest), clips, inputs.questions.rulebook
            )
        with closing(FileRecorder(path, index, listener, experiment.disk_patience)) as recorder:
            yield RunFolder(inputs, clips, recorder, index, shard)


@contextmanager
def indexing(run: Path) -> Generator[ReplyIndex]:
    with closing(ReplyIndex()) as index:
        manifest = existing_manifest(run)
        for clip in manifest.clips.values() if manifest else ():
            index.claim(clip.id, clip.sha256)
        index.load(run)
        yield index


def check_reuse(experiment: Experiment) -> None:
    if experiment.reuse is not None and experiment.out is None:
        raise SetupError("reuse copies borrowed replies into a run folder, so it needs out too.")
    if reused := _reused_run(experiment):
        read_manifest(reused)


def _reused_run(experiment: Experiment) -> Path | None:
    """The run that ``reuse`` names, unless it is this one."""
    reused = Path(experiment.reuse) if experiment.reuse else None
    return reused if reused and reused.resolve() != Path(experiment.out or "").resolve() else None
