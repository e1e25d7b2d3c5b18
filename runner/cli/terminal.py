"""What ``run`` and ``canary`` show: live progress on a terminal, plain lines when piped.

Progress and notices go to standard error, and results to standard output.
"""

import os
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import Self

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from ...contracts.errors import CliphiveError, NotEnded, SetupError
from ...contracts.words import counted, plain, short_path
from ..batch.runs import Job
from . import results
from .destination import destination
from .progress import RunView


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has gone must not end the run, nor change its exit status."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        self.quiet = True


class Terminal:
    def __init__(self, *, canary_only: bool = False) -> None:
        self.canary_only = canary_only
        self._out = _Console(markup=False, highlight=False, emoji=False)
        self._err = _Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)
        self.live = self._err.is_terminal
        self.bars = Progress(
            SpinnerColumn(),
            BarColumn(bar_width=16),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=self._err,
            transient=True,
            expand=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not self.live,
        )
        self._downloads: dict[str, TaskID] = {}
        self._tenths: dict[str, int] = {}

    def __enter__(self) -> Self:
        if self.live:
            self.bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):  # after a hang-up there is no terminal to write to
            if self.live:
                self.bars.stop()

    def say(self, text: str, style: str = "") -> None:
        self.tell(Text(plain(text), style=style))

    def tell(self, text: Text) -> None:
        with suppress(OSError):
            self._err.print(text)

    def warn(self, text: str) -> None:
        self.say(text, "yellow")

    def show(self, result: RenderableType) -> None:
        console = self._err if self.live and self._out.is_terminal else self._out  # keeps clear of the bars
        with suppress(OSError):
            console.print(result, soft_wrap=isinstance(result, Text))

    def download(self, what: str, done: int, total: int) -> None:
        if not total:
            self.say(what)
            return
        text = f"{what}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
        if what not in self._downloads:
            self._downloads[what] = self.bars.add_task(text, total=total)
        self.bars.update(
            self._downloads[what], description=text, completed=done, total=total, visible=done < total
        )
        if not self.live and self._tenths.get(what) != (tenth := 10 * done // total):
            self._tenths[what] = tenth
            self.say(text)

    def introduce(self, job: Job) -> None:
        experiment, assignment = job.experiment, job.assignment
        if experiment.description:
            self.say(f"{experiment.name}: {experiment.description}")
        for clip, cause in assignment.unreadable.items():
            self.warn(f"Clip {clip} is unreadable: {cause}")
        for note in job.gold.notes if job.gold else ():
            self.warn(note)
        if experiment.questions is None and experiment.engine in (None, "sample"):
            self.say("The questions and charts are the sample rulebook's. It is no legal advice.", "dim")
        self.say(f"{counted(len(assignment.clips), 'clip')}; records go to {short_path(job.run)}")
        with suppress(SetupError):  # a missing key stops only a run that has something to ask
            for line in destination(experiment):
                self.say(line)

    def problem(self, label: str, error: CliphiveError) -> None:
        self.say(f"{label}: {error}", "red")

    @contextmanager
    def watching(self, job: Job, label: str) -> Generator[RunView]:
        view = RunView(self, job, label)
        if label:
            self.say(f"Starting {label}", "bold")
        if (done := len(job.assignment.clips) - len(job.todo)) and job.manifest and not self.canary_only:
            model = job.manifest.condition["model"]
            self.say(
                f"{counted(done, 'clip')} already finished, with {model}. For a fresh run, give a new --out."
            )
        try:
            yield view
        except BaseException as error:
            view.finish(stopped=True, server_ended=not isinstance(error, NotEnded))
            raise
        view.finish(stopped=False, server_ended=True)

    def show_results(self, job: Job) -> None:
        for part in results.verdicts(job):
            self.show(part)

    def conclude(self, job: Job) -> None:
        if not self.canary_only:
            try:
                for part in results.conclusion(job):
                    self.show(part)
            except CliphiveError as error:  # the answers are safe, so this does not change the exit status
                self.warn(f"The run cannot be scored: {error}")
