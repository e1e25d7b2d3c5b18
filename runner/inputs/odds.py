"""How sure an answer in a file was: its probabilities and, in an export, its votes."""

import json
import math
from contextlib import suppress

from msgspec.structs import replace

from ...contracts.gold import Row
from ...contracts.method import MAX_SAMPLES
from ...serve.names import as_number, as_text, listed, shown
from ...serve.settings import is_mapping
from .rows import Placed, status_word
from .spelling import find_option
from .table import Entry


def with_odds(row: Row, placed: Placed) -> Row:
    """Raises ``SetupError``."""
    entry = placed.entry
    shares: dict[str, float] = {}
    for name, share in _numbers(entry, "probabilities", entry.get("probabilities"), 1.001).items():
        code = _code(name, placed)
        shares[code] = shares.get(code, 0.0) + share
    row = replace(row, probabilities=shares or None)
    if row.asked_by is None:  # in another file than an export, these columns may mean anything
        return row
    votes = _numbers(entry, "votes", entry.cells.get("votes"), MAX_SAMPLES)
    return replace(
        row,
        votes={said: int(count) for said, count in votes.items()} or None,
        demoted_from=as_text(entry.cells.get("demoted_from")) or None,
    )


def _numbers(entry: Entry, name: str, cell: object, most: float) -> dict[str, float]:
    if isinstance(cell, str):  # a table holds it as JSON
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if is_mapping(cell):
        found = {key: as_number(as_text(value)) for key, value in cell.items()}
        numbers = {key: x for key, x in found.items() if x is not None and 0 <= x <= most}
        if len(numbers) == len(found) and (not found or math.fsum(numbers.values()) > 0):
            return numbers
    elif as_text(cell) in ("", "NA"):
        return {}
    raise entry.error(
        f"`{name}` must be an object from each value to a number from 0 to {most:.0f}, not all 0. "
        f"If the column means something else, {entry.table.ignoring(name)}"
    )


def _code(name: str, placed: Placed) -> str:
    options = placed.options
    if option := find_option(name, options, "code") or find_option(name, options, "label"):
        return option.code
    if (status := status_word(name)) or not options:
        return status or name
    raise placed.entry.error(
        f"`probabilities` has {shown(name)}, which is none of {listed(each.code for each in options)}. "
        f"Correct it, or {placed.entry.table.ignoring('probabilities')}"
    )
