"""``cliphive compare``."""

from pathlib import Path

from ...contracts.errors import SetupError
from ..scoring import comparison
from ..scoring.comparison_report import comparison_blocks
from ..scoring.sources import grid_folders
from .score import Flag, check_form, score, show, uncollected


@uncollected()
def compare(
    *runs: Path,
    gold: Path | None = None,
    paired: Flag = True,
    json: Flag = False,
    markdown: Flag = False,
    details: Flag = False,
    ids: str | None = None,
    by: str | None = None,
    shortlist: Flag = False,
    columns: str | None = None,
    engine: str | None = None,
) -> None:
    """Compare runs on the items and clips that they share: each later one minus the first.

    Parameters
    ----------
    runs
        Two or more run folders, files of answers or folders of rounds; or one grid's folder.
    gold
        The right answers. Default: those that the runs were given.
    paired
        Pair by item and clip. Comparisons always are, so this may be left out.
    json
        Print every measure as JSON.
    markdown
        Print the whole report as Markdown.
    details
        Show the difference on each question, and every clip on which the runs disagree.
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
