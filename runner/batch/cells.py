"""A batch's runs: a grid's cells, a rerun of lost clips, and rounds. Each overrides the experiment."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec.structs import asdict

from ...actors.method.condition import condition_of, without_effect
from ...contracts.errors import SetupError
from ...contracts.gold import Gold
from ...serve.blocking import run_blocking
from ...serve.names import did_you_mean, some
from ..experiment import Experiment
from ..folder.read import RunReader, is_run, read_manifest, runs_in
from ..grid import ONE_AXIS, axes_of
from ..hosts import server_key
from ..prepare import Files, Inputs, Questions, clip_paths, gold_of, inputs_with, make_plan, open_questions
from ..study import Cell, cells_of, folder_name

_DECIDE_THE_QUESTIONS = ("questions", "engine", "engine_mapping", "language", "tags", "columns")


@dataclass(frozen=True, kw_only=True)
class LoadedCell:
    cell: Cell
    """With its folder's name settled."""
    inputs: Inputs
    paths: dict[str, Path]
    """Of its clips."""

    @property
    def label(self) -> str:
        """Its first run's folder within the batch's."""
        first_round = "round-1" if self.inputs.experiment.rounds > 1 else ""
        return "/".join(filter(None, (self.cell.name, first_round)))


@asynccontextmanager
async def open_cells(
    experiment: Experiment, files: Files
) -> AsyncGenerator[tuple[list[LoadedCell], Gold | None]]:
    """The cells, base first, and the gold. What cells share is read once. Raises ``SetupError``."""
    found: dict[object, dict[str, Path]] = {}
    opened: dict[object, Questions] = {}
    cells: list[LoadedCell] = []
    async with AsyncExitStack() as engines:
        for cell in cells_of(experiment):
            own = experiment.overridden(cell.overrides)
            if (clips := (own.clips, own.ids)) not in found:
                found[clips] = await clip_paths(own, files)
            paths = found[clips]
            if (key := (clips, *(repr(getattr(own, name)) for name in _DECIDE_THE_QUESTIONS))) not in opened:
                opened[key] = await engines.enter_async_context(open_questions(own, paths, files))
            inputs = await inputs_with(opened[key], own, paths, files)
            asked = {question.clip for question in inputs.questions.ledger.questions}
            paths = {clip: path for clip, path in paths.items() if None in asked or clip in asked}
            cells.append(LoadedCell(cell=cell, inputs=inputs, paths=paths))
        cells = await run_blocking(_distinct, experiment, cells)
        every_clip = list({clip: None for each in cells for clip in each.paths})
        gold = await gold_of(cells[0].inputs.experiment, files, cells[0].inputs.questions, every_clip)
        if experiment.rerun_lost:
            lost = await run_blocking(_lost_by, Path(experiment.rerun_lost), experiment, gold, every_clip)
            cells = [
                replace(each, paths={clip: path for clip, path in each.paths.items() if clip in lost})
                for each in cells
            ]
        yield cells, gold


def _distinct(experiment: Experiment, cells: list[LoadedCell]) -> list[LoadedCell]:
    """Checks each cell, names it, and leaves out those that would repeat an earlier one."""
    reasons = [_why_no_effect(experiment, each) for each in cells]
    _refuse_unvaried(experiment, reasons)
    kept: dict[str, LoadedCell] = {}
    for each, idle in zip(cells, reasons, strict=True):
        if (identity := _identity(each.inputs)) not in kept:
            values = {setting: value for setting, value in each.cell.values.items() if not idle[setting]}
            unset = {name: getattr(experiment, name) for name in idle if idle[name] and "." not in name}
            name = folder_name(replace(each.cell, values=values), [k.cell.name or "" for k in kept.values()])
            kept[identity] = replace(each, cell=Cell(values, name), inputs=each.inputs.changed(**unset))
    return list(kept.values())


def _without_effect(inputs: Inputs) -> dict[str, str]:
    """Until the server has named its model, only what holds under every profile is known."""
    plan = make_plan(inputs)
    others = inputs.profiles if len(inputs.profiles) > 1 else ()
    idle = [without_effect(replace(plan, profile=profile)) for profile in others]
    return {name: why for name, why in without_effect(plan).items() if all(name in each for each in idle)}


def _why_no_effect(experiment: Experiment, loaded: LoadedCell) -> dict[str, str | None]:
    """For each of the cell's settings and the study's parameters, why it changes nothing, if so."""
    try:
        reasons, strategy = _without_effect(loaded.inputs), loaded.inputs.strategy
    except SetupError as error:  # its settings cannot work together
        if not experiment.grid:
            raise
        raise SetupError(f"In the cell {folder_name(loaded.cell, ())} of [grid]: {error}") from error
    idle: dict[str, str | None] = {}
    for setting in (*loaded.cell.values, *(f"parameters.{name}" for name in experiment.parameters)):
        table, _, name = setting.partition(".")
        if table == "parameters" and name not in strategy.parameters:
            hint = did_you_mean(name, strategy.parameters)
            reasons[setting] = f"under --strategy {strategy.name}{f'. {hint}'.rstrip('. ')}"
        idle[setting] = reasons.get(setting)
    return idle


def _refuse_unvaried(experiment: Experiment, cells: list[dict[str, str | None]]) -> None:
    """A study is refused if it would quietly not vary a setting, unless a flag picked just those cells."""
    is_product = experiment.grid.get("mode") != ONE_AXIS
    axes = axes_of(experiment.grid) if is_product else {}
    picks = [f"--{axis.replace('_', '-')}" for axis, values in axes.items() if len(values) == 1]
    for setting in dict.fromkeys(setting for cell in cells for setting in cell):
        reasons = [cell[setting] or "" for cell in cells if setting in cell]
        if all(reasons) and not any(flag in reasons[0].split() for flag in picks):
            reason = max(reasons, key=len)
            advice = "" if reason.endswith("?") else ". Remove it, or change that."
            raise SetupError(f"In no cell of [grid] has {setting} an effect: it has none {reason}{advice}")


def _identity(inputs: Inputs) -> str:
    """Equal for two cells that would ask the same, in the same way."""
    plan, idle = make_plan(inputs), _without_effect(inputs)
    condition = condition_of(plan)
    settled = {*idle, "parameters", *(condition if len(inputs.profiles) == 1 else ())}
    others = {name: value for name, value in asdict(inputs.experiment).items() if name not in settled}
    return repr([condition, others, server_key(inputs.experiment, plan.profile)])


def _lost_by(run: Path, experiment: Experiment, gold: Gold | None, clips: Sequence[str]) -> set[str]:
    if gold is None:
        raise SetupError("--rerun-lost picks the clips that gold shows wrong, so it needs --gold.")
    if experiment.out and Path(experiment.out).resolve() == run.resolve():
        raise SetupError(f"A rerun of {run} needs a folder of its own. Give a new --out.")
    runs = [run] if is_run(run) else runs_in(run)
    if any(each != run and not (each.parent == run and each.name.startswith("round-")) for each in runs):
        raise SetupError(f"{run} holds several runs. Give --rerun-lost one of them, such as {runs[0]}.")
    read_manifest(runs[0] if runs else run)  # says why it is no run
    lost = lost_clips(sorted(runs, key=lambda each: (len(each.name), each.name)), gold)
    if not lost:
        raise SetupError(f"{run} lost no clip that {experiment.gold} can grade, so there is none to rerun.")
    if (absent := sorted(lost.difference(clips))) and (len(absent) == len(lost) or not experiment.ids):
        raise SetupError(f"{run} lost {some(absent)}, which this experiment lacks. Check --clips and --ids.")
    return lost


def lost_clips(runs: Sequence[Path], gold: Gold) -> set[str]:
    """Those that none of these runs, each a try at what the one before lost, got right. Blocking."""
    from ..scoring.rounds import clips_to_retry

    return set(clips_to_retry(runs, gold))


def next_round(folder: Path, experiment: Experiment, gold: Gold) -> tuple[dict[str, object], set[str]]:
    """The overrides and clips of the round after this folder's; no clips if there is none. Blocking."""
    if (number := int(folder.name.removeprefix("round-"))) == experiment.rounds:
        return {}, set()
    *earlier, following = (folder.with_name(f"round-{each + 1}") for each in range(number + 1))
    overrides = {"out": str(following), "seed": experiment.seed + 1, "no_canary": True, "tags": None}
    # A round that has begun keeps its clips, whatever a resumed earlier one has put right since.
    if is_run(following):
        return dict(overrides), set(RunReader(following).read().clips)
    return dict(overrides), lost_clips(earlier, gold)
