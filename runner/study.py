"""A study's cells. Each is the experiment with some settings overridden."""

import itertools
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..contracts.base import digest
from ..contracts.errors import SetupError
from ..serve.names import slug
from .experiment import Experiment
from .grid import CELLS, ONE_AXIS, axes_of, nested

BASE = "base"
MOST_CELLS = 1000
_NAMED_BY_VALUE = ("model", "strategy", "prompts")
"""In a full product, a folder's name begins with these values, without their settings' names."""


@dataclass(frozen=True)
class Cell:
    values: dict[str, object] = field(default_factory=dict[str, object])
    """By setting; one in a table goes by a dotted name, such as ``parameters.cap``."""
    name: str | None = None
    """Its folder, unless its values are to name that."""

    @property
    def overrides(self) -> dict[str, object]:
        return nested(self.values)


def cells_of(experiment: Experiment) -> list[Cell]:
    """The base comes first. With no grid there is one cell, whose folder is the experiment's."""
    grid, axes = experiment.grid, axes_of(experiment.grid)
    # The embedded model, which is the default, is no base for a list of others.
    base = {"model": axes["model"][0]} if "model" in axes and experiment.model is None else {}
    named = [Cell(base | values, name) for name, values in grid.get(CELLS, {}).items()]
    if grid.get("mode") == ONE_AXIS:
        cells = _one_axis_at_a_time(base, axes)
    else:
        order = [*(axis for axis in _NAMED_BY_VALUE if axis in axes), *sorted(axes.keys() - _NAMED_BY_VALUE)]
        rows = itertools.product(*(axes[axis] for axis in order)) if axes else ()
        cells = (Cell(dict(zip(order, row, strict=True))) for row in rows)
    if len(found := [*itertools.islice(cells, MOST_CELLS + 1), *named]) > MOST_CELLS:
        raise SetupError(
            f'[grid] has over {MOST_CELLS} cells. Shorten its lists, or set mode = "{ONE_AXIS}".'
        )
    served: dict[str, str | None] = {}
    for own in (experiment.overridden(cell.overrides) for cell in found):
        command = own.serve_cmd
        if command and "{model}" not in command and served.setdefault(command, own.model) != own.model:
            raise SetupError("One --serve-cmd would serve every model of [grid]. Put {model} in it.")
    return found or [Cell(name="")]


def _one_axis_at_a_time(base: dict[str, object], axes: Mapping[str, list[object]]) -> Iterator[Cell]:
    yield Cell(base, BASE)
    for axis, values in axes.items():
        yield from (Cell(base | {axis: value}, _named(axis, value)) for value in values)


def folder_name(cell: Cell, taken: Collection[str]) -> str:
    """``taken`` are the names of the cells before it."""
    name = cell.name
    if name is None:
        name = "_".join(
            _word(axis, value) if axis in _NAMED_BY_VALUE else _named(axis, value)
            for axis, value in cell.values.items()
        )
    if name.casefold() in map(str.casefold, taken) or len(os.fsencode(name)) > 200:
        return f"{name[:60]}-{digest(ascii(cell.values))[:6]}"
    return name


def _named(axis: str, value: object) -> str:
    return f"{slug(axis.removeprefix('parameters.'))}-{_word(axis, value)}"


def _word(axis: str, value: object) -> str:
    """A command or an address may hold a secret, so only a name, a number or a file's name is shown."""
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    if isinstance(value, int | float):
        return slug(str(value).removesuffix(".0"))
    if isinstance(value, str) and axis != "serve_cmd" and not axis.startswith("runpod.env"):
        if axis in _NAMED_BY_VALUE or Path(value).is_absolute():
            return slug(Path(value).name)
        if re.fullmatch(r"[\w., -]{1,40}", value):
            return slug(value)
    return digest(ascii(value))[:6]
