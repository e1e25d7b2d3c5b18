"""A program that reads a workbook from its input, and prints its sheets as JSON.

The workbook library makes room for every cell up to the furthest, and for whatever count a damaged file
states, and ends the process when it cannot. So it gets a process of its own, with limits.
"""

import io
import json
import re
import resource
import sys
import zipfile
import zlib
from contextlib import suppress

MAX_CELLS = 10**7
MAX_MEMORY = 2**31
MAX_SECONDS = 120
STRAY_CELLS = "Delete any rows and columns far outside the table, or save its sheet as CSV."

_ERROR = re.compile(rb"""(<(?:\w+:)?c\s[^<>]*?\bt=["'])e(?=["'])""")
_ODS_ERROR = re.compile(rb' office:string-value=""| calcext:value-type="error"')
_NO_VALUE = re.compile(
    rb"""<(\w+:|)c\b(?=[^<>]*?(\sr=["']\w+["'])|)([^<>]*+)>\s*+<\1f\b[^<>]*+(?:(?<=/)>|>[^<]*+</\1f>)\s*+"""
    rb"(<\1v\s*/>|<\1v>0?</\1v>|)\s*+</\1c>"
)


class _TooLarge(Exception):
    pass


def _with_errors_as_text(data: bytes, max_bytes: int) -> bytes | None:
    """calamine reads a formula with an error or no saved value as blank. ``None`` for a binary format."""

    def unsaved(cell: re.Match[bytes]) -> bytes:
        tag, place, attributes, value = cell.groups(b"")
        # A formula may really give empty text, or 0. XlsxWriter saves 0 for one that it has not worked out.
        is_text = value and re.search(rb"""\bt=["']str""", attributes)
        if is_text or (b"0" in value and not pending):
            return cell[0]
        return b'<%bc%b t="str"><%bv>#UNSAVED!</%bv></%bc>' % (tag, place, tag, tag, tag)

    copy = io.BytesIO()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(copy, "w") as new:
            if sum(part.file_size for part in old.infolist()) > max_bytes:
                raise _TooLarge(f"unpacks to more than the limit of {max_bytes // 2**20} MiB. Split it.")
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


def _sheets(data: bytes, max_bytes: int) -> dict[str, list[list[object]]]:
    from python_calamine import CalamineWorkbook

    def spend(cells: int, characters: int) -> None:
        spent[:] = spent[0] + cells, spent[1] + characters
        if spent[0] > MAX_CELLS:
            raise _TooLarge(f"spans more than the limit of {MAX_CELLS:,} cells. {STRAY_CELLS}")
        if spent[1] > max_bytes:
            raise _TooLarge(f"holds more text than the limit of {max_bytes // 2**20} MiB. Split it.")

    spent = [0, 0]
    sheets: dict[str, list[list[object]]] = {}
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for name in workbook.sheet_names:
        sheet = workbook.get_sheet_by_name(name)
        bottom, right = sheet.end or (0, 0)
        spend((bottom + 1) * (right + 1), 0)
        grid = sheets[name] = [list[object](row) for row in sheet.to_python(False)]
        spend(0, sum(len(cell) for row in grid for cell in row if isinstance(cell, str)))
        # A merged cell stands for each that it covers, unless it is a title, alone in its row.
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
            for row in grid[top : bottom + 1]:
                cell = grid[top][left : left + 1]
                others = (row[at] for side in (range(left), range(right + 1, len(row))) for at in side)
                width = len(row[left : right + 1]) if cell and any(str(c).strip() for c in others) else 1
                spend(width, width * len(str(cell)))
                row[left : left + width] = cell * width
    return sheets


def _main(max_bytes: int) -> None:
    limits = {resource.RLIMIT_AS: MAX_MEMORY, resource.RLIMIT_CPU: MAX_SECONDS, resource.RLIMIT_CORE: 0}
    for kind, most in limits.items():
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(kind, (most, most))
    try:
        data = sys.stdin.buffer.read()
        marked = _with_errors_as_text(data, max_bytes)
        result = {"sheets": _sheets(marked or data, max_bytes), "shows_errors": marked is not None}
    except _TooLarge as error:
        result = {"problem": str(error)}
    except MemoryError:
        raise
    except BaseException as error:  # a panic in the library is no Exception
        result = {
            "problem": f"cannot be read as a workbook ({str(error)[:200]}). Save it again with no password "
            f"and within the limit of {MAX_CELLS:,} cells, with none far outside the table, or as CSV."
        }
    sys.stdout.write(json.dumps(result, default=str))


if __name__ == "__main__":
    _main(int(sys.argv[1]))
