"""Excel and OpenDocument workbooks, as tables."""

import io
from collections.abc import Callable

from ...contracts.errors import SetupError
from ...serve.names import as_text, shown
from .matching import columns_lines
from .tables import HEADER_WITHIN, Line, Rows, clean_cell, count_known, header_rank, rows_below

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def is_workbook(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def parse_workbook(
    data: bytes, source: str, is_known: Callable[[str], bool] | None, sheet: str | None
) -> tuple[str, Rows]:
    """The name and rows of ``sheet``, or else of the only sheet that holds such a table."""
    sheets = {name: lines for name, lines in _sheets(data, source).items() if lines}
    headers = {
        name: max(lines[: HEADER_WITHIN + 1], key=lambda line: header_rank(line, is_known))
        for name, lines in sheets.items()
    }
    tables = [name for name, header in headers.items() if count_known(header, is_known)] or list(sheets)
    if not tables:
        return "", []
    if sheet in sheets:
        tables = [sheet]
    elif len(sheets) > 1 and (sheet or len(tables) > 1):
        problem = f"has no sheet {shown(sheet)}" if sheet else "has a table on several sheets"
        raise SetupError(f"{source} {problem}. To choose one, {columns_lines('sheet', *tables)}")
    name = tables[0]
    return name, rows_below(headers[name], sheets[name], f"{source}, sheet {shown(name)}", is_known)


def _sheets(data: bytes, source: str) -> dict[str, list[Line]]:
    from python_calamine import CalamineError, CalamineWorkbook

    sheets: dict[str, list[Line]] = {}
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name)
            grid = [[clean_cell(as_text(cell)) for cell in row] for row in sheet.to_python(False)]
            # A merged cell stands for each that it covers, unless it is a title, alone in its row.
            for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
                for row in grid[top : bottom + 1]:
                    cell = grid[top][left : left + 1]
                    width = len(row[left : right + 1]) if any(row[:left] + row[right + 1 :]) else 1
                    row[left : left + width] = cell * width
            sheets[name] = [Line(number, row) for number, row in enumerate(grid, 1) if any(row)]
    except CalamineError as error:
        raise SetupError(
            f"{source} cannot be read as a workbook ({error}). Save it again with no password, or as CSV."
        ) from error
    return sheets
