"""What the page shows, read a clip at a time, and read again where the files have changed."""

import os
import threading
import time
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold
from ...contracts.records import Manifest
from ..folder.read import RunReader, StoredClip, StoredRun
from ..scoring.kept import Kept
from ..scoring.sources import text_setting
from .details import clip_details
from .media import MediaFiles
from .overview import plot, run_figures, run_summary
from .paths import PathHider
from .payloads import Candidates, Figures, Overview, Plot
from .rows import clip_row
from .sources import Column, Shown, Wanted, numbered
from .tally import Tally
from .timeline import timeline

Json = msgspec.Raw
"""A payload with its paths hidden, encoded."""

_SHOW_EVERY = 0.5
"""Seconds between one stretch of rows and the next, while the clips are first read."""
_FIRST_ROWS = 100
_SEARCH_SECONDS, _MOST_CANDIDATES = 0.5, 20


@dataclass(frozen=True)
class _Reading:
    shown: Shown
    names: dict[str, str]
    """The runs' id for each clip, by the page's, in the list's order."""
    paths: PathHider

    def encode(self, payload: object) -> Json:
        return Json(self.paths.encode(payload))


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
        self._wanted, self._kept = Wanted(runs, gold, ids, columns), Kept()
        self.title = PathHider([]).text(" · ".join(self._wanted.titles.values()))
        self.media = MediaFiles()
        self.notes: dict[str, None] = {}
        """For the user. They may name paths and clips that the page does not."""
        self.revision = 0
        """It is 0 until there is something to show."""
        self.is_loading = True
        """Until every clip has been read once."""
        self._lock = threading.Lock()
        self._reading: _Reading | None = None
        self._versions: Mapping[Path, object] | None = None
        self._problem = ""
        self._tallies: dict[object, Tally] = {}
        self._overview = Json(b"null")
        self._rows: dict[str, tuple[int, Json]] = {}
        self._list_revision = 0
        """That at which a clip last left the list, or joined it anywhere but at its end."""

    @property
    def manifests(self) -> list[Manifest]:
        return self._reading.shown.judge.manifests if self._reading else []

    @property
    def gold(self) -> Path | None:
        """The one given, or else the first that a run names."""
        own = (text_setting(manifest, "gold") for manifest in self.manifests)
        return self._wanted.gold or next(map(Path, filter(None, own)), None)

    @property
    def gold_base(self) -> Callable[[], Gold] | None:
        """Reads it without the browser's labels. ``None`` if the page shows no gold."""
        return self._kept.base if self._now.shown.columns[0].facts.gold.version else None

    @property
    def runs(self) -> list[StoredRun]:
        return [column.facts.run for column in self._now.shown.columns if column.facts.run]

    @property
    def charts(self) -> list[str]:
        """Those that the runs' engines offered."""
        outlines = (each for run in self.runs for each in self._kept.reader(run.path).outlines.values())
        return list(dict.fromkeys(chart for outline in outlines for chart in outline.charts))

    @property
    def ids(self) -> list[str]:
        return list(self._now.names)

    @property
    def timelines(self) -> list[int]:
        """The places of the columns that have one."""
        return [n for n, column in enumerate(self._now.shown.columns) if column.facts.run]

    def refresh(self) -> None:
        """Catch up with the files. A ``SetupError`` is raised the first time, and later shown in the page."""
        last, self._versions = self._versions, {}
        try:
            # Taken before the files are read, so that a change in the meantime is seen next time.
            self._versions = files = self._wanted.versions()
            if self._kept.gold_has_changed() or files != last:
                self._kept.begin_again()
                self._read(self._wanted.open(self._kept), files)
                self._problem = ""
        except SetupError as error:
            if self.is_loading:
                raise
            self._tallies = {}  # they may be ahead of the rows
            self._problem = self._now.paths.text(str(error))

    def update(self, since: int) -> dict[str, object]:
        """An ``Update``."""
        with self._lock:
            is_whole = since < self._list_revision
            return {
                "revision": self.revision,
                "overview": self._overview if since != self.revision else None,
                "rows": [row for revision, row in self._rows.values() if is_whole or revision > since],
                "whole": is_whole,
                "problem": self._problem,
            }

    def name_of(self, id: str) -> str:
        """The runs' id for a clip of the page's."""
        if id not in self._now.names:
            raise SetupError(f"These runs have no clip {id}.")
        return self._now.names[id]

    def clip(self, id: str) -> Json:
        with self._lock:
            return self._now.encode(clip_details(id, self.name_of(id), self._now.shown.columns, self.media))

    def timeline(self, place: int) -> Json:
        if place not in self.timelines:
            raise SetupError("That column is no run, so it has no timeline.")
        now = self._now
        column = now.shown.columns[place]
        clips = (
            (id, column.opened.load(name)) for id, name in now.names.items() if name in column.opened.clips
        )
        return now.encode(timeline(column, clips))

    def find(self, text: str, start: int) -> Candidates:
        """The page finds the hits themselves, as it does in a file. This spares it the clips with none."""
        now, sought, found = self._now, _folded(text), list[str]()
        names, deadline = list(now.names.items()), time.monotonic() + _SEARCH_SECONDS
        for place in range(max(start, 0), len(names)):
            id, name = names[place]
            clips = (each.opened.load(name) for each in now.shown.columns if name in each.opened.clips)
            if any(sought in _folded("\n".join(_said(clip))) for clip in clips):
                found.append(id)
            if len(found) == _MOST_CANDIDATES or time.monotonic() > deadline:
                return Candidates(ids=found, next=place + 1 if place + 1 < len(names) else None)
        return Candidates(ids=found, next=None)

    @property
    def _now(self) -> _Reading:
        if self._reading is None:
            raise SetupError("The runs are still being read. Try again in a moment.")
        return self._reading

    def _reader(self, column: Column) -> RunReader | None:
        return column.facts.run and self._kept.reader(column.facts.path)

    def _read(self, shown: Shown, files: Mapping[Path, object]) -> None:
        new, old, columns = _reading_of(shown, self._wanted), self._reading, shown.columns
        self.notes |= dict.fromkeys(shown.notes)
        keys = [(column.facts.path, column.label) for column in columns]
        same_columns = keys == list(self._tallies)
        self._tallies = {key: self._tallies.get(key) or Tally() for key in keys}
        tallies = list(self._tallies.values())
        for column, tally in zip(columns, tallies, strict=True):
            tally.begin(column.opened, self._reader(column), files.get(column.facts.path))
        rows: dict[str, tuple[int, Json]] = {}
        shown_at = time.monotonic()
        for id, name in new.names.items():
            is_known = same_columns and old and old.names.get(id) == name
            if is_known and all(tally.is_current(name) for tally in tallies):
                rows[id] = self._rows[id]
                continue
            with self._lock:  # an engine's tree is for one thread at a time
                clips = [tally.count(name) for tally in tallies]
            rows[id] = (
                self.revision + 1,
                new.encode(clip_row(id, self.revision + 1, clips, columns, self.media)),
            )
            is_due = len(rows) == _FIRST_ROWS or time.monotonic() > shown_at + _SHOW_EVERY
            if old is None and is_due and len(rows) < len(new.names):
                self._show(new, dict(rows), [None] * len(columns), None)
                shown_at = time.monotonic()
        facts = [
            shown.judge.facts_of(column.opened, tally.clips)
            for column, tally in zip(columns, tallies, strict=True)
        ]
        figures = [
            run_figures(each, tally, shown.private) for each, tally in zip(facts, tallies, strict=True)
        ]
        self._show(new, rows, figures, plot(columns, facts, figures) if shown.can_pair else None)
        self.notes |= dict.fromkeys(warning for each in facts for warning in each.warnings)

    def _show(
        self,
        reading: _Reading,
        rows: dict[str, tuple[int, Json]],
        figures: Sequence[Figures | None],
        study: Plot | None,
    ) -> None:
        columns = reading.shown.columns
        overview = Overview(
            runs=[
                run_summary(each, self._reader(each), own) for each, own in zip(columns, figures, strict=True)
            ],
            study=study,
            gold=columns[0].facts.gold.version,
            notes=reading.shown.page_notes,
            clips=len(reading.names),
        )
        with self._lock:
            self.revision, self.is_loading = self.revision + 1, None in figures
            if list(rows)[: len(self._rows)] != list(self._rows):
                self._list_revision = self.revision
            self._reading, self._rows, self._overview = reading, rows, reading.encode(overview)


def _reading_of(shown: Shown, wanted: Wanted) -> _Reading:
    columns = shown.columns
    # A file of answers has every clip of gold's too, with no end.
    names = sorted(
        {name for each in columns for name, clip in each.opened.clips.items() if each.facts.run or clip.end}
    )
    manifests = [each.facts.manifest for each in columns if each.facts.manifest]
    places = [
        *(str(path.absolute()) for path in (*wanted.labels, *(each.facts.path for each in columns))),
        *{os.path.dirname(clip.path) for manifest in manifests for clip in manifest.clips.values()},  # noqa: PTH120
        *(name for name in names if name.startswith("/")),
    ]
    paths = PathHider([places, [(manifest.experiment, manifest.condition) for manifest in manifests]])
    ids = numbered({name: paths.text(name) for name in names})  # a file of answers may use paths as ids
    return _Reading(shown, {id: name for name, id in ids.items()}, paths)


def _said(clip: StoredClip) -> Iterator[str]:
    for call in clip.calls.values():
        yield from (
            call.reply.text,
            call.reply.reasoning,
            call.reply.refusal,
            call.item.question if call.item else "",
        )
    for answer in (record.answer for record in (*clip.latest.values(), *clip.beside.values())):
        yield from (answer.question, answer.demoted_from or "")
        yield from (
            text for each in (answer, *answer.votes) for text in (each.status, each.value or "", each.reason)
        )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
