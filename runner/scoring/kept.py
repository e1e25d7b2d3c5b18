"""What one judge leaves for the next, so that reading the same paths again costs only what has changed."""

import os
from pathlib import Path

from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold
from ...serve.derived import stamps
from ..folder.read import RunReader
from ..inputs import Known
from ..inputs.gold_folder import gold_files
from ..inputs.kept_gold import kept_gold


class Kept:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        """For ``reading_once``."""
        self._readers: dict[Path, RunReader] = {}
        self._stamps: dict[Path, str] = {}
        self._gold: dict[object, Gold] = {}
        self._earlier_gold: dict[object, Gold] = {}

    def forget_changed_gold(self) -> bool:
        """Says whether any has changed since it was read, or since reading it failed."""
        if changed := any(_stamp_of(path) != stamp for path, stamp in self._stamps.items()):
            self._gold, self._earlier_gold, self._stamps = {}, {}, {}
        return changed

    def begin_again(self) -> None:
        """Before each judge. Of the files, only pipes stay, since they cannot be read twice."""
        self.files = {name: data for name, data in self.files.items() if not os.path.isfile(name)}  # noqa: PTH113
        self._gold, self._earlier_gold = {}, self._gold

    def reader(self, run: Path) -> RunReader:
        return self._readers.get(run) or self._readers.setdefault(run, RunReader(run))

    def gold(self, path: Path, columns: Columns | None, known: Known) -> Gold:
        names = digest(sorted(known.clips.real), sorted(known.charts.real), known.questions)
        key = path, ascii(columns), names, known.folder
        if path not in self._stamps:
            self._stamps[path] = _stamp_of(path)
        if key not in self._gold:
            self._gold[key] = self._earlier_gold.get(key) or kept_gold(path, columns, known)
        return self._gold[key]


def _stamp_of(gold: Path) -> str:
    try:
        return stamps(file for _, file in gold_files(gold))
    except SetupError:  # which reading it explains
        return ""
