"""A question's options, from a list, a mapping, one cell or a column each."""

import json
import re
from itertools import chain
from string import ascii_uppercase

from ...contracts.questions import Option
from ...serve.names import as_text, listed, name_key, shown
from ...serve.settings import is_list, is_mapping
from ...serve.syntax import checked
from .matching import columns_lines
from .table import Entry, Table

_OPTION_WORDS = ("option", "opt", "choice")
_OPTION_COLUMN = re.compile(r"(option|opt|choice|value)(\d{1,3}|[a-z])|(a)(\d{1,2})|()([a-z])")
_LABELLED = re.compile(r"([\w-]+)\s*=\s*(.+)", re.DOTALL)
_QUOTED = re.compile(r"""[\s,]*+(?:'((?:[^'\\]|\\.)*+)'|"((?:[^"\\]|\\.)*+)"|(-?\d[\d.]*+)(?![^\s,]))""")
_LETTER_MARK = re.compile(r"(?<![^\s,;|])\(?([A-Z])[.):]")

_Pair = tuple[str, str]


def option_columns(table: Table) -> dict[str, str]:
    """The number or letter of each column that holds one option, by the column's name, in their order."""
    if len(chosen := table.named(table.columns.options)) > 1:
        return {name: _column_code(name)[1] or str(place) for place, name in enumerate(chosen)}
    families: dict[str, dict[str, str]] = {}
    for name in table.names:
        family, code = _column_code(name)
        if code and table.is_spare(name):
            families.setdefault(family, {})[name] = code
    # Columns such as x and y are no options.
    found = [each for family, each in families.items() if len(each) > 1 and (family or "A" in each.values())]
    if not found:
        return {}
    columns = dict(sorted(found[0].items(), key=lambda column: (len(column[1]), column[1])))
    letters = "".join(code for code in columns.values() if code.isalpha())
    strays = [name for family in _OPTION_WORDS for name in families.get(family, ()) if name not in columns]
    if strays or len(found) > 1 or not ascii_uppercase.startswith(letters):
        choices = [*map(list, found)] if len(found) > 1 or not strays else [[*columns, *strays], [*columns]]
        raise table.error(
            f"{table.path}: it is unclear which of {listed(dict.fromkeys(chain(*choices)))} are options. "
            f"To list just those, {columns_lines('options', *choices)}"
        )
    return columns


def _column_code(name: str) -> _Pair:
    match = _OPTION_COLUMN.fullmatch(name_key(name))
    family, code = [part for part in match.groups() if part is not None] if match else ("", "")
    return family, code.upper()


def read_options(entry: Entry, columns: dict[str, str]) -> tuple[Option, ...]:
    """The options in order; ``columns`` is from ``option_columns``. Empty if the entry lists none."""
    codes = entry.table.columns.option_codes
    cells = {code: text for name, code in columns.items() if (text := as_text(entry.cell(name)))}
    pairs = _pairs(entry.get("values"), entry)
    if pairs and cells:
        ignored = entry.table.columns.ignore
        choices = [*ignored, entry.name("values")], [*ignored, *columns]
        raise entry.error(
            f"it has options both under {shown(entry.name('values') or '')} and in columns of their own. "
            f"To pass over one of the two, {columns_lines('ignore', *choices)}"
        )
    if cells:
        by_column = codes == "column" or (codes == "auto" and bool(entry.text("clip")))
        pairs = [(code, cell) if by_column else (cell, "") for code, cell in cells.items()]
    if codes == "letter" and len(pairs) <= len(ascii_uppercase):
        pairs = [
            (letter, label or code) for letter, (code, label) in zip(ascii_uppercase, pairs, strict=False)
        ]
    options: dict[str, Option] = {}
    for code, label in pairs:
        if code and options.setdefault(code, Option(code=code, label=label)).label != label:
            raise entry.error(f"the value {shown(code)} stands twice, with different labels. Keep one.")
    return tuple(options.values())


def _pairs(data: object, entry: Entry) -> list[_Pair]:
    if is_mapping(data):
        return [
            _pair({"code": code, **(v if is_mapping(v) else {"label": v})}, entry) for code, v in data.items()
        ]
    if is_list(data):
        pairs = [_pair(item, entry) for item in data]
        marks = [None if label else _LETTER_MARK.match(code) for code, label in pairs]
        if len(pairs) > 1 and [mark and mark[1] for mark in marks] == list(ascii_uppercase[: len(pairs)]):
            return [(mark[1], mark.string[mark.end() :].strip()) for mark in marks if mark]
        return pairs
    return _in_cell(as_text(data), entry) if as_text(data) else []


def _in_cell(text: str, entry: Entry) -> list[_Pair]:
    text = array[1] if (array := re.fullmatch(r"array\((\[.*\])[^\]]*\)", text, re.DOTALL)) else text
    if text[0] + text[-1] in ("[]", "{}", "()"):
        try:
            return _pairs(checked(json.loads(text)), entry)
        except (ValueError, RecursionError):
            if printed := printed_list(text):
                return _pairs(printed, entry)
            if text[0] != "(" and text[1:].lstrip()[0] in "'\"":
                raise entry.error(
                    f"the list {shown(text)} cannot be read whole. Write it like rain|snow."
                ) from None
            text = text if text[0] == "(" else text[1:-1]
    if lettered := _lettered(text):
        return lettered
    separator = next((mark for mark in "\n|;,/" if mark in text), None)
    if separator is None:
        raise entry.error(f"{shown(text)} is only one value. Put | between the values, as in rain|snow.")
    parts = [as_text(part) for part in text.split(separator)]
    parts = [part[1:-1] if part[:1] in ("'", '"') and part[-1] == part[0] else part for part in parts if part]
    labelled = [match for part in parts if (match := _LABELLED.fullmatch(part))]
    return [(m[1], m[2]) for m in labelled] if len(labelled) == len(parts) else [(part, "") for part in parts]


def printed_list(text: str) -> list[str]:
    """The items of a list as Python, NumPy or Label Studio prints it; empty if the text is anything else."""
    text = choices[1] if (choices := re.fullmatch(r'\{"choices": ?(.*)\}', text)) else text
    inside = text[1:-1] if text[:1] + text[-1:] in ("[]", "{}", "()") else ""
    items: list[str] = []
    end = 0
    while match := _QUOTED.match(inside, end):
        items.append(re.sub(r"\\(['\"\\])", r"\1", match[1] or match[2] or match[3] or ""))
        end = match.end()
    return [] if inside[end:].strip(", \n") else items


def _pair(item: object, entry: Entry) -> _Pair:
    code, label = item, None
    if is_mapping(item):
        named = {name_key(key): value for key, value in item.items()}
        label = next((named[key] for key in ("label", "text", "description") if key in named), None)
        code = next((named[key] for key in ("code", "value", "id", "name") if key in named), label)
    elif is_list(item) and len(item) == 2:
        code, label = item
    if any(is_mapping(part) or is_list(part) for part in (code, label)) or (
        code is None and item is not None
    ):
        raise entry.error('a value is neither text nor like {"code": "rain", "label": "Rain"}. Correct it.')
    return as_text(code), as_text(label)


def _lettered(text: str) -> list[_Pair]:
    """``A. red, then blue, B. green``. Commas may be an option's own, so only a later letter ends it."""
    marks: list[re.Match[str]] = []
    for mark in _LETTER_MARK.finditer(text):
        due = chr(ord(marks[-1][1]) + 1) if marks else "A"
        after_separator = text[max(0, mark.start() - 4) : mark.start()].rstrip(" ").endswith(tuple(",;|\n"))
        if mark[1] == due or (marks and mark[1] > due and after_separator):
            marks.append(mark)
    if len(marks) < 2 or marks[0].start() > 0:
        return []
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    return [(mark[1], text[mark.end() : end].strip(" \n,;|")) for mark, end in zip(marks, ends, strict=True)]
