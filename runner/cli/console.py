"""Live progress on a terminal, and plain lines when piped.

Progress and notices go to standard error, and results to standard output.
"""

import os
from contextlib import suppress
from typing import Self

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from ...contracts.words import plain


class _QuietOnBrokenPipe(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has gone must not end the run, nor change its exit status."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        self.quiet = True


class Screen:
    def __init__(self, *, canary_only: bool = False) -> None:
        self.canary_only = canary_only
        self._out = _QuietOnBrokenPipe(markup=False, highlight=False, emoji=False)
        self._err = _QuietOnBrokenPipe(
            markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True
        )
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
