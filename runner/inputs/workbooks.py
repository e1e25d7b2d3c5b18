"""Excel and OpenDocument workbooks, as tables."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable

from ...contracts.errors import SetupError
from ...serve.names import as_text, shown
from .matching import columns_lines
from .tables import HEADER_WITHIN, UNSAVED, Line, Rows, clean_cell, count_known, header_rank, rows_below

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_ERROR = re.compile(rb"""(<(?:\w+:)?c\s[^<>]*?\bt=["'])e(?=["'])""")
_ODS_ERROR = re.compile(rb' office:string-value=""| calcext:value-type="error"')
_NO_VALUE = re.compile(
    rb"""<(\w+:|)c\b(?=[^<>]*?(\sr=["']\w+["'])|)([^<>]*+)>\s*+<\1f\b[^<>]*+(?:(?<=/)>|>[^<]*+</\1f>)\s*+"""
    rb"(<\1v\s*/>|<\1v>0?</\1v>|)\s*+</\1c>"
)


def is_workbook(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def parse_workbook(
    data: bytes, source: str, is_known: Callable[[str], bool] | None, sheet: str | None
) -> tuple[str, Rows]:
    """The name and rows of ``sheet``, or else of the only sheet that holds such a table."""
    marked = _with_errors_as_text(data)
    sheets = {name: lines for name, lines in _sheets(marked or data, source).items() if lines}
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
    for number, row in () if marked else rows:
        if blank := next((column for column, cell in row.items() if not cell), None):
            raise SetupError(
                f"{source}, line {number}: {shown(blank)} is blank, and in this format a formula's error "
                "looks the same. Save the workbook as .xlsx."
            )
    return name, rows


def _with_errors_as_text(data: bytes) -> bytes | None:
    """calamine reads a formula with an error or no saved value as blank. ``None`` for a binary format."""

    def unsaved(cell: re.Match[bytes]) -> bytes:
        tag, place, attributes, value = cell.groups(b"")
        # A formula may really give empty text, or 0. XlsxWriter saves 0 for one that it has not worked out.
        is_text = value and re.search(rb"""\bt=["']str""", attributes)
        if is_text or (b"0" in value and not pending):
            return cell[0]
        return b'<%bc%b t="str"><%bv>%b</%bv></%bc>' % (tag, place, tag, UNSAVED.encode(), tag, tag)

    copy = io.BytesIO()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(copy, "w") as new:
            is_ods = "content.xml" in old.namelist()
            pending = not is_ods and b'fullCalcOnLoad="1"' in old.read("xl/workbook.xml")
            for name in dict.fromkeys(old.namelist()):
                if is_ods:
                    new.writestr(name, _ODS_ERROR.sub(b"", old.read(name)))
                elif name.endswith((".xml", ".rels")):
                    new.writestr(name, _NO_VALUE.sub(unsaved, _ERROR.sub(rb"\1str", old.read(name))))
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, ValueError):
        return None
    return copy.getvalue()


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
