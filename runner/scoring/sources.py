"""What can be scored: a run folder, a file of answers, a folder of rounds, or a grid of runs."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...contracts.condition import differences
from ...contracts.errors import SetupError
from ...contracts.records import Manifest
from ..folder.order import in_grid_order
from ..folder.read import MANIFEST, read_manifest
from ..inputs.answers import stated_ledgers


def is_run(path: Path) -> bool:
    return (path / MANIFEST).is_file()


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


def with_cells(paths: Iterable[Path]) -> list[Path]:
    """The same paths, with each grid's cells in its place."""
    return [cell for path in paths for cell in grid_folders(path) or [path]]


def named_sources(labelled: Iterable[tuple[Path, str]]) -> dict[Path, str]:
    """Every run and file in these paths, cells and rounds too, each under a name of its own.

    A path with no label goes by its last part.
    """
    found: dict[Path, str] = {}
    for path, label in labelled:
        name = label or path.resolve().name
        for cell in with_cells([path]):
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


def check_ledgers(paths: Sequence[Path]) -> None:
    """Questions may mean something else under another ledger, so their answers are never pooled."""
    versions = {
        version: path
        for path in map(source_path, paths if len(paths) > 1 else ())
        for version in ([read_manifest(path).ledger.version] if is_run(path) else stated_ledgers(path))
    }
    if len(versions) > 1:
        listed = "; ".join(f"{run} has {version or 'none'}" for version, run in versions.items())
        raise SetupError(
            f"These runs have different ledger versions ({listed}), so their answers cannot be compared. "
            "Score each alone, or run them on one ledger."
        )


def differing_axes(a: Manifest | None, b: Manifest | None) -> dict[str, tuple[object, object]]:
    """Empty when either is a file, whose condition is not known."""
    return differences(a.condition, b.condition) if a and b else {}
