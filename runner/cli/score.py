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
from ..scoring import scores
from ..scoring.judge import Judge
from ..scoring.layout import Block, command, to_json, to_markdown, to_terminal
from ..scoring.report import score_blocks, warnings
from ..scoring.sources import find_sources
from ..scoring.study import score_study
from ..scoring.study_report import study_blocks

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
    value: object,
    blocks: Iterable[Block],
    cautions: Sequence[str],
    commands: Sequence[str] = (),
    *,
    json: bool,
    markdown: bool,
) -> None:
    if json:
        # Whoever pipes the figures on must still hear that they are partial.
        if cautions:
            Console(stderr=True, soft_wrap=True).print(
                to_terminal([*warnings(cautions), *map(command, commands)])
            )
        sys.stdout.writelines(to_json(value))
    elif markdown:
        sys.stdout.write(to_markdown(blocks) + "\n")
    else:
        console = Console(width=None if sys.stdout.isatty() else 120)
        with console.capture() as page:
            console.print(to_terminal(blocks), crop=False)
        sys.stdout.writelines(f"{line.rstrip()}\n" for line in page.get().splitlines())


@uncollected()
def score(
    *sources: Path,
    gold: Path | None = None,
    json: Flag = False,
    markdown: Flag = False,
    details: Flag = False,
    ids: str | None = None,
    by: str | None = None,
    shortlist: Flag = False,
    columns: str | None = None,
    engine: str | None = None,
    control: Path | None = None,
) -> None:
    """Score answers against gold, offline, and say why clips were lost.

    Parameters
    ----------
    sources
        Run folders, grids, folders of rounds or files of answers. Several give one table, against the first.
    gold
        The right answers. Default: those that the run was given.
    json
        Print every measure as JSON.
    markdown
        Print the whole report as Markdown.
    details
        Show every question, confusion and lost clip.
    ids
        Only these clips: ids separated by commas, or a file that lists them.
    by
        Cut the figures by group, question, party, chart or a tag: gold's value of it, else the model's.
    shortlist
        Also score ranked shortlists of charts, each calibrated on the other clips' gold.
    columns
        What your files call each field: a preset's name, or a file with the mapping.
    engine
        Take verdicts from this rulebook, URL or 'sample'. Default: those that the run recorded.
    control
        The run that gates compare against. Default: the experiment's.
    """
    check_form(json=json, markdown=markdown)
    if not sources:
        raise SetupError("There is nothing to score. Give a run folder, or a file of answers.")
    mapping = load_columns(columns) if columns else None
    found = find_sources(sources, mapping)
    if [each.path for each in found] != [sources[0]]:
        if control:
            raise SetupError(
                "A table of several runs has no gates, so --control does nothing. Score one run."
            )
        with Judge([each.path for each in found], gold, mapping, engine, ids) as judge:
            study = score_study(found, judge, by, shortlist=shortlist)
        blocks = study_blocks(study, details=details or markdown)
        show(study, blocks, study.warnings, study.fair_test, json=json, markdown=markdown)
        return
    result = scores.score(
        sources[0], gold, columns=mapping, engine=engine, ids=ids, by=by, control=control, shortlist=shortlist
    )
    blocks = score_blocks(result, details=details or markdown)
    show(result, blocks, result.warnings, json=json, markdown=markdown)
