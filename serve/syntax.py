"""JSON and TOML as people type them, within the same limits for every file."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Generator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import cast

from ..contracts.errors import SetupError
from .names import shown
from .settings import is_list, is_mapping

MAX_DEPTH = 64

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


def parse_toml(text: str, path: Path) -> dict[str, object]:
    """Raises ``SetupError``."""
    with _limits(path):
        return cast("dict[str, object]", checked(_parse_toml(text, path)))


def parse_json(text: str, path: Path) -> tuple[list[object], list[int]]:
    """The values that follow one another, and the line on which each begins. Raises ``SetupError``."""
    with _limits(path):
        values, lines = _parse_json(text, path)
        return [checked(value) for value in values], lines


@contextmanager
def _limits(path: Path) -> Generator[None]:
    try:
        yield
    except RecursionError as error:
        raise SetupError(f"{path} nests deeper than the limit of {MAX_DEPTH} levels. Flatten it.") from error
    except ValueError as error:
        raise SetupError(f"{path} holds a number too long to read. Put it in quotes.") from error


@lru_cache(maxsize=64)  # each runner reads the profiles, and ``checked`` gives its caller a copy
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


def _parse_json(text: str, path: Path) -> tuple[list[object], list[int]]:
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
    return values, lines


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


def checked(data: object, room: int = MAX_DEPTH) -> object:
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
        return {checked(key, room): checked(value, room - 1) for key, value in data.items()}
    if is_list(data):
        return [checked(value, room - 1) for value in data]
    return data
