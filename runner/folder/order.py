"""The order of a grid's cells, which its folder keeps so that a table knows the base."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...serve.files import write_atomically

ORDER = "grid.order"


def in_grid_order(grid: Path, cells: Sequence[Path]) -> list[Path]:
    """The base comes first, and any that the folder does not list come last."""
    places = {name: place for place, name in enumerate(_listed(grid))}
    return sorted(cells, key=lambda cell: places.get(cell.name, len(places)))


def _listed(grid: Path) -> list[str]:
    with suppress(OSError):
        return (grid / ORDER).read_text(encoding="utf-8", errors="replace").split()
    return []


def note_order(grid: Path, names: Sequence[str]) -> None:
    """A try at only some of the cells changes nothing."""
    if not set(names) < set(known := _listed(grid)):
        write_atomically(
            grid / ORDER, "".join(f"{name}\n" for name in dict.fromkeys([*names, *known])).encode()
        )
