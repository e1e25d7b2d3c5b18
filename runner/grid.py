"""The ``[grid]`` table: a list of values for any setting, and cells that are written out by name.

It is kept as plain data in the shape of the file, with each setting under its one true name.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..contracts.errors import SetupError
from ..serve.names import name_key, shown
from ..serve.settings import is_list, is_mapping

Grid = dict[str, Any]
Check = Callable[[str, object], tuple[str, object]]
"""Takes a setting and its value as typed, and gives both as they are meant."""

CELLS = "cells"
PRODUCT, ONE_AXIS = "product", "one-axis"
_PLURALS = {"models": "model", "strategies": "strategy"}
_STUDY_WIDE = (
    *("name", "description", "out", "gold", "gates", "control", "rerun_lost", "rounds", "shard"),
    *("deadline", "spend_cap", "keep_warm", "no_canary", "quick_look", "slurm", "grid"),
)


def read_grid(table: Mapping[str, object], source: str, check: Check) -> Grid:
    """Raises ``SetupError``."""

    def checked(typed: str, value: object) -> tuple[str, object]:
        name, value = check(_PLURALS.get(name_key(typed), typed), value)
        if name.partition(".")[0] in _STUDY_WIDE or (name, value) == ("host", "slurm"):
            raise SetupError(f"{source}: {name} holds for the whole study. Set it outside [grid].")
        if name == "parameters":
            raise SetupError(f"{source}: give each parameter a list of its own, as parameters.cap = [1, 2].")
        return name, value

    grid: Grid = {}
    for typed, given in table.items():
        if name_key(typed) == "mode":
            modes = {name_key(mode): mode for mode in (PRODUCT, ONE_AXIS)}
            if (mode := modes.get(name_key(str(given)))) is None:
                raise SetupError(f'{source}: mode is {shown(str(given))}. Write "{PRODUCT}" or "{ONE_AXIS}".')
            grid["mode"] = mode
        elif name_key(typed) == CELLS:
            grid[CELLS] = {
                name: dict(checked(*each) for each in flattened(values))
                for name, values in _named_cells(given, source)
            }
        else:
            for axis, values in flattened({typed: given}):
                pairs = [checked(axis, value) for value in (values if is_list(values) else [values])]
                if pairs and pairs[0][0] in grid:
                    raise SetupError(f"{source}: {pairs[0][0]} is listed twice. Keep one list.")
                grid |= {pairs[0][0]: [value for _, value in pairs]} if pairs else {}
    return grid


def _named_cells(given: object, source: str) -> Iterator[tuple[str, dict[str, object]]]:
    for name, values in given.items() if is_mapping(given) else [("", None)]:
        if not (is_mapping(values) and re.fullmatch(r"[\w-][\w.-]*", name)) or re.fullmatch(
            r"logs|slurm|records|round-\d+", name, re.IGNORECASE
        ):
            raise SetupError(
                f"{source}: {shown(name or CELLS)} cannot be a cell. Write each as a table of settings under "
                "[grid.cells.NAME], with a name of letters, digits, - and _ that a run folder does not use."
            )
        yield name, values


def axes_of(grid: Grid) -> dict[str, list[object]]:
    return {axis: values for axis, values in grid.items() if axis not in ("mode", CELLS)}


def with_values(grid: Grid, change: Callable[[str, object], object]) -> Grid:
    """The same grid, with each value changed."""
    axes = {axis: [change(axis, value) for value in values] for axis, values in axes_of(grid).items()}
    cells = {
        name: {setting: change(setting, value) for setting, value in values.items()}
        for name, values in grid.get(CELLS, {}).items()
    }
    return grid | axes | ({CELLS: cells} if cells else {})


def narrowed_by_flags(grid: Grid, flags: Mapping[str, object]) -> Grid:
    """The cells that agree with the flags. An axis with one value left keeps its cells' folders."""
    fixed = dict(flattened(flags))
    axes = {axis: [fixed[axis]] for axis in axes_of(grid) if axis in fixed}
    cells = {
        name: values
        for name, values in grid.get(CELLS, {}).items()
        if all(fixed.get(setting, value) == value for setting, value in values.items())
    }
    if grid.get(CELLS) and not (cells or axes_of(grid) or grid.get("mode") == ONE_AXIS):
        raise SetupError("The flags disagree with every cell under [grid.cells]. Leave them out.")
    return grid | axes | ({CELLS: cells} if CELLS in grid else {})


def flattened(settings: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in settings.items():
        if is_mapping(value):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def nested(values: Mapping[str, object]) -> dict[str, Any]:
    """Undoes ``flattened``."""
    tables: dict[str, Any] = {}
    for dotted, value in values.items():
        for part in reversed(dotted.split(".")):
            value = {part: value}
        tables = merged(tables, value)
    return tables


def merged(old: object, new: object) -> Any:
    """A table keeps the keys that the new one does not set."""
    if not (is_mapping(old) and is_mapping(new)):
        return new
    spelled = {name_key(name): name for name in old}
    renamed = {spelled.get(name_key(name), name): value for name, value in new.items()}
    return old | {name: merged(old.get(name), value) for name, value in renamed.items()}
