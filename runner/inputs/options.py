"""A question's values, from a list, a mapping, one cell or a column each."""

import json
import re

from ...contracts.answers import ABSTENTIONS
from ...contracts.questions import Option
from .documents import is_list, is_mapping
from .entries import Entry, as_text
from .names import name_key, shown, value_key

_OPTION_COLUMN = re.compile(r"(?:option|choice|value)(\d{1,3}|[a-z])|a(\d{1,2})|([a-h])")
_LABELLED = re.compile(r"([\w-]+)\s*=\s*(.+)", re.DOTALL)


def option_columns(entry: Entry) -> dict[str, str]:
    """The number or letter of each column that holds one value, by the column's name."""
    chosen = [name_key(name) for name in entry.fields.columns.options]
    found: dict[str, str] = {}
    for name in entry.data:
        match = _OPTION_COLUMN.fullmatch(key := name_key(name))
        if key in chosen or (match and not chosen):
            found[name] = (match[1] or match[2] or match[3]).upper() if match else str(chosen.index(key))
    return found if len(found) > 1 else {}


def read_options(entry: Entry, question: str) -> tuple[Option, ...]:
    """The values in order. One that spells an abstention is left out, since those are always offered."""
    if entry.name("values") is None and (columns := option_columns(entry)):
        codes = entry.fields.columns.option_codes
        by_column = codes == "column" or (codes == "auto" and entry.name("clip") is not None)
        cells = {code: as_text(entry.data[name]) for name, code in columns.items()}
        pairs = [(code, cell) if by_column else (cell, "") for code, cell in cells.items() if cell]
    else:
        pairs = _pairs(entry.get("values"), entry)
    options: dict[str, Option] = {}
    for code, label in pairs:
        offered = code and value_key(code) not in ABSTENTIONS
        if offered and options.setdefault(code, Option(code=code, label=label)).label != label:
            raise entry.error(f"the value {shown(code)} stands twice, with different labels. Keep one.")
    if not options:
        entry.refuse_typos("values")
        raise entry.error(
            f"question {shown(question)} has no values besides abstentions. "
            "List what may be answered under `values`, such as rain and snow."
        )
    return tuple(options.values())


def _pairs(data: object, entry: Entry) -> list[tuple[str, str]]:
    if is_mapping(data):
        return [
            _pair({"code": code, **(v if is_mapping(v) else {"label": v})}, entry) for code, v in data.items()
        ]
    if is_list(data):
        return [_pair(item, entry) for item in data]
    text = as_text(data)
    if text.startswith(("[", "{")):
        try:
            return _pairs(json.loads(text), entry)
        except (ValueError, RecursionError):
            text = text.strip("[]{}")
    if lettered := _lettered(text):
        return lettered
    separator = next((mark for mark in "\n|;,/" if mark in text), "\n")
    parts = [as_text(part) for part in text.split(separator)]
    parts = [part[1:-1] if part[:1] in ("'", '"') and part[-1] == part[0] else part for part in parts if part]
    labelled = [match for part in parts if (match := _LABELLED.fullmatch(part))]
    return [(m[1], m[2]) for m in labelled] if len(labelled) == len(parts) else [(part, "") for part in parts]


def _pair(item: object, entry: Entry) -> tuple[str, str]:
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


def _lettered(text: str) -> list[tuple[str, str]]:
    """``A. red, then blue, B. green``: only the next letter ends an option, since commas may be its own."""
    marks: list[re.Match[str]] = []
    for mark in re.finditer(r"(?<![^\s,;|])\(?([A-Z])[.)]", text):
        if mark[1] == chr(ord("A") + len(marks)):
            marks.append(mark)
    if len(marks) < 2 or marks[0].start() > 0:
        return []
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    return [(mark[1], text[mark.end() : end].strip(" \n,;|")) for mark, end in zip(marks, ends, strict=True)]
