"""``cliphive export``."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from ...contracts.errors import SetupError
from ...contracts.words import plain
from ...serve.names import some
from ..inputs import write_rows
from ..inputs.calibration import check_calibration, load_calibration
from ..inputs.engines import rulebook_path
from ..scoring import tables
from ..scoring.coverage import check_overlap
from ..scoring.judge import NO_GOLD, Judge
from ..scoring.shortlist import export_shortlists, stated_condition
from ..scoring.sources import named_sources
from .common_flags import Columns, Engine, Ids


def export(
    *runs: Path,
    table: tables.TableName = "answers",
    format: Literal["jsonl", "csv"] = "jsonl",
    gold: Path | None = None,
    ids: Ids = None,
    engine: Engine = None,
    columns: Columns = None,
    shortlist: bool = False,
    calibration: Path | None = None,
) -> None:
    """Print the table that every score is counted from. It works on unfinished runs too.

    Parameters
    ----------
    runs
        Run folders, grids, folders of rounds or files of answers.
    table
        A row for each item and tag asked, for each clip, or for each sample from the model.
    format
        JSON lines, or CSV for a spreadsheet.
    gold
        Add the right answers, and how each row was judged.
    shortlist
        Rank the verdicts table's shortlists even with an --engine URL, at thousands of engine calls.
    calibration
        Rank the verdicts table's shortlists again, under this file from `cliphive calibrate`.
    """
    if not (named := named_sources((run, "") for run in runs)):
        raise SetupError("There is no run to export. Give the folder that `cliphive run` wrote.")
    if (shortlist or calibration) and table != "verdicts":
        raise SetupError(
            "--shortlist and --calibration change only the verdicts table. Give --table verdicts."
        )
    learned = load_calibration(calibration) if calibration else None

    def rows(judge: Judge) -> Iterator[dict[str, object]]:
        for path, name in named.items():
            facts = judge.read(path, rulebook=table == "verdicts")
            if learned:
                check_calibration(learned, stated_condition(facts), str(calibration))
            if table == "verdicts" and (shortlist or learned or rulebook_path(engine or "sample")):
                export_shortlists(facts, learned, afresh=engine is not None)
            if gold and not facts.is_cut:
                check_overlap(facts, has_figures=True)
            yield from tables.rows(table, name, facts)
            left = [clip.id for clip in facts.clips.values() if clip.end not in ("finished", "omitted")]
            gaps = (
                [f"{len(left)} of {len(facts.clips)} clips are not finished: {some(left, 10)}"]
                if left
                else []
            )
            for warning in (*gaps, *facts.warnings):
                print(plain(f"cliphive: {f'{name}: ' if len(named) > 1 else ''}{warning}"), file=sys.stderr)

    with Judge(named, gold or NO_GOLD, columns, engine, ids) as judge:
        header = tables.header(table, judge.manifests, gold=gold is not None)
        write_rows(header, rows(judge), sys.stdout, format)
