"""A batch before any server starts: its clips measured, its cells and folders chosen, each resume checked."""

from collections import Counter
from collections.abc import AsyncGenerator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ...actors.method.plan import Plan
from ...actors.tasks import open_nursery
from ...contracts.base import group_by
from ...contracts.engine import Engine, Submission
from ...contracts.errors import EngineError, SetupError, UnreadableClip
from ...contracts.events import CanaryEnded, CanaryPassed, Suspected, typed
from ...contracts.gold import Gold
from ...contracts.media import ClipInfo
from ...contracts.records import ClipRecord, Manifest
from ...serve.blocking import run_blocking
from ...serve.model.delivery import check_size
from ..canary.worst import canary_covers
from ..experiment import Experiment
from ..folder.manifest import ClipList, check_resume, clip_order, slice_of
from ..folder.ownership import check_rulebook, existing_manifest
from ..folder.read import RunReader, runs_in
from ..folder.stored import StoredRun
from ..intake import new_decoder
from ..prepare import Files, Inputs, expected_plan
from ..scoring.gates import check_gates
from ..study import Cell
from .cells import open_cells
from .default_folder import default_folder, other_model
from .frames import check_fit, check_same_frames
from .measured import MeasuredClips

STOPPED_EARLY = "These stopped early:"
"""Heads the last lines of a batch of which some runs failed."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One folder's work: the whole of a plain batch, or a grid's cell, or a round."""

    inputs: Inputs
    label: str
    """Its folder within the batch's; empty when it is the only run."""
    plan: Plan
    """As far as it is known before the server has spoken."""
    clips: ClipList
    todo: list[ClipInfo]
    """The readable clips that are not finished yet. The more often one has gone wrong, the later it comes."""
    losses: Counter[str]
    """How often the server was lost while it worked on each clip."""
    manifest: Manifest | None
    """From an earlier try."""
    canary_passed: bool
    reader: RunReader

    @property
    def experiment(self) -> Experiment:
        return self.inputs.experiment

    @property
    def folder(self) -> Path:
        return Path(self.experiment.out or "")


@dataclass(frozen=True, kw_only=True)
class Batch:
    experiment: Experiment
    """As given, with ``out`` set."""
    cells: list[Cell]
    gold: Gold | None
    runs: list[Run]
    """A grid's cells, or the one run; of rounds, the first."""
    clips: ClipList
    """Those of the first cell."""

    @property
    def folder(self) -> Path:
        return Path(self.experiment.out or "")

    def reworded(self) -> list[str]:
        """The questions that two cells ask so differently that their answers cannot be paired."""
        first: dict[object, object] = {}
        return sorted(
            {
                each.id
                for run in (self.runs if len(self.runs) > 1 else ())
                for each in run.plan.ledger.questions
                for language, asked in ((None, each.form), (run.experiment.language, each.words))
                if first.setdefault((each.clip, each.id, language), asked) != asked
            }
        )


@asynccontextmanager
async def open_batch(
    experiment: Experiment,
    files: Files,
    measured: ClipList | None = None,
    only: Collection[str] | None = None,
) -> AsyncGenerator[Batch]:
    """Check all that can be checked before a server starts. Raises ``SetupError``, and writes nothing.

    ``only`` are the labels of the runs to keep.
    """
    check_gates(experiment.gates)
    async with open_cells(experiment, files) as (cells, gold):  # the quick checks come before the slow one
        root = Path(experiment.out) if experiment.out else await default_folder(experiment, cells)
        await run_blocking(_check_depth, root, cells[0].label)
        clips_of: dict[str, ClipList] = {}
        for alike in group_by(cells, lambda cell: tuple(cell.paths.items())).values():
            manifests = (existing_manifest(root / cell.label) for cell in alike)
            earlier = await run_blocking(next, filter(None, manifests), None)
            if (clips := measured) is None or set(clips.own) != alike[0].paths.keys():
                strictest = max((cell.inputs.experiment for cell in alike), key=lambda each: each.send_file)
                clips = await measure_clips(strictest, alike[0].paths, earlier)
            clips_of |= {cell.label: clips for cell in alike}
        runs = [
            await plan_run(cell.inputs.changed(out=str(root / cell.label)), cell.label, clips_of[cell.label])
            for cell in cells
            if only is None or cell.label in only
        ]
        yield Batch(
            experiment=replace(experiment, out=str(root)),
            cells=[each.cell for each in cells],
            gold=gold,
            runs=runs,
            clips=clips_of[cells[0].label],
        )


async def plan_run(inputs: Inputs, label: str, clips: ClipList) -> Run:
    experiment, folder = inputs.experiment, Path(inputs.experiment.out or "")
    old, losses = await run_blocking(existing_manifest, folder), Counter[str]()
    plan, todo, passed = expected_plan(inputs, old), list(clips.readable.values()), False
    reader = RunReader(folder)
    if old is not None:
        is_same = await run_blocking(check_resume, folder, old, experiment, plan, clips)
        stored, failures = await run_blocking(reader.read, old), Counter[str]()
        for record in (record for outline in reader.outlines.values() for record in outline.records):
            if isinstance(record, ClipRecord) and record.outcome != "finished":
                failures[record.clip] += 1
            elif isinstance(event := typed(record), Suspected):
                losses.update(event.clips)
        if inputs.questions.engine and not inputs.questions.rulebook:  # a rulebook has a hash
            await _check_same_verdicts(reader, stored, inputs.questions.engine)
        await run_blocking(check_same_frames, reader, plan, clips.readable)
        finished = {c.id for c in stored.clips.values() if c.has_all(plan.tags, plan.shortlist_key)}
        todo = sorted(
            (clip for clip in todo if clip.id not in finished),
            key=lambda clip: failures[clip.id] + losses[clip.id],
        )
        proof = None
        for record in sorted(stored.events, key=lambda record: record.at):
            if isinstance(event := typed(record), CanaryEnded) and event.condition == old.condition_id:
                proof = record.clip if isinstance(event, CanaryPassed) else None  # the latest decides
        # Clips whose own questions are all answered have proved the set-up as well as a canary would.
        only_additions = bool(todo) and all(
            c.id in stored.clips and stored.clips[c.id].answered for c in todo
        )
        passed = is_same and (only_additions or canary_covers(plan, stored, proof, todo))
        if finished and not todo and (other := await other_model(experiment, old)):
            raise SetupError(
                f"{folder} was finished by {old.condition['model']}, but the server now has {other}. "
                f"Give a new --out to ask that model, or see the results with `cliphive view {folder}`."
            )
    await run_blocking(check_fit, plan, todo)
    await run_blocking(check_rulebook, folder, old, inputs.questions.rulebook, plan.ledger)
    return Run(
        inputs=inputs,
        label=label,
        plan=plan,
        clips=clips,
        todo=todo,
        losses=losses,
        manifest=old,
        canary_passed=passed,
        reader=reader,
    )


async def _check_same_verdicts(reader: RunReader, stored: StoredRun, engine: Engine) -> None:
    """An engine's charts may change under one version, which would mix two engines' verdicts in one run."""
    for clip in stored.clips.values():
        if clip.answered and clip.end and (then := clip.end.verdict):
            answers = (await run_blocking(reader.load, stored, clip.id)).answers
            try:
                now = await engine.evaluate([Submission.of(a.item, a.submitted) for a in answers])
            except EngineError as error:
                raise SetupError(str(error)) from error
            if (now.state, now.chart, now.ratio) != (then.state, then.chart, then.ratio):
                raise SetupError(
                    f"{stored.path} cannot be resumed: the engine now judges clip {clip.id} differently, "
                    "under the same version. Give a new --out, and --reuse this one to keep its replies."
                )


async def measure_clips(experiment: Experiment, paths: dict[str, Path], earlier: Manifest | None) -> ClipList:
    """Read this slice's clips, so that a bad file is named before a GPU is rented."""
    from ...serve.video import probe

    order, decoder = clip_order(earlier, paths), new_decoder(experiment)
    own = slice_of(order, experiment) & paths.keys()
    readable: dict[str, ClipInfo] = {}
    unreadable: dict[str, str] = {}
    queue, measured = iter(sorted(own)), await run_blocking(MeasuredClips, experiment, paths)

    async def work() -> None:
        for clip in queue:
            try:
                info = measured.known.get(clip) or await decoder.run(
                    str(paths[clip]), partial(probe, paths[clip], clip)
                )
                if experiment.send_file and not info.cameras:
                    check_size(experiment.delivery, info)
                readable[clip] = info
            except UnreadableClip as error:
                unreadable[clip] = str(error)

    async with open_nursery() as nursery:
        for _ in range(int(decoder.threads.total_tokens)):
            nursery.start_soon(work)
    await run_blocking(measured.keep, readable)
    if unreadable and not readable and experiment.slice[1] == 1:
        causes = "\n".join(unreadable[clip] for clip in sorted(unreadable)[:20])
        raise SetupError(f"No clip in {experiment.clips} can be read.\n{causes}")
    return ClipList(
        readable=dict(sorted(readable.items())),
        unreadable=dict(sorted(unreadable.items())),
        others=tuple(sorted(paths.keys() - own)),
        order=order,
    )


def _check_depth(root: Path, label: str) -> None:
    """Earlier runs at another depth are refused: they would be hidden, and paid for again."""
    existing_manifest(root)
    if (earlier := runs_in(root)) and len(earlier[0].parts) != len((root / label).parts):
        raise SetupError(
            f"{root} was made with another [grid] or --rounds, and holds {earlier[0].name}. "
            f"Give a new --out; --reuse {earlier[0]} keeps that run's replies."
        )
