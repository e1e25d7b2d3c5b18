"""Excel and OpenDocument workbooks, as tables."""

import json
import subprocess
import sys
from collections.abc import Callable

from ...contracts.errors import SetupError
from ...serve.files import MAX_BYTES
from ...serve.names import as_text, shown
from . import unpack_workbook
from .matching import columns_lines
from .tables import HEADER_WITHIN, Line, Rows, clean_cell, count_known, header_rank, rows_below

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def is_workbook(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def parse_workbook(
    data: bytes, source: str, is_known: Callable[[str], bool] | None, sheet: str | None
) -> tuple[str, Rows]:
    """The name and rows of ``sheet``, or else of the only sheet that holds such a table."""
    sheets, shows_errors = _sheets(data, source)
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
    source = f"{source}, sheet {shown(name)}"
    rows = rows_below(headers[name], sheets[name], source, is_known)
    for number, row in () if shows_errors else rows:
        if blank := next((column for column, cell in row.items() if not cell), None):
            raise SetupError(
                f"{source}, line {number}: {shown(blank)} is blank, and in this format a formula's error "
                "looks the same. Save the workbook as .xlsx."
            )
    return name, rows


def _sheets(data: bytes, source: str) -> tuple[dict[str, list[Line]], bool]:
    """The sheets that hold anything, and whether a formula's error can be told from a blank."""
    command = [sys.executable, "-P", unpack_workbook.__file__, str(MAX_BYTES)]
    try:
        unpacked = subprocess.run(command, input=data, capture_output=True, check=True)
    except subprocess.CalledProcessError as error:
        raise SetupError(
            f"{source} cannot be read as a workbook within the limits of {unpack_workbook.MAX_MEMORY >> 30} "
            f"GiB of memory and {unpack_workbook.MAX_SECONDS} s. {unpack_workbook.STRAY_CELLS}"
        ) from error
    except OSError as error:
        raise SetupError(f"No process could start to read {source} ({error}). Save it as CSV.") from error
    result = json.loads(unpacked.stdout)
    if "problem" in result:
        raise SetupError(f"{source} {result['problem']}")
    sheets: dict[str, list[Line]] = {}
    for name, grid in result["sheets"].items():
        for number, row in enumerate(grid, 1):
            if row.count("") < len(row) and any(cells := [clean_cell(as_text(cell)) for cell in row]):
                sheets.setdefault(name, []).append(Line(number, cells))
    return sheets, result["shows_errors"]
