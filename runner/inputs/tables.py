"""CSV as spreadsheets save it, and as they can safely open it."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...contracts.errors import SetupError
from .names import name_key, shown, tidy

HEADER_WITHIN = 100
"""How many filled rows may stand above the header."""

_DELIMITERS = ",;\t|"
_END = "\0"
_FORMULA = re.compile(r"'*(?:[\t\r]|# |\s*[=+\-@＝＋－＠])")
_NUMBER = re.compile(r"-\d+(?:\.\d+)?")
_FORCED_TEXT = re.compile(r'="([^"]*)"')


class Line(NamedTuple):
    number: int
    cells: list[str]


def guard_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, or we would skip. Reading removes it."""
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _clean_cell(text: str) -> str:
    text = tidy(text)
    if text.startswith("'") and _FORMULA.match(text, 1):
        return text[1:]
    forced = _FORCED_TEXT.fullmatch(text) if text.startswith("=") else None
    return forced[1] if forced else text


def split_lines(text: str, delimiter: str, source: str) -> Iterator[Line]:
    """The rows that hold anything, with the line on which each begins."""
    # The end mark comes back as a row of its own unless an open quote swallows it.
    reader = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise SetupError(f"{source}, line {number}: a quote is never closed. Close it or remove it.")
            cleaned = [_clean_cell(cell) for cell in cells]
            if any(cleaned) and not cells[0].startswith("# "):
                yield Line(number, cleaned)
            number = reader.line_num + 1
    except csv.Error as error:
        raise SetupError(
            f"{source}, line {number}: {error}. Close any open quote there, or shorten the cell."
        ) from error


def find_header(text: str, source: str, is_known: Callable[[str], bool]) -> tuple[str, Line] | None:
    """The delimiter and the header: the first row with the most known names, or else the most cells."""
    best: tuple[tuple[int, int, int], str, Line] | None = None
    for delimiter in _DELIMITERS:
        try:
            for line in itertools.islice(split_lines(text[: 2**20], delimiter, source), HEADER_WITHIN + 1):
                known = len({name_key(cell) for cell in line.cells if len(cell) < 200 and is_known(cell)})
                rank = (known, 0 if known else sum(map(bool, line.cells)), -line.number)
                if best is None or rank > best[0]:
                    best = rank, delimiter, line
        except SetupError:
            continue  # A wrong delimiter can upset the quotes; with the right one, the full read reports it.
    return best and best[1:]


def parse_table(
    text: str, source: str, is_known: Callable[[str], bool] = lambda _: False
) -> list[tuple[int, dict[str, object]]]:
    """Each row below the header, as its line number and its cells by column name."""
    delimiter, header = find_header(text, source, is_known) or (",", Line(0, []))
    rows: list[tuple[int, dict[str, object]]] = []
    names = header.cells
    for line in split_lines(text, delimiter, source):
        if line.number <= header.number or line.cells == names or _is_remark(line.cells):
            continue
        if any(line.cells[len(names) :]):
            raise SetupError(
                f"{source}, line {line.number} has {len(line.cells)} cells, but the header on line "
                f"{header.number} has {len(names)}. Put quotes around a cell that holds {delimiter!r}."
            )
        row: dict[str, object] = {}
        for name, cell in itertools.zip_longest(names, line.cells, fillvalue=""):
            if name and cell and row.get(name) not in (None, "", cell):
                raise SetupError(
                    f"{source}, line {line.number}: two columns are named {shown(name)}, and they differ. "
                    "Rename one of them."
                )
            if name:
                row[name] = cell or row.get(name, "")
        rows.append((line.number, row))
    return rows


def _is_remark(cells: Sequence[str]) -> bool:
    """A comment, or a row of units such as ``(s)`` and ``-``."""
    if cells[0].startswith("#"):
        return not any(cells[1:])
    return not cells[0] and all(cell == "-" or cell[0] + cell[-1] in ("()", "[]") for cell in cells if cell)
