"""What can be scored: a run folder, a file of answers, a folder of rounds, or a grid of runs."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ...contracts.condition import differences
from ...contracts.errors import SetupError
from ...contracts.gold import Columns
from ...contracts.records import Manifest
from ..folder.order import in_grid_order
from ..folder.read import MANIFEST, is_run, later_runs, read_manifest
from ..inputs.answer_files import StatedRun, stated_runs
from ..inputs.table import Table

_OF_DATA = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".ods", ".parquet")


@dataclass(frozen=True, eq=False)
class Source:
    """One set of answers: a run, a folder of rounds, a file, or the rows of one run in a file."""

    path: Path
    manifest: Manifest | None = None
    stated: StatedRun | None = None
    """What a file says of itself."""
    found_in: Path | None = None
    """The grid's folder in which this file lay. Nobody named it, so it may be no file of answers."""

    @property
    def part(self) -> Table | None:
        """Its rows, in a file of several runs."""
        return self.stated and self.stated.part

    def __str__(self) -> str:
        names = self.stated.names.items() if self.stated and self.part else ()
        part = " ".join(f"{column}={cell}" for column, cell in names if cell)
        return f"{self.path} ({part})" if part else str(self.path)


def _sub_folders(path: Path) -> list[Path]:
    try:
        return [] if is_run(path) or not path.is_dir() else sorted(path.iterdir())
    except OSError as error:
        raise SetupError(f"{path} cannot be listed ({error.strerror}). Check its permissions.") from error


def round_folders(path: Path) -> list[Path]:
    """``round-1``, ``round-2`` and so on, in order; empty if this is no folder of rounds."""
    found = [sub for sub in _sub_folders(path) if re.fullmatch(r"round-[0-9]+", sub.name) and is_run(sub)]
    found.sort(key=lambda sub: int(sub.name.removeprefix("round-")))
    for number, sub in enumerate(found, 1):
        if sub.name != f"round-{number}":
            raise SetupError(f"{path} has {sub.name} but no round-{number}. Restore that run folder.")
    return found


def grid_folders(path: Path) -> list[Path]:
    """The runs of a grid, base first, any of which may be a folder of rounds; empty if this is no grid."""
    cells = [] if round_folders(path) else [s for s in _sub_folders(path) if is_run(s) or round_folders(s)]
    return in_grid_order(path, cells)


def source_of(path: Path, columns: Columns | None = None) -> Source:
    """One run, folder of rounds or file, whole."""
    if source_path(path).is_dir():
        return Source(path, read_manifest(source_path(path)))
    parts = _parts(path, columns)
    return parts[0] if len(parts) == 1 else Source(path)


def find_sources(paths: Iterable[Path], columns: Columns | None = None) -> list[Source]:
    """A grid gives its cells and the files beside them, and a file each run that it names. None repeats."""
    found: dict[object, Source] = {}
    for path in paths:
        if cells := grid_folders(path):
            files = files_beside(path)
            sources = [*map(source_of, cells), *(s for file in files for s in _parts(file, columns, path))]
        else:
            sources = [source_of(path)] if source_path(path).is_dir() else _parts(path, columns)
        for source in sources:
            key = source.path.resolve(), *(source.stated.names.values() if source.stated else ())
            if key not in found or found[key].found_in:
                found[key] = source
    return list(found.values())


def files_beside(grid: Path) -> list[Path]:
    """Those in a grid's folder that may hold answers."""
    named = (path for path in _sub_folders(grid) if not path.name.startswith((".", "~$")))
    return [path for path in named if path.suffix.lower() in _OF_DATA and path.is_file()]


def _parts(path: Path, columns: Columns | None, found_in: Path | None = None) -> list[Source]:
    if not path.is_file():  # a pipe can be read only once
        return [Source(path)]
    return [Source(path, None, run, found_in) for run in stated_runs(path, columns)]


def named_sources(labelled: Iterable[tuple[Path, str]]) -> dict[Path, str]:
    """Every run and file in these paths, cells, rounds and later runs too, each under a name of its own.

    A path with no label goes by its last part.
    """
    found: dict[Path, str] = {}
    for path, label in labelled:
        name = label or path.resolve().name
        for cell in grid_folders(path) or [path, *later_runs(path)]:
            found |= {
                run: Path(name, run.relative_to(path)).as_posix() for run in round_folders(cell) or [cell]
            }
    counts = Counter(found.values())
    names = {path: name if counts[name] == 1 else str(path) for path, name in found.items()}
    return {path: os.fsencode(name).decode(errors="replace") for path, name in names.items()}


def source_path(path: Path) -> Path:
    """The run or file that a path stands for. Of rounds that is the first, which gold had no part in."""
    path = next(iter(round_folders(path)), path)
    if not path.exists():
        raise SetupError(f"{path} does not exist. Give a run folder, or a file of answers.")
    return path.parent if path.name == MANIFEST else path


def text_setting(manifest: Manifest | None, name: str) -> str | None:
    """A setting of the experiment that a run was made with."""
    value = manifest.experiment.get(name) if manifest else None
    return value if isinstance(value, str) else None


def picked_from(path: Path, manifest: Manifest | None) -> Path | None:
    """The run whose lost clips are all that this one has: a rerun's base, or the round before."""
    if manifest and (number := re.fullmatch(r"round-([2-9]|[1-9][0-9]+)", path.name)):
        return path.absolute().with_name(f"round-{int(number[1]) - 1}")
    return Path(lost) if (lost := text_setting(manifest, "rerun_lost")) else None


def differing_axes(a: Manifest | None, b: Manifest | None) -> dict[str, tuple[object, object]]:
    """Empty when either is a file, whose condition is not known."""
    return differences(a.condition, b.condition) if a and b else {}
