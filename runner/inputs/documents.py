"""JSON, JSONL, TOML, CSV and workbooks as plain data."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ...contracts.errors import SetupError
from ...serve.files import decode, read_bytes, unfenced
from ...serve.names import shown
from ...serve.settings import is_list, is_mapping
from .tables import Rows, parse_table
from .workbooks import is_workbook, parse_workbook

MAX_DEPTH = 64

_SYNTAX = {".json": "json", ".jsonl": "json", ".ndjson": "json", ".jsonc": "json", ".toml": "toml"}
_JSON_START = re.compile(r'\s*(?:\{|\[\s*(?:[\[{"]|[\d,.\s]*+\])|//|/\*)')
_TOML_START = re.compile(r"(?:\s*+#.*+\n)*+\s*+(?:\[+[\w. -]+\]+\s*$|(?!sep=)[\w.-]+ *=)", re.MULTILINE)
# Strings are matched too, so that nothing inside one is touched. An unclosed one runs to the end of
# its line and an unclosed comment to the end of the file, which keeps the scan linear.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING}|[“”][^“”\"\n]*+[“”])|(?://|#).*|/\*(?s:.*?)(?:\*/|\Z)|[^\S\n]")
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")
_BETWEEN_VALUES = re.compile(r"[\s,]*")
# tomllib takes quadratic time over a key with very many dots.
_DEEP_KEY = re.compile(
    rf"""(?:^|[{{,])[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_DEPTH}}}""",
    re.MULTILINE,
)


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
    try:
        parsed = _parse_json(text, path) if syntax == "json" else Parsed(_parse_toml(text, path))
        return parsed._replace(data=_checked(parsed.data, MAX_DEPTH))
    except RecursionError as error:
        raise SetupError(f"{path} nests deeper than the limit of {MAX_DEPTH} levels. Flatten it.") from error
    except ValueError as error:
        raise SetupError(f"{path} holds a number too long to read. Put it in quotes.") from error


def _parse_toml(text: str, path: Path) -> object:
    if _DEEP_KEY.search(text):
        raise RecursionError
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        try:
            return tomllib.loads(_COMMENT.sub(_plain_toml, text))
        except tomllib.TOMLDecodeError:
            backslash = "\\" in str(error) or "hex" in str(error)
            fix = (
                "Put a path with backslashes in single quotes" if backslash else "Text needs quotes around it"
            )
            raise SetupError(f"{path} is not valid TOML: {error}. {fix}; correct that line.") from error


def _plain_toml(match: re.Match[str]) -> str:
    return match[0] if match[0].startswith("/") else _plain_json(match)


def _plain_json(match: re.Match[str]) -> str:
    """Straighten curly quotes, and blank comments and odd spaces. Lines and columns stay where they were."""
    if match[1] is None:
        return re.sub(r"[^\n]", " ", match[0])
    return match[1] if match[1].startswith('"') else f'"{match[1][1:-1]}"'


def _parse_json(text: str, path: Path) -> Parsed:
    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        data = dict(pairs)
        for key, value in pairs if len(data) < len(pairs) else ():
            if data[key] is not value and data[key] != value:
                raise SetupError(f"{path}: the key {shown(key)} stands twice in one object. Keep one.")
        return data

    decoder = json.JSONDecoder(object_pairs_hook=unique, strict=False)
    try:
        values, lines = _json_values(text, decoder)
    except json.JSONDecodeError:
        plain = _TRAILING_COMMA.sub(lambda match: match[1] or " ", _COMMENT.sub(_plain_json, text))
        try:
            values, lines = _json_values(plain, decoder)
        except json.JSONDecodeError as error:
            raise SetupError(
                f"{path}, line {error.lineno}, column {error.colno}: this is not valid JSON ({error.msg}). "
                "Check the quotes, commas and brackets there."
            ) from error
    by_line = path.suffix.lower() in (".jsonl", ".ndjson")
    if len(values) == 1 and not (by_line and is_mapping(values[0])):
        return Parsed(values[0])
    return Parsed(values, lines)


def _json_values(text: str, decoder: json.JSONDecoder) -> tuple[list[object], list[int]]:
    values: list[object] = []
    lines: list[int] = []
    counted = end = 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        lines.append((lines[-1] if lines else 1) + text.count("\n", counted, gap.end()))
        counted = gap.end()
        value, end = decoder.raw_decode(text, counted)
        values.append(value)
    return values, lines


def _checked(data: object, room: int) -> object:
    """Enforce the depth limit, and mend what escapes can hide: split Hangul and half characters."""
    if isinstance(data, str):
        return (
            data if data.isascii() else unicodedata.normalize("NFC", data.encode(errors="replace").decode())
        )
    if isinstance(data, int) and data.bit_length() > 14_000:  # TOML's hexadecimals escape Python's own limit
        raise ValueError
    if room < 0:
        raise RecursionError
    if is_mapping(data):
        return {_checked(key, room): _checked(value, room - 1) for key, value in data.items()}
    if is_list(data):
        return [_checked(value, room - 1) for value in data]
    return data
