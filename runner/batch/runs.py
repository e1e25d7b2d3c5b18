"""A batch before any server starts: its clips found and read, its folder chosen, its resume checked."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import msgspec

from ...actors.tasks import open_nursery
from ...contracts.base import digest
from ...contracts.errors import SetupError, UnreadableClip
from ...contracts.gold import Gold
from ...contracts.media import ClipInfo
from ...contracts.records import EventRecord, Manifest
from ..cli.frames_sent import check_fit, check_same_frames
from ..experiment import Experiment, Grid
from ..folder.manifest import Assignment, check_resume, presumed_condition, settle_manifest
from ..folder.ownership import check_rulebook, existing_manifest
from ..folder.read import read_run
from ..inputs import find_clips
from ..prepare import Setup, gold_of, open_setup
from ..scoring.gates import check_gates
from ..servers import known_model
from ..session import new_decoder


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    """With ``out`` set."""
    assignment: Assignment
    todo: list[ClipInfo]
    """The readable clips that are not finished yet."""
    gold: Gold | None
    manifest: Manifest | None
    """From an earlier try."""
    canary_passed: bool

    @property
    def run(self) -> Path:
        return Path(self.experiment.out or "")


async def take_stock(experiment: Experiment) -> Assignment:
    """Find the clips and read those of this slice, so that a bad file is named before a GPU is rented."""
    paths = clip_paths(experiment)
    async with open_setup(experiment, list(paths)) as setup:  # the quick checks come before the slow one
        setup.condition(known_model(experiment))
        asked = {question.clip for question in setup.ledger.questions}
    return await read_clips(experiment, {clip: path for clip, path in paths.items() if {None, clip} & asked})


def clip_paths(experiment: Experiment) -> dict[str, Path]:
    if experiment.clips is None:
        raise SetupError("No clips are given. Give --clips FOLDER, or try the sample: cliphive run probe12.")
    return find_clips(Path(experiment.clips), experiment.ids)


async def read_clips(experiment: Experiment, paths: dict[str, Path]) -> Assignment:
    from ...serve.video import probe

    ids = list(paths)
    index, count = experiment.slice
    mine, decoder = ids[index::count], new_decoder(experiment)
    clips: dict[str, ClipInfo] = {}
    unreadable: dict[str, str] = {}
    queue = iter(mine)

    async def work() -> None:
        for clip in queue:
            try:
                clips[clip] = await decoder.run(str(paths[clip]), partial(probe, paths[clip], clip))
            except UnreadableClip as error:
                unreadable[clip] = str(error)

    async with open_nursery() as nursery:
        for _ in range(int(decoder.threads.total_tokens)):
            nursery.start_soon(work)
    if unreadable and not clips and count == 1:
        causes = "\n".join(unreadable[clip] for clip in sorted(unreadable)[:20])
        raise SetupError(f"No clip in {experiment.clips} can be read.\n{causes}")
    return Assignment(
        clips=dict(sorted(clips.items())),
        unreadable=dict(sorted(unreadable.items())),
        others=tuple(sorted(set(ids) - set(mine))),
    )


async def plan_job(experiment: Experiment, assignment: Assignment) -> Job:
    """Check all that can be checked with no server. Raises ``SetupError``, and writes nothing."""
    check_gates(experiment.gates)
    async with open_setup(experiment, assignment.ids) as setup:
        run = Path(experiment.out) if experiment.out else default_folder(setup)
        old = existing_manifest(run)
        condition = presumed_condition(setup, known_model(experiment), old)
        finished: set[str] = set()
        passed = False
        if old is not None:
            check_resume(run, old, setup, condition, assignment)
            check_same_frames(run, condition.plan, assignment.clips)
            stored = read_run(run, calls=False, answers=False)
            finished = stored.clips.keys() - stored.unfinished
            passed = any(_is_pass(event, condition.id) for event in stored.events)
        todo = [info for clip, info in assignment.clips.items() if clip not in finished]
        check_fit(condition.plan, todo)
        if experiment.rounds == 1 and experiment.grid == Grid():  # or the runs lie in sub-folders
            check_rulebook(run, old, setup)
        return Job(
            experiment=msgspec.structs.replace(experiment, out=str(run)),
            assignment=assignment,
            todo=todo,
            gold=await gold_of(setup, assignment.ids),
            manifest=old,
            canary_passed=passed,
        )


async def note_clips(job: Job) -> None:
    """With nothing to ask, the folder must still learn of unreadable files that came or went."""
    async with open_setup(job.experiment, job.assignment.ids) as setup:
        model = known_model(job.experiment)
        await anyio.to_thread.run_sync(settle_manifest, job.run, setup, model, None, job.assignment)


def default_folder(setup: Setup) -> Path:
    """Named by the settings, so that the same command resumes and a changed one starts afresh."""
    experiment = setup.experiment
    model = known_model(experiment)
    server = model or experiment.base_url or experiment.serve_cmd
    shape = (experiment.grid, experiment.rounds > 1, experiment.gates)
    mark = digest(setup.condition(model).axes, server, experiment.clips, experiment.ids, shape)
    name = re.sub(r"[^\w.-]+", "-", experiment.name)
    return Path("runs", f"{name}-{mark[:6]}").absolute()


def _is_pass(event: EventRecord, condition: str) -> bool:
    return event.name == "canary_passed" and event.data.get("condition") == condition
