"""What ``run`` and ``canary`` show of a batch."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress

from rich.text import Text

from ...contracts.errors import CliphiveError, NotEnded, SetupError
from ...contracts.words import counted, plain, short_path
from ...serve.blocking import run_blocking
from ...serve.names import some
from ..batch.runs import STOPPED_EARLY, Batch, Run
from . import results
from .console import Screen
from .destination import destination
from .progress import RunView


class Terminal(Screen):
    _problems: tuple[str, ...] = ()

    def introduce(self, batch: Batch) -> None:
        experiment, clips = batch.experiment, batch.clips
        if experiment.description:
            self.say(f"{experiment.name}: {experiment.description}")
        for clip, cause in clips.unreadable.items():
            self.warn(f"Clip {clip} is unreadable: {cause}")
        for note in batch.gold.notes if batch.gold else ():
            self.warn(note)
        if experiment.questions is None and experiment.engine in (None, "sample"):
            self.say("The questions and charts are the sample rulebook's. It is no legal advice.", "dim")
        self.say(f"{counted(len(clips.readable), 'clip')}; records go to {short_path(batch.folder)}")
        if experiment.grid:
            self.say(f"{counted(len(batch.cells), 'cell')}: {', '.join(c.name or '' for c in batch.cells)}")
        if batch.gold and (reworded := batch.reworded()):
            self.warn(f"The cells differ in {some(reworded)}, so each can be scored only by itself.")
        with suppress(SetupError):  # a missing key stops only a run that has something to ask
            for line in destination(experiment):
                self.say(line)

    def problem(self, label: str, error: CliphiveError) -> None:
        self.say(f"{label}: {error}", "red")
        self._problems += (f"  {label}: {error}".splitlines()[0].removesuffix(" Its log ends:"),)

    @asynccontextmanager
    async def watching(self, run: Run) -> AsyncGenerator[RunView]:
        view = RunView(self, run)
        if (done := len(run.clips.readable) - len(run.todo)) and run.manifest and not self.canary_only:
            model = run.manifest.condition["model"]
            finished = f"{counted(done, 'clip')} already finished, with {model}."
            self.say(
                f"{run.label}: {finished}" if run.label else f"{finished} For a fresh run, give a new --out."
            )
        try:
            yield view
        except BaseException as error:
            view.finish(stopped=True, server_ended=not isinstance(error, NotEnded))
            raise
        await run_blocking(view.finish, stopped=False, server_ended=True)  # it reads the folder

    def show_results(self, run: Run) -> None:
        if run.label:
            self.show(Text(plain(f"{run.label}:"), style="bold"))
        for part in results.verdicts(run):
            self.show(part)

    def conclude(self, batch: Batch) -> None:
        if not self.canary_only:
            try:
                for part in results.conclusion(batch):
                    self.show(part)
            except CliphiveError as error:  # the answers are safe, so this does not change the exit status
                self.warn(f"The run cannot be scored: {error}")
        # Once more, since the runs that followed have pushed them out of sight.
        for line in (STOPPED_EARLY, *self._problems) if self._problems else ():
            self.say(line, "red")
