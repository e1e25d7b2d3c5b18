"""Rows for scripts and spreadsheets."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Literal, TextIO

import msgspec

from ...serve.names import as_text
from .tables import guard_cell

# A line separator inside a string is valid JSON, but str.splitlines() would cut the row there.
_LINE_BREAKS = {0x85: "\\u0085", 0x2028: "\\u2028", 0x2029: "\\u2029"}


def write_rows(
    header: Sequence[str],
    rows: Iterable[Mapping[str, object]],
    stream: TextIO,
    format: Literal["jsonl", "csv"],
) -> None:
    """Write the columns of ``header``. No cell of the CSV can run as a formula."""
    rows = iter(rows)
    rows = chain(list(islice(rows, 1)), rows)  # so that a refusal leaves no header behind
    if format == "jsonl":
        for row in rows:
            line = msgspec.json.encode({name: row.get(name) for name in header})
            stream.write(line.decode().translate(_LINE_BREAKS) + "\n")
        return
    stream.write("\ufeff")  # Without this mark Excel takes the system's encoding, and garbles Korean.
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows([_cell(row.get(name)) for name in header] for row in rows)


def _cell(value: object) -> str:
    if isinstance(value, str):
        return guard_cell(re.sub(r"\r\n?", "\n", value.replace("\0", "")))
    if value is None or isinstance(value, int | float):
        return str(value) if isinstance(value, float) and as_text(value) else as_text(value)
    return msgspec.json.encode(value).decode()
