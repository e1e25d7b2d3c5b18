"""The folder of a batch with no ``--out``: the same command finds it, and a changed one starts afresh."""

import itertools
from pathlib import Path
from typing import Any

import msgspec

from ...actors.method.condition import condition_of
from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...contracts.records import Manifest
from ...serve.blocking import run_blocking
from ...serve.names import slug
from ...serve.video.identity import file_hash
from ..experiment import Experiment
from ..folder.manifest import condition_changes
from ..folder.read import is_run, read_manifest, runs_in
from ..hosts import attached_provider, describe_attached
from ..prepare import Inputs, expected_plan, make_plan
from ..private import public
from .cells import LoadedCell

RUNS = Path("runs")


def default_folders(experiment: Experiment) -> list[Path]:
    """Those that were made under its name, the latest first."""
    found = RUNS.absolute().glob(f"{slug(experiment.name)}-{'[0-9a-f]' * 6}")
    return sorted(found, key=lambda folder: -folder.lstat().st_mtime)


async def default_folder(experiment: Experiment, cells: list[LoadedCell]) -> Path:
    """The latest under ``./runs`` with these conditions and clips, or else a new one."""
    for folder in await run_blocking(default_folders, experiment):
        if await _holds(folder, cells):
            return folder
    # A new name comes from the settings alone, so that slices which start together choose the same.
    conditions = [condition_of(make_plan(cell.inputs)) for cell in cells]
    settings = [await run_blocking(_other_settings, cell.inputs) for cell in cells]
    mark = digest(conditions, settings, experiment.clips, sorted(cells[0].paths) if experiment.ids else None)
    for attempt in itertools.count():
        folder = RUNS / f"{slug(experiment.name)}-{digest(mark, attempt)[:6]}"
        if not await run_blocking(runs_in, folder) or await _holds(folder, cells):
            return folder.absolute()
    raise AssertionError("unreachable")


async def other_model(experiment: Experiment, earlier: Manifest) -> str | None:
    """The model that a server of someone else's has in place of the run's. One that is down has none."""
    try:
        provider = attached_provider(experiment)
    except SetupError:  # a missing key stops only a run that has something to ask
        return None
    server = await describe_attached(experiment) if provider and provider.name == "custom" else None
    if server and experiment.model not in (None, *server.models) and earlier.server.answers_as is None:
        return None  # the model that is named has answered, and is simply not being served now
    return server and server.other_model_than(earlier.server, earlier.experiment.get("model") or "")


async def _holds(folder: Path, cells: list[LoadedCell]) -> bool:
    begun = await run_blocking(lambda: [cell for cell in cells if is_run(folder / cell.label)])
    try:
        for cell in begun:
            earlier = await run_blocking(read_manifest, folder / cell.label)
            is_same = await run_blocking(_is_same_run, earlier, cell.inputs, cell.paths)
            if not is_same or await other_model(cell.inputs.experiment, earlier):
                return False
    except SetupError:  # these settings cannot even work with that run's model
        return False
    return bool(begun)


def _is_same_run(earlier: Manifest, inputs: Inputs, clips: dict[str, Path]) -> bool:
    then = earlier.experiment
    return (
        all(then.get(name) == value for name, value in _other_settings(inputs).items())
        and (then.get("rounds", 1) > 1) == (inputs.experiment.rounds > 1)
        and not condition_changes(earlier, expected_plan(inputs, earlier))
        and _has_same_clips(earlier, inputs.experiment, clips)
    )


def _has_same_clips(earlier: Manifest, experiment: Experiment, clips: dict[str, Path]) -> bool:
    """A whole folder may have gained clips. One that has moved is known by its content."""
    has_same_ids = set(earlier.clip_ids) == clips.keys()
    if earlier.experiment.get("clips") == experiment.clips:
        is_subset = experiment.ids or experiment.rerun_lost
        return has_same_ids if is_subset else earlier.experiment.get("ids") is None
    try:
        return has_same_ids and all(file_hash(clips[id]) == clip.sha256 for id, clip in earlier.clips.items())
    except OSError:
        return False


def _other_settings(inputs: Inputs) -> dict[str, Any]:
    """The settings that tell two runs apart, though their conditions agree."""
    names = ["rerun_lost", "gates", *(("base_url", "serve_cmd") if inputs.model is None else ())]
    shown = public(inputs.experiment)
    return {name: msgspec.json.decode(msgspec.json.encode(getattr(shown, name))) for name in names}
