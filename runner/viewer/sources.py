"""From the paths that the user gave to the page's columns: one for each run, round or file of answers."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, TypeVar

from ...actors.journal import record_files
from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold
from ...contracts.words import counted
from ...serve.derived import stamps
from ..folder.locks import live_record_files
from ..folder.read import MANIFEST, RULEBOOK
from ..inputs.gold_folder import gold_files
from ..scoring.cache import JudgeCache
from ..scoring.comparable import check_comparable
from ..scoring.facts import Facts, JudgedClip
from ..scoring.judge import NO_GOLD, Judge, OpenedSource
from ..scoring.naming import name_sources
from ..scoring.sources import (
    Source,
    files_beside,
    find_sources,
    grid_folders,
    named_sources,
    round_folders,
    source_path,
    text_setting,
)
from ..scoring.study import open_sources
from .media import leads_out

T = TypeVar("T")
_LARGE_GOLD_BYTES = 300_000


@dataclass(frozen=True)
class Column:
    label: str
    axes: dict[str, str]
    source: Source
    opened: OpenedSource
    is_first_round: bool
    """True too of a run that has no rounds. Only these are in the plot."""

    @property
    def facts(self) -> Facts:
        return self.opened.facts


@dataclass
class OpenColumns:
    judge: Judge
    """It opens only rulebooks, never an engine's URL, so it holds nothing that must be closed."""
    columns: list[Column] = field(default_factory=list[Column])
    can_pair: bool = True
    awaits_gold: bool = False
    notes: list[str] = field(default_factory=list[str])
    """For the user. They may name paths and clips that the page must not."""
    page_notes: list[str] = field(default_factory=list[str])
    private: set[str] = field(default_factory=set[str])
    """What is said of the gold and answer files, which may quote any clip in them."""

    def judged(self, name: str) -> list[JudgedClip | None]:
        return [each.opened.judge(name) if name in each.opened.clips else None for each in self.columns]


class Version(NamedTuple):
    """It changes when its run or file does."""

    basis: str
    """Of what all its clips depend on: a run's manifest and rulebook, or the whole of a file."""
    records: str = ""
    is_running: bool = False


class ViewRequest:
    """Each run is a folder, a grid, a folder of rounds or a file of answers, optionally as ``PATH:LABEL``."""

    def __init__(
        self, runs: Sequence[str | Path], gold: Path | None, ids: str | None, columns: Columns | None
    ) -> None:
        self.gold, self.ids, self.columns = gold, ids, columns
        self.labels = dict(map(_labelled, map(str, runs)))
        self.titles = numbered({path: label or path.resolve().name for path, label in self.labels.items()})
        self._needs_gold = gold is not None
        """Once it was given, or read. A run copied from another machine is worth viewing without its own."""

    def versions(self) -> dict[Path, Version]:
        """Of each run, each file that may hold answers, and the file of ids."""
        beside = (file for path in self.labels if grid_folders(path) for file in files_beside(path))
        paths = (*self._runs_and_files(), *beside, *([Path(self.ids)] if self.ids else ()))
        return {path: _version(path) for path in paths}

    def _runs_and_files(self) -> list[Path]:
        return [source_path(path) for path in named_sources(self.labels.items())]

    def open(self, cache: JudgeCache, preview: Callable[[OpenColumns], object] | None = None) -> OpenColumns:
        """Gold defaults to the runs' own. Raises ``SetupError``.

        Large gold can take a minute to read, so ``preview`` is then given the runs without it first.
        """
        for run in filter(Path.is_dir, self._runs_and_files()):
            for path in (run / MANIFEST, run / RULEBOOK, *record_files(run)):
                _refuse_link(run, path)
        if not (sources := find_sources(self.labels, self.columns)):
            raise SetupError("There is no run to view. Give the folder that `cliphive run` wrote.")
        for source in sources:
            if source.found_in:
                _refuse_link(source.found_in, source.path)
        own = (text_setting(source.manifest, "gold") for source in sources)
        if (gold := self.gold or next(filter(None, own), None)) is None:
            return self._open_under(NO_GOLD, sources, cache)
        if preview and all(source.manifest for source in sources) and _is_large(Path(gold)):
            early = self._open_under(NO_GOLD, sources, cache)
            early.awaits_gold, early.page_notes = True, ["The gold is still being read."]
            preview(early)
        try:
            shown = self._open_under(self.gold, sources, cache)
            self._needs_gold = True
        except SetupError as error:
            if self._needs_gold:
                raise
            shown = self._open_under(NO_GOLD, sources, cache)
            shown.notes.insert(0, f"Shown without gold. {error}")
            shown.page_notes.insert(0, "Shown without gold, which could not be read.")
        return shown

    def _open_under(
        self, gold: Path | Gold | None, sources: Sequence[Source], cache: JudgeCache
    ) -> OpenColumns:
        shown = OpenColumns(Judge(sources, gold, self.columns, ids=self.ids, cache=cache))
        left_out, not_answers = list[str](), list[str]()
        firsts = dict(open_sources(sources, shown.judge, left_out, not_answers))
        shown.columns += self._columns(firsts, shown.judge)
        every = [column.facts for column in shown.columns]
        of_files = (note for facts in every for note in (facts.gold.notes if facts.run else facts.warnings))
        shown.private = {*of_files, *left_out}
        shown.notes += (*(note for facts in every for note in facts.warnings), *left_out, *not_answers)
        try:
            check_comparable(list(firsts))
        except SetupError as error:
            shown.can_pair = False
            shown.notes.insert(0, f"Shown without their differences. {error}")
            shown.page_notes.append(
                "These runs cannot be paired, and a question may not mean the same in each."
            )
        if shown.private:
            printed = counted(len(shown.private), "note")
            shown.page_notes.append(f"`cliphive view` printed {printed} on the gold or answer files.")
        return shown

    def _columns(self, firsts: dict[Source, OpenedSource], judge: Judge) -> Iterator[Column]:
        naming = name_sources(list(firsts))
        for (source, first), name, axes in zip(firsts.items(), naming.names, naming.settings, strict=True):
            if source.path in self.titles and not source.part:
                name = self.titles[source.path]
            elif label := self.labels.get(source.path) or self.labels.get(source.path.parent):
                name = f"{label}/{name}"
            for opened in (first, *map(judge.open, round_folders(source.path)[1:])):
                path = opened.facts.path
                label = f"{name}/{path.name}" if path.parent == source.path else name
                yield Column(label, axes, source, opened, opened is first)


def numbered(names: dict[T, str]) -> dict[T, str]:
    """Equal names are told apart by their order, since their paths must stay out of the page."""
    counts, seen = Counter(names.values()), Counter[str]()
    for key, name in names.items():
        if counts[name] > 1:
            seen[name] += 1
            names[key] = f"{name} ({seen[name]})"
    return names


def _version(path: Path) -> Version:
    if not os.path.isdir(path):
        return Version(stamps([path]))
    basis = stamps([path / MANIFEST, path / RULEBOOK])
    return Version(basis, stamps(record_files(path)), bool(live_record_files(path)))


def _is_large(gold: Path) -> bool:
    with suppress(OSError, SetupError):  # which reading it explains
        sizes = accumulate(file.stat().st_size for _, file in gold_files(gold))
        return any(size > _LARGE_GOLD_BYTES for size in sizes)
    return False


def _labelled(run: str) -> tuple[Path, str]:
    name, _, label = run.rpartition(":")
    if os.path.exists(run) or not os.path.exists(name):
        return Path(run), ""
    return Path(name), label


def _refuse_link(folder: Path, path: Path) -> None:
    if leads_out(folder, path):
        raise SetupError(
            f"{path} is reached by a link out of its run folder, which the viewer does not follow. "
            "If you trust the link, put a copy of the file in its place."
        )
