"""``cliphive doctor``: checks an experiment part by part, so that one fault hides no other."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import anyio
from msgspec.structs import replace

from ...actors.method.condition import idle_flags, label
from ...contracts.engine import Engine, Submission, Verdict
from ...contracts.errors import CliphiveError, SetupError
from ...contracts.hosts import Host
from ...contracts.model import ServerInfo
from ...contracts.profile import Profile
from ...contracts.words import ratio_text
from ...serve.hosts import leases
from ...serve.hosts.local import LocalHost
from ...serve.hosts.warm import warm_notice
from ...serve.model import open_model
from ...serve.model.tokens import has_formula
from ...serve.names import some
from ...serve.secrets import hide_address
from ..batch.runs import measure_clips, open_batch
from ..canary.checks import Check
from ..experiment import Experiment
from ..folder.manifest import ClipList
from ..hosts import attached_provider, choose_hosts, own_host
from ..prepare import Files, Inputs, Questions, clip_paths, gold_of, inputs_with, make_plan, open_questions
from .console import Screen
from .destination import abandoned_warning, destination
from .flags import with_settings
from .results import check_line

SERVER_TIMEOUT = 15.0
TRIAL_TURNS = 300


class _Skipped(Exception):
    pass


class Doctor:
    _asked: Questions
    _inputs: Inputs

    def __init__(self, experiment: Experiment, report: Callable[[Check], None]) -> None:
        self._experiment, self._report = experiment, report
        self._files, self._open = Files(), AsyncExitStack()
        self._paths: dict[str, Path] = {}
        self._measured: ClipList | None = None
        self._profile = Profile()
        self._failed: set[str] = set()

    async def examine(self) -> bool:
        """Whether all is well. Nothing is started, rented or downloaded, and no question is asked."""
        async with self._open:
            await self._check_all()
        return not self._failed

    async def _check_all(self) -> None:
        await self._check("clip folder", self._folder)
        await self._check("questions", self._questions)
        await self._check("engine", self._engine, after=("questions",))
        await self._check("method", self._method, after=("questions",))
        await self._check("clips", self._clips, after=("clip folder",))
        await self._check("gold", self._gold, after=("questions",))
        await self._check("destination", self._destination)
        await self._check("host and keys", self._host)
        self._leases()
        inputs = ("clip folder", "questions", "method", "clips", "gold")
        await self._check("run folder", self._run_folder, after=inputs)

    async def _check(
        self, name: str, check: Callable[[], Awaitable[str]], after: tuple[str, ...] = ()
    ) -> None:
        try:
            if blocked := [other for other in after if other in self._failed]:
                raise _Skipped(f"first mend the {blocked[0]}")
            self._report(Check(name=name, result="ok", detail=await check()))
        except _Skipped as reason:
            self._report(Check(name=name, result="not checked", detail=str(reason)))
        except CliphiveError as error:
            self._failed.add(name)
            self._report(Check(name=name, result="failed", detail=str(error)))

    def _leases(self) -> None:
        if warm := [lease for lease in leases.keeping_warm() if lease.warm_seconds]:
            self._report(Check(name="warm servers", result="ok", detail=warm_notice(warm)))
        if warning := abandoned_warning():
            self._report(Check(name="pods and jobs", result="warning", detail=warning))

    async def _folder(self) -> str:
        self._paths = await clip_paths(self._experiment, self._files)
        return f"{len(self._paths)} videos in {self._experiment.clips}"

    async def _questions(self) -> str:
        opening = open_questions(self._experiment, self._paths, self._files)
        self._asked = await self._open.enter_async_context(opening)
        ledger = self._asked.ledger
        sizes = f"{len(ledger.questions)} questions, {len(ledger.observation_rules)} observation rules"
        return f"{sizes}, version {ledger.version}"

    async def _engine(self) -> str:
        if self._asked.engine is None:
            raise _Skipped("there are no charts, so each question is asked once a clip")
        verdict = await _find_confirmation(self._asked.engine)
        if verdict is None:
            raise _Skipped("it answers, but no trial confirmed a chart, so `chart` and `ratio` are untested")
        if verdict.ratio is not None:
            return f"a trial confirmed {verdict.chart}, at {ratio_text(verdict.ratio)}"
        if self._asked.rulebook is None and (path := self._experiment.engine_mapping.reply.ratio):
            raise SetupError(
                f"it confirms {verdict.chart} but has nothing at `{path}`. "
                'Set `ratio` under [engine_mapping.reply]; to "" if it gives none.'
            )
        return f"a trial confirmed {verdict.chart}"

    async def _method(self) -> str:
        self._inputs = await inputs_with(self._asked, self._experiment, self._paths, self._files)
        plan = make_plan(self._inputs)
        self._profile = plan.profile
        if plan.model is None and self._experiment.profile is None:
            return f"{label(plan)}, unless the server's model has a profile that says otherwise"
        for sentence in idle_flags(plan):
            self._report(Check(name="method", result="warning", detail=sentence))
        formula = "" if has_formula(plan.profile) else ", which has no token formula"
        return f"{label(plan)}, with the profile {plan.profile.name}{formula}"

    async def _clips(self) -> str:
        self._measured = clips = await measure_clips(self._experiment, self._paths, None)
        for clip, cause in clips.unreadable.items():
            self._report(Check(name=f"clip {clip}", result="failed", detail=cause))
            self._failed.add(f"clip {clip}")
        durations = sorted(clip.duration for clip in clips.readable.values()) or [0.0]
        return f"{len(clips.readable)} can be read, of {durations[0]:.1f} to {durations[-1]:.1f} s"

    async def _gold(self) -> str:
        gold = await gold_of(self._experiment, self._files, self._asked, self._paths)
        if gold is None:
            raise _Skipped("none is given")
        missing = [clip for clip in self._paths if clip not in gold.clips]
        if missing and len(missing) == len(self._paths):
            raise SetupError(
                f"{self._experiment.gold} is about none of these clips. Check the clip ids in it."
            )
        without = f"; none for {some(missing)}" if missing else ""
        return f"{len(gold.clips)} clips, version {gold.version[:12]}{without}"

    async def _destination(self) -> str:
        try:
            return " ".join(destination(self._experiment))
        except SetupError:
            raise _Skipped("first mend the host and keys") from None

    async def _host(self) -> str:
        experiment = self._experiment
        if experiment.host == "slurm":
            raise _Skipped("see the job with `cliphive run --dry-run`")
        notices: list[str] = []
        hosts = choose_hosts(experiment := replace(experiment, out=None), self._profile)
        if attached_provider(experiment):
            described: list[ServerInfo] = []
            return "; ".join([await self._attached(each, described) for each in hosts])
        host = own_host(experiment, self._profile, lambda what, done, total: notices.append(what))
        if isinstance(host, LocalHost):
            return "the embedded model" + (", which is set up on first use" if host.needs_set_up() else "")
        try:
            await host.prepare()
            return " ".join(notices) or "its program is there"
        finally:
            await host.stop()

    async def _attached(self, host: Host, described: list[ServerInfo]) -> str:
        """``described`` has what the servers before this one said."""
        experiment = self._experiment
        endpoint = replace(await host.start(), model=experiment.model)  # attaching starts nothing
        with anyio.move_on_after(SERVER_TIMEOUT):
            async with open_model(endpoint, experiment.delivery) as model:
                described.append(info := await model.describe())
            if difference := info.difference_from(described[0], experiment.model):
                raise SetupError(f"{hide_address(endpoint.base_url)} is unlike the first: it {difference}.")
            models = info.models
            listed = ", ".join(models[:5])
            if experiment.model is not None and models and experiment.model not in models:
                raise SetupError(
                    f"{hide_address(endpoint.base_url)} lacks {experiment.model}; it has {listed}."
                )
            return f"{hide_address(endpoint.base_url)} answers, and lists {experiment.model or listed}"
        raise SetupError(f"{hide_address(endpoint.base_url)} did not answer within {SERVER_TIMEOUT:g} s.")

    async def _run_folder(self) -> str:
        batch = await self._open.enter_async_context(
            open_batch(self._experiment, self._files, self._measured)
        )
        if batch.experiment.grid:
            names = ", ".join(cell.name or "" for cell in batch.cells)
            self._report(Check(name="grid", result="ok", detail=f"{len(batch.cells)} cells: {names}"))
        if not any(run.manifest for run in batch.runs):
            return f"{batch.folder} will be new"
        return f"{batch.folder} resumes, with {sum(len(run.todo) for run in batch.runs)} clips to do"


async def _find_confirmation(engine: Engine) -> Verdict | None:
    """Try answers, depth first, until a chart is confirmed: only that reply uses all of a mapping."""
    questions = {question.id: question for question in (await engine.ledger()).questions}
    trials: list[tuple[Submission, ...]] = [()]
    for _ in range(TRIAL_TURNS):
        if not trials:
            break
        answers = trials.pop()
        verdict = await engine.evaluate(answers)
        if verdict.state == "confirmed":
            return verdict
        if item := verdict.next:
            trials += (
                (*answers, Submission.of(item, option.code))
                for option in reversed(questions[item.question].options)
            )
    return None


@with_settings
def doctor(experiment: str | None = None, /, **settings: Any) -> int:
    """Check clips, questions, engine, gold and keys. It starts no server and asks no question.

    Parameters
    ----------
    experiment
        As for `run`.
    """
    terminal = Screen()
    examination = Doctor(
        Experiment.load(experiment, **settings), lambda check: terminal.show(check_line(check))
    )
    return 0 if anyio.run(examination.examine, backend="trio") else SetupError.exit_status
