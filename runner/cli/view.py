"""``cliphive view``."""

import sys
import threading
from functools import cache
from pathlib import Path

from ..inputs import load_columns
from ..inputs.gold_folder import gold_files
from ..labelling.correcting import Correcting
from ..labelling.editor import Editor
from ..labelling.routes import label_routes
from ..labelling.store import labeler_name, make_labels_folder
from ..viewer import EMBED_MB, Follower, Report, open_site, render, write_page
from ..viewer.server import Routes
from .common_flags import Columns, Ids

_PATIENCE = 1.0
"""Seconds that the address waits for the runs, so that none is printed for those that are refused."""


def view(
    *runs: str,
    out: Path | None = None,
    gold: Path | None = None,
    labeler: str | None = None,
    ids: Ids = None,
    columns: Columns = None,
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
    embed_mb
        Megabytes of frames and video that the file may hold. More go to a folder beside it.
    port
        The loopback port to serve on. 0 takes a free one.
    """
    name = labeler_name(labeler)
    report = Report(runs, gold=gold, ids=ids, columns=load_columns(columns) if columns else None)
    if out is None:
        if labeler and gold and not any(gold_files(gold)):
            report.check_runs()  # or a mistyped name would leave an empty gold behind
            make_labels_folder(gold)
        _serve(report, name, port)
        return
    folder = write_page(report, out, embed_mb=embed_mb)
    sys.stderr.writelines(f"{note}\n" for note in report.notes)
    print(f"Wrote {out}." + (f" Keep {folder} beside it: media is loaded from there." if folder else ""))


def _serve(report: Report, labeler: str, port: int) -> None:
    follower, printed = Follower(report), set[str]()
    routes = {**follower.routes, **correction_routes(report, labeler)}
    with open_site(render(report.title, "main.js"), routes, report.media, port) as (server, url):
        announce = cache(lambda: print(f"Serving at {url} until Ctrl-C.", flush=True))

        def refreshed() -> None:
            sys.stderr.writelines(f"{note}\n" for note in report.notes if note not in printed)
            printed.update(report.notes)
            announce()

        threading.Thread(target=server.serve_forever, daemon=True).start()
        (late := threading.Timer(_PATIENCE, announce)).start()
        try:
            follower.follow(refreshed)
        finally:
            late.cancel()
            server.shutdown()


def correction_routes(report: Report, labeler: str) -> Routes:
    correcting = Correcting(labeler)

    def editor() -> Editor:
        return correcting.editor(report.gold, report.gold_base, report.runs, report.charts)

    return label_routes(editor, clip_of=report.name_of)
