"""``cliphive compare``."""

from pathlib import Path

from ...contracts.errors import SetupError
from ..inputs import load_columns
from ..scoring.comparison import compare_runs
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
        Show the difference on each question.
    columns
        What your files call each field: a file, or 'nextqa'.
    engine
        A rulebook, URL or 'sample', to derive verdicts for files of answers.
    """
    check_form(json=json, markdown=markdown)
    if not paired:
        raise SetupError("Runs are only compared in pairs of shared items. To see each alone, use `score`.")
    grids = [run for run in runs if grid_folders(run)]
    if grids and len(runs) == 1:
        score(runs[0], gold=gold, json=json, markdown=markdown, columns=columns, engine=engine)
        return
    if grids:
        raise SetupError(
            f"{grids[0]} holds several runs. Give it alone for its table, or name runs inside it."
        )
    if len(runs) < 2:
        raise SetupError("There is nothing to compare with. Give two runs, as in `cliphive compare A B`.")
    result = compare_runs(runs, gold, load_columns(columns) if columns else None, engine)
    blocks = comparison_blocks(result, details=details or markdown)
    show(result, blocks, result.warnings, json=json, markdown=markdown)
