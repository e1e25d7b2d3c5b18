"""``cliphive compare``."""

from pathlib import Path

from ...contracts.errors import SetupError
from ..scoring import comparison
from ..scoring.comparison_report import comparison_blocks
from ..scoring.sources import grid_folders
from .common_flags import By, Columns, Engine, Flag, Gold, Ids, Json, Markdown, Shortlist
from .score import check_form, score, show, uncollected


@uncollected()
def compare(
    *runs: Path,
    gold: Gold = None,
    paired: Flag = True,
    json: Json = False,
    markdown: Markdown = False,
    details: Flag = False,
    ids: Ids = None,
    by: By = None,
    shortlist: Shortlist = False,
    columns: Columns = None,
    engine: Engine = None,
) -> None:
    """Compare runs on the items and clips that they share: each later one minus the first.

    Parameters
    ----------
    runs
        Two or more run folders, files of answers or folders of rounds; or one grid's folder.
    paired
        Pair by item and clip. Comparisons always are, so this may be left out.
    details
        Show the difference on each question, and every clip on which the runs disagree.
    """
    check_form(json=json, markdown=markdown)
    if not paired:
        raise SetupError("Runs are only compared in pairs of shared items. To see each alone, use `score`.")
    if len(runs) == 1 and grid_folders(runs[0]):
        score(
            *runs,
            gold=gold,
            json=json,
            markdown=markdown,
            details=details,
            ids=ids,
            by=by,
            shortlist=shortlist,
            columns=columns,
            engine=engine,
        )
        return
    result = comparison.compare(
        *runs, gold=gold, columns=columns, engine=engine, ids=ids, by=by, shortlist=shortlist
    )
    blocks = comparison_blocks(result, details=details or markdown)
    show(result, blocks, result.warnings, result.fair_test, json=json, markdown=markdown)
