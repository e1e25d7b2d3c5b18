"""JSON, JSONL, TOML, CSV and workbooks as plain data."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...serve.files import decode, read_bytes, unfenced
from ...serve.settings import is_mapping
from ...serve.syntax import parse_json, parse_toml
from .tables import Rows, parse_table
from .workbooks import is_workbook, parse_workbook

_SYNTAX = {".json": "json", ".jsonl": "json", ".ndjson": "json", ".jsonc": "json", ".toml": "toml"}
_JSON_START = re.compile(r'\s*(?:\{|\[\s*(?:[\[{"]|[\d,.\s]*+\])|//|/\*)')
_TOML_START = re.compile(r"(?:\s*+#.*+\n)*+\s*+(?:\[+[\w. -]+\]+\s*$|(?!sep=)[\w.-]+ *=)", re.MULTILINE)


class Parsed(NamedTuple):
    data: object
    lines: list[int] | None = None
    """Where each entry begins, when the file is a list with an entry a line."""
    is_table: bool = False
    sheet: str = ""
    legacy_encoding: str = ""


def read_document(path: Path) -> object:
    """A file as plain data. JSONL and tables give a list, with an object a line. Raises ``SetupError``."""
    return load_document(path).data


def load_document(
    path: Path, is_known: Callable[[str], bool] | None = None, sheet: str | None = None
) -> Parsed:
    """``is_known`` tells a table's header from the title rows above it."""
    data, path = read_bytes(path), Path(path)
    if is_workbook(data):
        name, rows = parse_workbook(data, str(path), is_known, sheet)
        return _of_rows(rows)._replace(sheet=name)
    text, encoding = decode(data, path)
    return parse_document(unfenced(text), path, is_known)._replace(legacy_encoding=encoding)


def _of_rows(rows: Rows) -> Parsed:
    return Parsed([row for _, row in rows], [number for number, _ in rows], is_table=True)


def syntax_of(text: str, path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return "table"
    return _SYNTAX.get(suffix) or (
        "json" if _JSON_START.match(text) else "toml" if _TOML_START.match(text) else "table"
    )


def parse_document(text: str, path: Path, is_known: Callable[[str], bool] | None = None) -> Parsed:
    syntax = syntax_of(text, path)
    if syntax == "table":
        return _of_rows(parse_table(text, str(path), is_known))
    if syntax == "toml":
        return Parsed(parse_toml(text, path))
    values, lines = parse_json(text, path)
    by_line = path.suffix.lower() in (".jsonl", ".ndjson")
    if len(values) == 1 and not (by_line and is_mapping(values[0])):
        return Parsed(values[0])
    return Parsed(values, lines)
