"""``cliphive score``."""

import gc
import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from rich.console import Console

from ...contracts.errors import SetupError
from ..inputs import load_columns
from ..scoring.comparison import score_grid
from ..scoring.comparison_report import grid_blocks
from ..scoring.layout import Block, to_json, to_markdown, to_terminal
from ..scoring.report import score_blocks, warnings
from ..scoring.scores import score_run
from ..scoring.sources import grid_folders, read_with_gold

Flag = Annotated[bool, Parameter(negative="", show_default=False)]


@contextmanager
def uncollected() -> Generator[None]:
    """The collector's passes over the records free nothing, and make the time grow faster than the run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def check_form(*, json: bool, markdown: bool) -> None:
    if json and markdown:
        raise SetupError("--json and --markdown each choose the output. Give only one.")


def show(
    value: object, blocks: Iterable[Block], cautions: Sequence[str], *, json: bool, markdown: bool
) -> None:
    if json:
        # Whoever pipes the figures on must still hear that they are partial.
        if cautions:
            Console(stderr=True, soft_wrap=True).print(to_terminal(warnings(cautions)))
        sys.stdout.write(to_json(value) + "\n")
    elif markdown:
        sys.stdout.write(to_markdown(blocks) + "\n")
    else:
        console = Console(width=None if sys.stdout.isatty() else 120)
        with console.capture() as page:
            console.print(to_terminal(blocks))
        sys.stdout.writelines(f"{line.rstrip()}\n" for line in page.get().splitlines())


@uncollected()
def score(
    run_or_answers: Path,
    /,
    *,
    gold: Path | None = None,
    json: Flag = False,
    markdown: Flag = False,
    details: Flag = False,
    columns: str | None = None,
    engine: str | None = None,
    control: Path | None = None,
) -> None:
    """Score answers against gold, offline, and say why clips were lost.

    Parameters
    ----------
    run_or_answers
        A run folder, a file of answers, a folder of rounds, or a grid's folder.
    gold
        The right answers. Default: those that the run was given.
    json
        Print every measure as JSON.
    markdown
        Print the whole report as Markdown.
    details
        Show every question, confusion and lost clip.
    columns
        What your files call each field: a file, or 'nextqa'.
    engine
        Replay on this rulebook, URL or 'sample'. Default: the run's own rulebook.
    control
        The run that gates compare against. Default: the experiment's.
    """
    check_form(json=json, markdown=markdown)
    mapping = load_columns(columns) if columns else None
    if runs := grid_folders(run_or_answers):
        if control:
            raise SetupError("A grid's table has no gates, so --control does nothing. Score one of its runs.")
        grid = score_grid(runs, gold, mapping, engine)
        show(grid, grid_blocks(grid), grid.warnings, json=json, markdown=markdown)
        return
    (source,), labels = read_with_gold([run_or_answers], gold, mapping)
    result = score_run(run_or_answers, labels, source=source, engine=engine, control=control)
    blocks = score_blocks(result, details=details or markdown)
    show(result, blocks, result.warnings, json=json, markdown=markdown)
