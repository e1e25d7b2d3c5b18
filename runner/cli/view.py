"""``cliphive view``."""

import sys
from pathlib import Path

from ..inputs import load_columns
from ..viewer import EMBED_MB, build_report, open_server, write_page


def view(
    *runs: str,
    out: Path | None = None,
    gold: Path | None = None,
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
        The right answers. By default, the runs' own.
    ids
        Only these clips: ids separated by commas, or a file that lists them.
    columns
        What the files call each field: a preset's name, or a file with the mapping.
    embed_mb
        Megabytes of frames and video that the file may hold. More go to a folder beside it.
    port
        The loopback port to serve on. 0 takes a free one.
    """
    report = build_report(runs, gold=gold, ids=ids, columns=load_columns(columns) if columns else None)
    folder = write_page(report, out, embed_mb=embed_mb) if out else None
    for note in report.notes:
        print(note, file=sys.stderr)
    if out is not None:
        print(f"Wrote {out}." + (f" Keep {folder} beside it: media is loaded from there." if folder else ""))
        return
    with open_server(report, port) as (server, url):
        print(f"Serving at {url} until Ctrl-C.", flush=True)
        server.serve_forever()
    raise KeyboardInterrupt  # which the server caught
