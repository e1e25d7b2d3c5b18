"""``cliphive view``."""

import sys
import threading
from functools import cache, partial
from pathlib import Path

from ...contracts.gold import Columns
from ..inputs import Known, load_columns
from ..inputs.gold_folder import gold_files
from ..inputs.kept_gold import kept_base
from ..labelling.correcting import Correcting
from ..labelling.editor import Editor
from ..labelling.routes import label_routes
from ..labelling.store import Store, labeler_name
from ..viewer import EMBED_MB, Follower, Report, open_site, render, write_page
from ..viewer.server import Routes

_PATIENCE = 1.0
"""Seconds."""


def view(
    *runs: str,
    out: Path | None = None,
    gold: Path | None = None,
    labeler: str | None = None,
    ids: str | None = None,
    columns: str | None = None,
    embed_mb: float = EMBED_MB,
    port: int = 0,
) -> None:
    """Show runs beside their videos in a browser.

    Parameters
    ----------
    runs
        Run folders, grids, folders of rounds or files of answers. PATH:LABEL names a run's column.
    out
        Write an HTML file that opens offline, with no sound. Without it, the page is served until Ctrl-C.
    gold
        The right answers. By default, the runs' own. The served page can correct them.
    labeler
        The name that corrections are kept under. Default: your login name. With it, a new --gold is made.
    ids
        Only these clips: ids separated by commas, or a file that lists them.
    columns
        What the files call each field: a preset's name, or a file with the mapping.
    embed_mb
        Megabytes of frames and video that the file may hold. More go to a folder beside it.
    port
        The loopback port to serve on. 0 takes a free one.
    """
    name = labeler_name(labeler)
    if labeler and gold and not out and not any(gold_files(gold)):
        Store(gold, partial(kept_base, gold, Columns(), Known()), Known(), name).make()
    report = Report(runs, gold=gold, ids=ids, columns=load_columns(columns) if columns else None)
    printed: set[str] = set()

    def print_notes() -> None:
        sys.stderr.writelines(f"{note}\n" for note in report.notes if note not in printed)
        printed.update(report.notes)

    if out is not None:
        folder = write_page(report, out, embed_mb=embed_mb)
        print_notes()
        print(f"Wrote {out}." + (f" Keep {folder} beside it: media is loaded from there." if folder else ""))
        return
    follower = Follower(report)
    routes = {**follower.routes, **correction_routes(report, name)}
    with open_site(render(report.title, "main.js"), routes, report.media, port) as (server, url):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # The address waits a moment for the runs, so that none is printed for those that are refused.
        announce = cache(lambda: print(f"Serving at {url} until Ctrl-C.", flush=True))
        late = threading.Timer(_PATIENCE, announce)
        late.start()
        try:
            follower.follow(lambda: (print_notes(), announce()))
        finally:
            late.cancel()
            server.shutdown()


def correction_routes(report: Report, labeler: str) -> Routes:
    correcting = Correcting(labeler)

    def editor() -> Editor:
        return correcting.editor(report.gold, report.gold_base, report.runs, report.charts)

    return label_routes(editor, clip_of=report.name_of)
