"""``cliphive score``."""

import gc
import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from pathlib import Path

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
from .common_flags import By, Columns, Engine, Flag, Gold, Ids, Json, Markdown, Shortlist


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
    gold: Gold = None,
    json: Json = False,
    markdown: Markdown = False,
    details: Flag = False,
    ids: Ids = None,
    by: By = None,
    shortlist: Shortlist = False,
    columns: Columns = None,
    engine: Engine = None,
    control: Path | None = None,
) -> None:
    """Score answers against gold, offline, and say why clips were lost.

    Parameters
    ----------
    sources
        Run folders, grids, folders of rounds or files of answers. Several give one table, against the first.
    details
        Show every question, confusion and lost clip.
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
        with Judge(found, gold, mapping, engine, ids) as judge:
            study = score_study(found, judge, by, shortlist=shortlist)
        blocks = study_blocks(study, details=details or markdown)
        show(study, blocks, study.warnings, study.fair_test, json=json, markdown=markdown)
        return
    result = scores.score(
        sources[0], gold, columns=mapping, engine=engine, ids=ids, by=by, control=control, shortlist=shortlist
    )
    blocks = score_blocks(result, details=details or markdown)
    show(result, blocks, result.warnings, json=json, markdown=markdown)
