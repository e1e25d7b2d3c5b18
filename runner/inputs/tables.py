"""CSV as spreadsheets save it, and as they can safely open it."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...contracts.errors import SetupError
from ...serve.names import name_key, shown, tidy

HEADER_WITHIN = 100
"""How many filled rows may stand above the header."""
# `#UNSAVED!` is our own, for a workbook's formula that was saved with no value.
_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:UNSAVED|REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!)")

_DELIMITERS = ",;\t|"
_END = "\0"
_FORMULA = re.compile(r"'*(?:[\t\r]|# |\s*[=+\-@＝＋－＠])")
_NUMBER = re.compile(r"-\d+(?:\.\d+)?")
_FORCED_TEXT = re.compile(r'="([^"]*)"')


Rows = list[tuple[int, dict[str, object]]]
"""Each row's line number, and its cells by column name."""


class Line(NamedTuple):
    number: int
    cells: list[str]
    commented: bool = False
    """It begins with ``# ``, outside quotes."""
    spaced: bool = False
    """A space follows each separator, as in a sentence."""


def guard_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, or we would skip. Reading removes it."""
    return "'" + text if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def clean_cell(text: str) -> str:
    text = tidy(text)
    if text.startswith("'") and _FORMULA.match(text, 1):
        return text[1:]
    forced = _FORCED_TEXT.fullmatch(text) if text.startswith("=") else None
    return forced[1] if forced else text


def refuse_formula(cell: object, where: str, name: str) -> None:
    if isinstance(cell, str) and _ERROR.fullmatch(cell):
        cause = "that was saved with no value" if cell == "#UNSAVED!" else f"that gave {cell}"
        raise SetupError(
            f"{where}: {shown(name)} holds a formula {cause}. Put a value there, "
            "or let a spreadsheet program work it out and save the file again."
        )


def refuse_sparse(source: str, rows: int, columns: int, written: int) -> None:
    """Reading a table takes rows times columns, which must follow the cells that its file has."""
    if rows * columns > max(10**6, 100 * written):
        raise SetupError(
            f"{source} has {columns:,} columns, and most rows lack most of them. The limit for a table of "
            "over a million cells is 99 left out in 100. Remove the columns that are not needed."
        )


def split_lines(text: str, delimiter: str, source: str) -> Iterator[Line]:
    """The rows that hold anything, with the line on which each begins."""
    # The end mark comes back as a row of its own unless an open quote swallows it.
    raw = io.StringIO(f"{text}\n{_END}").readlines()
    reader = csv.reader(raw, delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise SetupError(f"{source}, line {number}: a quote is never closed. Close it or remove it.")
            if any(cleaned := [clean_cell(cell) for cell in cells]):
                typed = raw[number - 1].strip().rstrip(delimiter)
                spaced = typed.count(delimiter) == typed.count(f"{delimiter} ")
                yield Line(number, cleaned, typed.startswith("# "), spaced)
            number = reader.line_num + 1
    except csv.Error as error:
        raise SetupError(
            f"{source}, line {number}: {error}. Close any open quote there, or shorten the cell."
        ) from error


def count_known(line: Line, is_known: Callable[[str], bool] | None) -> int:
    names = () if line.commented else (cell for cell in line.cells if len(cell) < 200)
    return len({name_key(name) for name in names if is_known and is_known(name)})


def header_rank(line: Line, is_known: Callable[[str], bool] | None) -> tuple[int, int, int]:
    """The header is the first row with the most known names, or else with the most cells."""
    known = count_known(line, is_known)
    return known, 0 if known or line.commented else sum(map(bool, line.cells)), -line.number


def find_header(text: str, source: str, is_known: Callable[[str], bool] | None) -> tuple[str, Line] | None:
    """The delimiter and the header."""
    found: list[tuple[str, Line]] = []
    for delimiter in _DELIMITERS:
        # A wrong delimiter can upset the quotes; with the right one, the full read reports it.
        with suppress(SetupError):
            for line in itertools.islice(split_lines(text[: 2**20], delimiter, source), HEADER_WITHIN + 1):
                found.append((delimiter, line))
    return max(found, key=lambda each: header_rank(each[1], is_known), default=None)


def parse_table(text: str, source: str, is_known: Callable[[str], bool] | None = None) -> Rows:
    delimiter, header = find_header(text, source, is_known) or (",", Line(0, []))
    return rows_below(header, split_lines(text, delimiter, source), source, is_known)


def rows_below(
    header: Line, lines: Iterable[Line], source: str, is_known: Callable[[str], bool] | None
) -> Rows:
    """Titles, comments and repeats of the header are passed over. Any other line is a row, or refused."""
    rows: Rows = []
    names, earlier_header, written = header.cells, None, len(header.cells)
    for place, name in enumerate(names, 1):
        refuse_formula(name, f"{source}, line {header.number}", f"column {place}")
    for line in lines:
        where = f"{source}, line {line.number}"
        if line.number < header.number:
            if earlier_header and sum(map(bool, line.cells)) >= sum(map(bool, earlier_header.cells)):
                raise SetupError(
                    f"{source} has one header on line {earlier_header.number} and another on line "
                    f"{header.number}. Keep one table in the file."
                )
            earlier_header = line if count_known(line, is_known) > 1 else earlier_header
        elif line.cells == names or _is_remark(line, len(names)):
            continue
        elif line.commented:
            raise SetupError(
                f"{where} begins with # like a comment, but has a row's cells. "
                f"Delete the line, or put double quotes around {shown(line.cells[0])} to have it read."
            )
        elif any(line.cells[len(names) :]):
            if count_known(line, is_known) > count_known(header, is_known):
                raise SetupError(
                    f"{source} has no header in its first {HEADER_WITHIN} rows. Remove the rows above it."
                )
            raise SetupError(
                f"{where} has {len(line.cells)} cells, but the header on line {header.number} has "
                f"{len(names)}. Put quotes around a cell that holds the separator, or name its column."
            )
        else:
            written += len(line.cells)
            refuse_sparse(source, len(rows), len(names), written)
            rows.append((line.number, _named(line.cells, names, where)))
    return rows


def _named(cells: Sequence[str], names: Sequence[str], where: str) -> dict[str, object]:
    row: dict[str, object] = {}
    for place, (name, cell) in enumerate(itertools.zip_longest(names, cells, fillvalue=""), 1):
        # pandas and R number the rows in a first column with no name.
        if cell and not name and (row or not cell.isdecimal()):
            raise SetupError(
                f"{where}: {shown(cell)} is in column {place}, which has no header. "
                "Name the column (`note`, if it is not to be read), or clear it."
            )
        if name and cell and row.get(name) not in (None, "", cell):
            raise SetupError(f"{where}: two columns are named {shown(name)}, and they differ. Rename one.")
        if name:
            row[name] = cell or row.get(name, "")
    return row


def _is_remark(line: Line, width: int) -> bool:
    """A comment, or a row of units such as ``(s)`` and ``-``."""
    first, *rest = line.cells
    if first.startswith("#") and not _ERROR.fullmatch(first):
        # In a comment that holds the separator, the pieces are words of a sentence, and seldom a row's worth.
        is_sentence = line.spaced and len(line.cells) != width and "|" not in "".join(rest)
        return not any(rest) or (line.commented and is_sentence)
    return not first and all(cell == "-" or cell[0] + cell[-1] in ("()", "[]") for cell in rest if cell)
