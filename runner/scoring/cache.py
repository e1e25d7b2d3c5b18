"""What one judge leaves for the next, so that reading the same paths again costs only what has changed."""

import os
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold
from ...serve.derived import stamps
from ...serve.heap import trim_heap
from ..folder.read import RunReader
from ..inputs import Known
from ..inputs.gold import with_labels
from ..inputs.gold_folder import gold_files
from ..inputs.kept_gold import base_version, kept_base


class JudgeCache:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        """For ``reading_once``."""
        self.base: Callable[[], Gold] | None = None
        """Gives the gold that the latest judge read first, as it is now and without the browser's labels."""
        self._readers: dict[Path, RunReader] = {}
        self._stamps: dict[Path, str] = {}
        self._bases: dict[object, tuple[str, Gold]] = {}
        self._gold: dict[object, Gold] = {}
        """That of the latest judge."""
        self._lock = threading.Lock()

    def gold_has_changed(self) -> bool:
        """Since it was read, or since reading it failed."""
        return any(_stamp_of(path) != stamp for path, stamp in self._stamps.items())

    def begin_again(self) -> None:
        """Before each judge. Of the files, only pipes stay, since they cannot be read twice."""
        self.files = {name: data for name, data in self.files.items() if _is_pipe(name)}
        with self._lock:
            self._bases = {key: base for key, base in self._bases.items() if key in self._gold}
        self._gold, self._stamps = {}, {}

    def reader(self, run: Path) -> RunReader:
        return self._readers.get(run) or self._readers.setdefault(run, RunReader(run, lean=True))

    def gold(self, path: Path, columns: Columns | None, known: Known) -> Gold:
        """As ``load_gold``, but lean."""
        names = digest(sorted(known.clips.real), sorted(known.charts.real), known.questions)
        key = path, ascii(columns), names, known.folder
        if path not in self._stamps:
            self._stamps[path] = _stamp_of(path)
        if key not in self._gold:
            base = partial(self._base, key, path, columns or Columns(), known)
            self.base = self.base if self._gold else base
            self._gold[key] = with_labels(base(), path, columns or Columns(), known)
        return self._gold[key]

    def _base(self, key: object, path: Path, columns: Columns, known: Known) -> Gold:
        with self._lock:
            version = base_version(path)
            if key not in self._bases or self._bases[key][0] != version:
                self._bases[key] = version, kept_base(path, columns, known, lean=True)
                trim_heap()
            return self._bases[key][1]


def _is_pipe(name: str) -> bool:
    return os.path.exists(name) and not os.path.isfile(name)


def _stamp_of(gold: Path) -> str:
    try:
        return stamps(file for _, file in gold_files(gold))
    except SetupError:  # which reading it explains
        return ""
