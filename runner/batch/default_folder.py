"""The folder of a batch with no ``--out``: the same command finds it, and a changed one starts afresh."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec

from ...actors.method.condition import condition_of
from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...contracts.records import Manifest
from ..experiment import Experiment
from ..folder.manifest import condition_changes
from ..folder.read import MANIFEST, read_manifest, runs_in
from ..prepare import Inputs, make_plan, presumed_plan
from ..private import public
from ..servers import attached_provider, describe_attached

RUNS = Path("runs")


async def default_folder(experiment: Experiment, cells: dict[str, Inputs], clips: Collection[str]) -> Path:
    """The latest under ``./runs`` with these conditions and clips, or else a new one."""
    name = re.sub(r"[^\w.-]+", "-", experiment.name)
    earlier = sorted(RUNS.glob(f"{name}-{'[0-9a-f]' * 6}"), key=lambda folder: -folder.stat().st_mtime)
    for folder in earlier:
        if await _holds(folder, cells, clips):
            return folder.absolute()
    # A new name comes from the settings alone, so that slices which start together choose the same.
    conditions = [condition_of(make_plan(cell)) for cell in cells.values()]
    settings = [_outside_the_condition(cell, every_axis=True) for cell in cells.values()]
    mark = digest(conditions, settings, sorted(clips) if experiment.ids else None)
    for attempt in itertools.count():
        folder = RUNS / f"{name}-{digest(mark, attempt)[:6]}"
        if not runs_in(folder) or await _holds(folder, cells, clips):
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


async def _holds(folder: Path, cells: dict[str, Inputs], clips: Collection[str]) -> bool:
    begun = {name: cell for name, cell in cells.items() if (folder / name / MANIFEST).exists()}
    try:
        for name, cell in begun.items():
            earlier = read_manifest(folder / name)
            if not _is_same_run(earlier, cell, clips) or await other_model(cell.experiment, earlier):
                return False
    except SetupError:  # these settings cannot even work with that run's model
        return False
    return bool(begun)


def _is_same_run(earlier: Manifest, inputs: Inputs, clips: Collection[str]) -> bool:
    experiment, then = inputs.experiment, earlier.experiment
    settings = _outside_the_condition(inputs, every_axis="frame_side" in earlier.condition)
    return (
        all(then.get(name) == value for name, value in settings.items())
        and (then.get("rounds", 1) > 1) == (experiment.rounds > 1)
        and (set(earlier.clip_ids) == set(clips) if experiment.ids else then.get("ids") is None)
        and not condition_changes(earlier, presumed_plan(inputs, earlier))
    )


def _outside_the_condition(inputs: Inputs, *, every_axis: bool) -> dict[str, Any]:
    """The settings that tell two runs apart, though their conditions agree."""
    names = ["clips", "grid", "gates"]
    names += ["base_url", "serve_cmd"] if inputs.model is None else []
    # A stored condition may lack the axes that these bring.
    names += [] if every_axis else ["frame_side", "camera", "serve_cmd"]
    shown = public(inputs.experiment)
    return {name: msgspec.json.decode(msgspec.json.encode(getattr(shown, name))) for name in names}
