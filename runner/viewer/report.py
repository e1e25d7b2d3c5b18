"""What the page shows, read a clip at a time, and read again where the files have changed."""

import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold
from ...contracts.records import Manifest
from ...serve.heap import trim_heap
from ..folder.read import RunReader
from ..folder.stored import StoredRun
from ..scoring.cache import JudgeCache
from ..scoring.facts import Facts
from ..scoring.sources import find_sources, text_setting
from .details import clip_details
from .listing import Listing, Rows
from .media import MediaFiles
from .overview import plot, run_figures, run_summary
from .paths import PathHider
from .payloads import Figures, Overview, Plot, Sifted
from .rows import clip_row
from .search import sift
from .sources import Column, OpenColumns, Version, ViewRequest
from .state import Json, ReportState, state_of
from .tally import ColumnTally
from .timeline import timeline

_SHOW_EVERY = 0.5
"""Seconds between one stretch of rows and the next, while the clips are first read."""
_FIRST_ROWS = 100


class Report:
    """One thread calls ``refresh``, and any may ask for payloads meanwhile. All of it blocks."""

    def __init__(
        self,
        runs: Sequence[str | Path],
        *,
        gold: Path | None = None,
        ids: str | None = None,
        columns: Columns | None = None,
    ) -> None:
        self._request, self._cache = ViewRequest(runs, gold, ids, columns), JudgeCache()
        self.title = PathHider([]).text(" · ".join(self._request.titles.values()))
        self.media = MediaFiles()
        self.notes: dict[str, None] = {}
        """For the user. They may name paths and clips that the page does not."""
        self.is_loading = True
        """Until every clip has been read once."""
        self._judging = threading.Lock()
        """An engine's tree is for one thread at a time."""
        # The other threads need no lock for these, since each is replaced whole.
        self._state: ReportState | None = None
        self._listing, self._problem = Listing(), ""
        self._versions: Mapping[Path, Version] = {}
        self._tallies: dict[tuple[Path, str], ColumnTally] = {}
        """What the listing was made from."""

    @property
    def manifests(self) -> list[Manifest]:
        return self._state.shown.judge.manifests if self._state else []

    @property
    def gold(self) -> Path | None:
        """The one given, or else the first that a run names."""
        own = (text_setting(manifest, "gold") for manifest in self.manifests)
        return self._request.gold or next(map(Path, filter(None, own)), None)

    @property
    def gold_base(self) -> Callable[[], Gold] | None:
        """Reads it without the browser's labels. ``None`` if the page shows no gold."""
        if self._now.shown.awaits_gold:
            raise SetupError("The gold is still being read.")
        return self._cache.base if self._now.shown.columns[0].facts.gold.version else None

    @property
    def runs(self) -> list[StoredRun]:
        return [column.facts.run for column in self._now.shown.columns if column.facts.run]

    @property
    def charts(self) -> list[str]:
        """Those that the runs' engines offered."""
        outlines = (each for run in self.runs for each in self._cache.reader(run.path).outlines.values())
        return list(dict.fromkeys(chart for outline in outlines for chart in outline.charts.copy()))

    @property
    def ids(self) -> list[str]:
        return list(self._now.names)

    @property
    def is_running(self) -> bool:
        return any(version.is_running for version in self._versions.values())

    @property
    def timelines(self) -> list[int]:
        """The places of the columns that have one."""
        return [n for n, column in enumerate(self._now.shown.columns) if column.facts.run]

    def check_runs(self) -> None:
        """Raises ``SetupError`` for a path that is no run and no file."""
        find_sources(self._request.labels, self._request.columns)

    def refresh(self) -> None:
        """Catch up with the files. An error is raised the first time, and later shown in the page."""
        try:
            try:
                self._catch_up()
            except SetupError:
                if self._request.versions() == self._versions:
                    raise
                self._catch_up()  # files that changed meanwhile need not fit, as when a run learns its model
        except (SetupError, OSError) as error:
            if self.is_loading:
                raise
            self._problem = self._now.paths.text(str(error))

    def update(self, since: int) -> dict[str, object]:
        return self._listing.update(since, self._problem)

    def name_of(self, id: str) -> str:
        """The runs' id for a clip of the page's."""
        return self._now.name_of(id)

    def clip(self, id: str, *, videos: bool = True) -> Json:
        """To describe a video, its whole file must be read."""
        with self._for_the_page() as now:
            with self._judging:
                judged = now.shown.judged(now.name_of(id))
            return now.encode(clip_details(id, judged, now.shown.columns, self.media, videos=videos))

    def timeline(self, place: int) -> bytes:
        """As JSON. It can be large, so it is not copied into a ``Json``."""
        with self._for_the_page() as now:
            column = dict(enumerate(now.shown.columns)).get(place)
            if not (column and column.facts.run):
                raise SetupError("That column is no run, so it has no timeline.")
            own = ((id, name) for id, name in now.names.items() if name in column.opened.clips)
            return now.paths.encode(timeline(column, ((id, column.opened.load(name)) for id, name in own)))

    def find(self, text: str, start: int) -> Sifted:
        with self._for_the_page() as now:
            return sift(now, text, start)

    @property
    def _now(self) -> ReportState:
        if self._state is None:
            raise SetupError("The runs are still being read. Try again in a moment.")
        return self._state

    @contextmanager
    def _for_the_page(self) -> Generator[ReportState]:
        """The page shows errors too, so their paths are hidden."""
        now = self._now
        try:
            yield now
        except SetupError as error:
            raise SetupError(now.paths.text(str(error))) from error

    def _reader(self, column: Column) -> RunReader | None:
        return column.facts.run and self._cache.reader(column.facts.path)

    def _catch_up(self) -> None:
        # Taken before the files are read, so that a change in the meantime is seen next time.
        last, self._versions = self._versions, self._request.versions()
        if self._problem or self._versions != last or self._cache.gold_has_changed():
            self._cache.begin_again()
            preview = self._preview if self._state is None else None
            self._read(state_of(self._request.open(self._cache, preview), self._request))
            self._problem = ""
            trim_heap()

    def _preview(self, shown: OpenColumns) -> None:
        early, columns, rows = state_of(shown, self._request), shown.columns, Rows()
        revision = self._listing.revision + 1
        for id, name in islice(early.names.items(), _FIRST_ROWS):
            rows[id] = revision, early.encode(clip_row(id, revision, shown.judged(name), columns, self.media))
        self._show(early, rows, [None] * len(columns), None)

    def _read(self, new: ReportState) -> None:
        shown, columns, is_first = new.shown, new.shown.columns, self.is_loading
        self.notes |= dict.fromkeys(shown.notes)
        # Until the end, so that a failure leaves no tally that is ahead of the listing.
        earlier, self._tallies = self._tallies, {}
        keys = [(column.facts.path, column.label) for column in columns]
        tallies = [earlier.get(key) or ColumnTally() for key in keys]
        stand = [
            tally.begin(column.opened, self._reader(column), self._versions.get(column.facts.path))
            for column, tally in zip(columns, tallies, strict=True)
        ]
        known = self._now.names if keys == list(earlier) and all(stand) else {}
        rows, shown_at = Rows(), time.monotonic()
        for id, name in new.names.items():
            if known.get(id) == name and all(tally.is_current(name) for tally in tallies):
                rows[id] = self._listing.rows[id]
                continue
            with self._judging:
                clips = [tally.count(name) for tally in tallies]
            revision = self._listing.revision + 1
            rows[id] = revision, new.encode(clip_row(id, revision, clips, columns, self.media))
            is_due = len(rows) == _FIRST_ROWS or time.monotonic() > shown_at + _SHOW_EVERY
            if is_first and is_due and len(rows) < len(new.names):
                self._show(new, dict(rows), [None] * len(columns), None)
                shown_at = time.monotonic()
        facts, listed = list[Facts](), set(new.names.values())
        for column, tally in zip(columns, tallies, strict=True):
            for name in column.opened.clips.keys() - listed:  # gold's, which a file lacks
                with self._judging:
                    tally.count(name)
            facts.append(shown.judge.facts_of(column.opened, tally.clips))
        figures = [
            run_figures(each, tally, shown.private) for each, tally in zip(facts, tallies, strict=True)
        ]
        self._show(new, rows, figures, plot(columns, facts, figures) if shown.can_pair else None)
        self.notes |= dict.fromkeys(warning for each in facts for warning in each.warnings)
        self._tallies, self.is_loading = dict(zip(keys, tallies, strict=True)), False

    def _show(
        self, state: ReportState, rows: Rows, figures: Sequence[Figures | None], study: Plot | None
    ) -> None:
        columns = state.shown.columns
        running = {path for path, version in self._versions.items() if version.is_running}
        overview = Overview(
            runs=[
                run_summary(each, self._reader(each), own, is_running=each.facts.path in running)
                for each, own in zip(columns, figures, strict=True)
            ],
            study=study,
            gold=columns[0].facts.gold.version,
            notes=state.shown.page_notes,
            clips=len(state.names),
        )
        # In this order, so that a clip can be loaded as soon as its row can.
        self._state, self._listing = state, self._listing.followed_by(state.encode(overview), rows)
