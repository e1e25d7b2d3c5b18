"""All of a run that needs no model server: its questions, its engine, and its condition."""

import re
from collections.abc import AsyncGenerator, Collection, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import msgspec

from ..actors.method import Plan, Strategy, load_plan
from ..contracts.base import digest
from ..contracts.engine import Engine
from ..contracts.errors import SetupError
from ..contracts.gold import Columns, Gold
from ..contracts.method import Method
from ..contracts.model import ServerInfo
from ..contracts.profile import Profile
from ..contracts.questions import Ledger, Question
from ..contracts.scene import SceneTable
from ..serve.model.profiles import as_served
from .engines import has_sample_questions, is_rulebook, open_engine, rulebook_path
from .experiment import Experiment
from .folder.read import MANIFEST, read_run
from .inputs import Known, load_columns, load_gold, load_questions, read_text
from .servers import resolve_profile


@dataclass(frozen=True)
class Condition:
    """Everything that decides a run's answers."""

    model: str | None
    profile: Profile
    plan: Plan
    axes: dict[str, Any]

    @property
    def id(self) -> str:
        model = re.sub(r"[^\w.-]+", "-", (self.model or "model").rstrip("/").rpartition("/")[2])[:60]
        return f"{model}_{self.plan.label()}_{digest(self.axes)[:6]}"

    @property
    def identity(self) -> str:
        """The model's part of every call key."""
        return digest(self.model, self.profile.deciding())


@dataclass(frozen=True)
class Setup:
    experiment: Experiment
    ledger: Ledger
    engine: Engine | None
    rulebook: Path | None
    scenes: Mapping[str, SceneTable | None] | None
    strategy: Strategy | None

    def condition(self, model: str | None, server: ServerInfo | None = None) -> Condition:
        """Raises ``SetupError`` for settings that cannot work with this model."""
        profile = resolve_profile(self.experiment, model)
        if server is not None and server.models:
            profile = as_served(profile, server)
        method = Method(**{name: getattr(self.experiment, name) for name in Method.__struct_fields__})
        plan = load_plan(
            method,
            profile,
            self.ledger,
            self.engine,
            scenes=self.scenes,
            read=read_text,
            strategy=self.strategy,
            sample_questions=has_sample_questions(self.ledger),
        )
        axes = {"model": model, "profile": digest(profile.deciding())[:12], **plan.condition()}
        return Condition(model, profile, plan, msgspec.json.decode(msgspec.json.encode(axes)))


def columns_of(experiment: Experiment) -> Columns:
    return load_columns(experiment.columns) if isinstance(experiment.columns, str) else experiment.columns


def _known(
    experiment: Experiment,
    clips: Collection[str],
    questions: Iterable[Question] = (),
    charts: Iterable[str] = (),
) -> Known:
    return Known(clips, questions, folder=Path(experiment.clips) if experiment.clips else None, charts=charts)


async def gold_of(setup: Setup, clips: Collection[str]) -> Gold | None:
    """The experiment's gold, checked against its clips, questions and charts."""
    experiment = setup.experiment
    if experiment.gold is None:
        return None
    charts = (await setup.engine.evaluate([])).candidates if setup.engine else ()
    known = _known(experiment, clips, setup.ledger.questions, charts)
    return load_gold(Path(experiment.gold), columns_of(experiment), known)


@asynccontextmanager
async def open_setup(
    experiment: Experiment,
    clips: Collection[str] = (),
    *,
    engine: Engine | None = None,
    strategy: Strategy | None = None,
) -> AsyncGenerator[Setup]:
    """``clips`` are the real ids, against which the ids in the user's files are matched."""
    questions = experiment.questions
    async with AsyncExitStack() as stack:
        rulebook = None
        if engine is not None:
            ledger = await engine.ledger()
        elif questions is not None and not is_rulebook(Path(questions)):
            ledger = await anyio.to_thread.run_sync(
                load_questions, Path(questions), columns_of(experiment), _known(experiment, clips)
            )
        else:
            source = questions or experiment.engine or "sample"
            rulebook = rulebook_path(source)
            engine = await stack.enter_async_context(
                open_engine(source, experiment.engine_mapping, experiment.language)
            )
            ledger = await engine.ledger()
        scenes = await anyio.to_thread.run_sync(_given_scenes, experiment, clips)
        yield Setup(experiment, ledger, engine, rulebook, scenes, strategy)


def _given_scenes(experiment: Experiment, clips: Collection[str]) -> dict[str, SceneTable | None] | None:
    if experiment.stage0_from is None:
        return None
    source = Path(experiment.stage0_from)
    scenes: dict[str, SceneTable | None]
    if (source / MANIFEST).exists():
        stored = read_run(source, calls=False).clips.values()
        scenes = {clip.id: clip.scene.table for clip in stored if clip.scene is not None}
    else:
        gold = load_gold(source, columns_of(experiment), _known(experiment, clips))
        scenes = {clip: known.scene for clip, known in gold.clips.items() if known.scene is not None}
    if not scenes:
        raise SetupError(f"{source} holds no scene table. Give --stage0-from a staged run, or Stage 0 gold.")
    return scenes
