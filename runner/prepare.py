"""The first two steps of a run: ``open_inputs`` reads all its files once, and ``make_plan`` does no I/O."""

import dataclasses
import os
from collections.abc import AsyncGenerator, Callable, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import anyio
import msgspec

from ..actors.method.clip import StrategyFunction
from ..actors.method.condition import condition_of
from ..actors.method.plan import Plan, Shortlisting, Strategy
from ..actors.method.planning import build_plan
from ..actors.method.prompts import Templates, read_templates
from ..actors.method.rules import Rules, load_rules
from ..actors.method.strategies import load_strategy, strategy_of
from ..contracts.base import digest
from ..contracts.condition import Condition
from ..contracts.engine import Engine
from ..contracts.errors import SetupError
from ..contracts.gold import Gold
from ..contracts.media import BEFORE_JOLT
from ..contracts.method import Method
from ..contracts.model import ServerInfo
from ..contracts.profile import Profile
from ..contracts.questions import NO_TAGS, Ledger
from ..contracts.records import Manifest
from ..contracts.scene import SceneTable
from ..contracts.shortlist import Calibration
from ..serve.files import read_bytes, read_text, reading_once
from ..serve.model.profiles import as_served, check_profile, choose_profile, load_profiles, profile_overrides
from .experiment import Experiment
from .folder.read import is_run, read_run
from .hosts import known_model, launch_flags
from .inputs import Known, find_clips, load_columns, load_gold, load_questions, load_tags
from .inputs.calibration import check_calibration, load_calibration
from .inputs.engines import SAMPLE_RULEBOOK, has_sample_questions, is_rulebook, open_engine, rulebook_path
from .inputs.inline import is_inline, source_name
from .inputs.kept_gold import kept_gold

T = TypeVar("T")
Scenes = Mapping[str, SceneTable | None]


@dataclass(frozen=True)
class Files:
    """The user's files as they were first read. A pipe gives its content once, and a file may be edited."""

    contents: dict[str, bytes] = field(default_factory=dict[str, bytes])
    modules: dict[str, ModuleType] = field(default_factory=dict[str, ModuleType])
    """Strategy files that have been executed."""

    async def load(self, loader: Callable[..., T], *arguments: object) -> T:
        """Call a loader in a thread, so that a deadline or Ctrl-C ends the wait for a pipe."""
        with reading_once(self.contents):
            return await anyio.to_thread.run_sync(loader, *arguments, abandon_on_cancel=True)

    def holding(self, setting: str, name: str) -> tuple["Files", str]:
        """Where to read what a setting gives. Values stand in a file of their own, named after it."""
        if not is_inline(setting):
            return self, setting
        path = source_name(setting, name)
        return Files({str(Path(path).absolute()): setting.encode()}), path


@dataclass(frozen=True, kw_only=True)
class Questions:
    ledger: Ledger
    tags: Ledger = NO_TAGS
    engine: Engine | None
    rulebook: bytes | None = None
    """The embedded engine's file, of which a run folder keeps a copy."""
    are_the_samples: bool


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """An experiment with all that it names, read from disk."""

    experiment: Experiment
    files: Files
    known_clips: tuple[str, ...] = ()
    """The real ids, against which those in the files were matched."""
    questions: Questions
    scenes: Scenes | None
    rules: Rules
    strategy: Strategy
    calibration: Calibration | None = None
    shortlisting: Shortlisting | None = None
    model: str | None
    """``None`` when only the server can tell."""
    profiles: list[Profile]
    """Each that the model may turn out to have, with the experiment's overrides."""
    templates: dict[str, Templates | SetupError]
    """By the variants that those profiles name. One that is faulty matters only if it is used."""
    launch_flags: dict[str, str | None]
    """By the names of those profiles."""
    plans: dict[str, Plan] = field(default_factory=dict[str, Plan])
    """Those made so far, since rendering each of many questions takes a while."""

    def changed(self, **settings: object) -> "Inputs":
        """With other values for settings that name no file."""
        return dataclasses.replace(self, experiment=self.experiment.overridden(settings))

    def profile_for(self, model: str | None, server: ServerInfo | None = None) -> Profile:
        profile = choose_profile(self.profiles, self.model or model)
        check_profile(profile)
        return as_served(profile, server) if server is not None and server.models else profile


@asynccontextmanager
async def open_inputs(
    experiment: Experiment,
    clips: Collection[str] = (),
    files: Files | None = None,
    *,
    engine: Engine | None = None,
    strategy: StrategyFunction | None = None,
    own_host: bool = False,
) -> AsyncGenerator[Inputs]:
    """``clips`` are the real ids, against which those in the files are matched. Raises ``SetupError``."""
    files = files or Files()
    async with open_questions(experiment, clips, files, engine) as questions:
        yield await inputs_with(questions, experiment, clips, files, strategy=strategy, own_host=own_host)


async def inputs_with(
    questions: Questions,
    experiment: Experiment,
    clips: Collection[str],
    files: Files,
    *,
    strategy: StrategyFunction | None = None,
    own_host: bool = False,
) -> Inputs:
    if clips and experiment.is_quick_look:  # a service knows no clips ahead, and may be sent any
        video = experiment.video or BEFORE_JOLT
        experiment = msgspec.structs.replace(experiment, strategy="direct", video=video)
    scenes = await files.load(_given_scenes, experiment, clips)
    model = experiment.model if own_host else known_model(experiment)
    return await files.load(load_inputs, experiment, model, files, clips, questions, scenes, strategy)


@asynccontextmanager
async def open_questions(
    experiment: Experiment, clips: Collection[str], files: Files, engine: Engine | None = None
) -> AsyncGenerator[Questions]:
    """An engine that is reached over HTTP stays open for the block."""
    own, source = files.holding(experiment.questions or experiment.engine or "sample", "questions")
    rulebook = None
    async with AsyncExitStack() as stack:
        if engine is None and (not experiment.questions or await own.load(is_rulebook, Path(source))):
            if path := rulebook_path(source):
                rulebook = await own.load(read_bytes, path)
            with reading_once(own.contents):
                engine = await stack.enter_async_context(
                    open_engine(source, experiment.engine_mapping, experiment.language)
                )
        if engine is None:
            columns = await files.load(load_columns, experiment.columns)
            ledger = await own.load(lambda: load_questions(Path(source), columns, _known(experiment, clips)))
        else:
            ledger = await engine.ledger()
        is_sample = rulebook is not None and rulebook_path(source) == SAMPLE_RULEBOOK
        are_the_samples = is_sample or await files.load(has_sample_questions, ledger)
        tags = await _tags(experiment, files, clips, ledger)
        yield Questions(
            ledger=ledger, tags=tags, engine=engine, rulebook=rulebook, are_the_samples=are_the_samples
        )


def load_inputs(
    experiment: Experiment,
    model: str | None,
    files: Files,
    clips: Collection[str],
    questions: Questions,
    scenes: Scenes | None,
    strategy: StrategyFunction | None = None,
) -> Inputs:
    """Adds the files in which a grid's cells may differ. For ``Files.load``."""
    profiles = profiles_of(experiment, model)
    templates: dict[str, Templates | SetupError] = {}
    for variant in {profile.prompts for profile in profiles}:
        try:
            templates[variant] = read_templates(variant, experiment.language, read_text)
        except SetupError as error:
            templates[variant] = error
    calibration = load_calibration(Path(experiment.calibration)) if experiment.calibration else None
    wants_shortlist = experiment.shortlist or calibration is not None
    method = (
        strategy_of(strategy) if strategy else load_strategy(experiment.strategy, read_text, files.modules)
    )
    if experiment.grid:  # each cell takes those of the study's parameters that its strategy has
        taken = {name: value for name, value in experiment.parameters.items() if name in method.parameters}
        experiment = msgspec.structs.replace(experiment, parameters=taken)
    return Inputs(
        experiment=experiment,
        files=files,
        known_clips=tuple(clips),
        questions=questions,
        scenes=scenes,
        rules=load_rules(experiment.rules, read_text),
        strategy=method,
        calibration=calibration,
        shortlisting=_shortlisting(experiment, questions, calibration) if wants_shortlist else None,
        model=model,
        profiles=profiles,
        templates=templates,
        launch_flags={profile.name: launch_flags(experiment, profile) for profile in profiles},
    )


def _shortlisting(
    experiment: Experiment, questions: Questions, calibration: Calibration | None
) -> Shortlisting:
    from ..actors.method.shortlist import Shortlister

    flag = "--shortlist" if experiment.shortlist else "--calibration"
    if (engine := questions.engine) is None:
        source = source_name(experiment.questions, "questions")
        raise SetupError(
            f"{flag} ranks an engine's charts, and {source} has none. "
            "Give a rulebook or --engine, or leave it out."
        )
    if experiment.stage0_only:
        raise SetupError(f"{flag} needs answers, and --stage0-only asks for none. Give only one.")
    rank = partial(Shortlister(questions.ledger).rank_live, engine, calibration=calibration)
    return Shortlisting(rank, key=digest(calibration)[:12])


def profiles_of(experiment: Experiment, model: str | None) -> list[Profile]:
    """Those that the model may have, under the environment's overrides, under the experiment's."""
    overrides = profile_overrides(os.environ)
    for name in ("video", "prompts", "decoding", "temperature", "max_tokens"):
        if (value := getattr(experiment, name)) is not None:
            overrides[name] = value
    if experiment.video is not None:
        overrides["fixed_frames"] = True

    def overridden(profile: Profile) -> Profile:
        needed: dict[str, object] = {"temperature": profile.vote_temperature} if experiment.n > 1 else {}
        if profile.decoding == "logprobs" and (experiment.n > 1 or experiment.monitor_rate):
            needed["decoding"] = "schema"
        if experiment.rotate:
            needed["decoding"] = "logprobs"
        return msgspec.structs.replace(profile, **needed | overrides)

    return [overridden(profile) for profile in load_profiles(model, experiment.profile)]


async def clip_paths(experiment: Experiment, files: Files) -> dict[str, Path]:
    if experiment.clips is None:
        raise SetupError("No clips are given. Give --clips FOLDER, or try the sample: cliphive run probe12.")
    return await files.load(find_clips, Path(experiment.clips), experiment.ids)


async def gold_of(
    experiment: Experiment, files: Files, questions: Questions, clips: Collection[str]
) -> Gold | None:
    """The experiment's gold, checked against its clips, questions and charts."""
    if experiment.gold is None:
        return None
    charts = (await questions.engine.evaluate([])).candidates if questions.engine else ()
    asked = (*questions.ledger.questions, *questions.tags.questions)
    known = await files.load(lambda: Known(clips, asked, folder=_clip_folder(experiment), charts=charts))
    columns = await files.load(load_columns, experiment.columns)
    return await files.load(kept_gold, Path(experiment.gold), columns, known)


def _clip_folder(experiment: Experiment) -> Path | None:
    return Path(experiment.clips) if experiment.clips else None


def _known(experiment: Experiment, clips: Collection[str]) -> Known:
    return Known(clips, folder=_clip_folder(experiment))


async def _tags(experiment: Experiment, files: Files, clips: Collection[str], ledger: Ledger) -> Ledger:
    if experiment.tags is None:
        return NO_TAGS
    own, source = files.holding(experiment.tags, "tags")
    columns = await files.load(load_columns, experiment.columns)
    return await own.load(lambda: load_tags(Path(source), ledger, columns, _known(experiment, clips)))


def _given_scenes(experiment: Experiment, clips: Collection[str]) -> Scenes | None:
    if experiment.stage0_from is None:
        return None
    source = Path(experiment.stage0_from)
    scenes: Scenes
    if is_run(source):
        stored = read_run(source, calls=False).clips.values()
        scenes = {clip.id: clip.scene.table for clip in stored if clip.scene is not None}
    else:
        gold = load_gold(source, load_columns(experiment.columns), _known(experiment, clips))
        scenes = {clip: known.scene for clip, known in gold.clips.items() if known.scene is not None}
    if not scenes:
        raise SetupError(f"{source} holds no scene table. Give --stage0-from a staged run, or Stage 0 gold.")
    return scenes


def make_plan(inputs: Inputs, model: str | None = None, server: ServerInfo | None = None) -> Plan:
    """Bind the inputs to a model. The arguments are what a server has told. Raises ``SetupError``."""
    experiment, questions, profile = inputs.experiment, inputs.questions, inputs.profile_for(model, server)
    method = Method(**{name: getattr(experiment, name) for name in Method.__struct_fields__})
    if isinstance(templates := inputs.templates[profile.prompts], SetupError):
        raise templates
    if (key := digest(method, profile)) not in inputs.plans:
        inputs.plans[key] = build_plan(
            method,
            profile,
            ledger=questions.ledger,
            tags=questions.tags if experiment.tags else NO_TAGS,
            engine=questions.engine,
            strategy=inputs.strategy,
            templates=templates,
            rules=inputs.rules,
            scenes=inputs.scenes,
            sample_questions=questions.are_the_samples,
        )
    model, server = inputs.model or model, server or ServerInfo()
    axes = {"weights": server.weights, "server_flags": inputs.launch_flags[profile.name]}
    amended = sorted(server.amended.items())
    axes["renamed_fields"] = ", ".join(f"{name} to {new}" for name, new in amended if new) or None
    axes["dropped_fields"] = ", ".join(name for name, new in amended if not new) or None
    plan = dataclasses.replace(
        inputs.plans[key],
        shortlisting=inputs.shortlisting,
        model=model,
        served_model=server.answers_as or model,
        server_axes={axis: value for axis, value in axes.items() if value is not None},
    )
    if inputs.calibration:
        known = _known_axes(plan, inputs.calibration, has_spoken=bool(server.models))
        check_calibration(inputs.calibration, known, experiment.calibration or "")
    return plan


def _known_axes(plan: Plan, calibration: Calibration, *, has_spoken: bool) -> Condition:
    """The plan's condition, less what only the server can settle."""
    condition = condition_of(plan)
    if plan.model is None and not has_spoken:  # then its profile, and so its prompts, are unknown too
        return {"ledger": condition["ledger"]}
    if not has_spoken and str(calibration.condition.get("model")).startswith(plan.model or ""):
        del condition["model"]  # it may answer under a longer name, such as one with a date
    return condition


def expected_plan(inputs: Inputs, earlier: Manifest | None) -> Plan:
    """Until the server has spoken, it is taken to be the one that the run began with."""
    if earlier is None:
        return make_plan(inputs)
    asked, server = earlier.experiment.get("model"), earlier.server
    if inputs.model not in (None, asked):
        server = msgspec.structs.replace(server, weights=None, answers_as=None, amended={})
    return make_plan(inputs, asked, server)
