"""The entries of a questions, answers or gold file, with each field under our own name for it."""

import difflib
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ...contracts.errors import SetupError
from ...contracts.gold import Columns
from .conversion import as_number, convert
from .documents import is_list, is_mapping, parse_document, read_document, read_unfenced
from .names import listed, name_key, shown, suggestion, tidy

ALIASES: dict[str, tuple[str, ...]] = {
    "clip": ("clip", "clip_id", "video_id", "video", "video_name", "vid_filename", "file_name", "file"),
    "question": ("question_id", "qid", "question", "id", "record_id"),
    "text": ("text", "question_text", "q_body", "question", "prompt"),
    "values": ("values", "options", "choices", "domain", "allowed_values"),
    "party": ("party",),
    "status": ("status",),
    "value": ("value", "gold", "gt", "answer", "label"),
    "prediction": ("prediction", "predicted", "pred"),
    "group": ("group", "category", "question_type", "q_type"),
    "evidence_start": ("evidence_start",),
    "evidence_end": ("evidence_end",),
    "answers": ("answers", "rows"),
    "chart": ("review_leaf", "gold_leaf", "gold_chart", "chart", "leaf"),
    "equivalent_charts": ("equivalent_charts", "equivalent_leaves"),
    "fault_share": ("fault_share",),
    "remark": ("remark", "remarks"),
    "excluded": ("layer2_exclude", "excluded", "exclude"),
    "review_class": ("review_class",),
}
"""The names tried for each field, in order, when ``Columns`` gives none."""

PRESETS = {
    "nextqa": Columns(
        clip="video",
        question="qid",
        text="question",
        value="answer",
        group="type",
        options=("a0", "a1", "a2", "a3", "a4"),
        groups={"C*": "causal", "T*": "temporal", "D*": "descriptive"},
    )
}


def load_columns(source: str | Path | None) -> Columns:
    """A preset by name, or a file with the mapping: whole, or as an experiment's ``[columns]`` table."""
    if source is None:
        return Columns()
    if isinstance(source, str) and name_key(source) in PRESETS:
        return PRESETS[name_key(source)]
    if not Path(source).suffix:
        raise SetupError(f"{shown(str(source))} is no preset of columns. {suggestion(str(source), PRESETS)}")
    data = read_document(Path(source))
    return convert(data.get("columns", data) if is_mapping(data) else data, Columns, str(source))


def as_text(data: object) -> str:
    """A scalar as a person would type it. Missing values are empty."""
    if isinstance(data, str):
        return tidy(data)
    if data is None or (isinstance(data, float) and math.isnan(data)):
        return ""
    if isinstance(data, bool):
        return str(data).lower()
    return str(int(data) if isinstance(data, float) and data.is_integer() else data)


def _header_key(name: str) -> str:
    """A header may end in a hint for the person who fills it in, as ``contact_t (seconds)`` does."""
    return name_key(name.partition("(")[0] if name.endswith(")") else name)


class Fields:
    """Which names each field may have in one file."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.chosen = {field: name for field in ALIASES if (name := getattr(columns, field))}
        taken = set(map(name_key, self.chosen.values()))
        # Our own names stay as a fallback, so that one mapping serves the user's files and our exports.
        self._keys = {
            field: ([name_key(self.chosen[field])] if field in self.chosen else [])
            + [key for key in map(name_key, names) if key not in taken or field == "question"]
            for field, names in ALIASES.items()
        }
        self._known = {key for keys in self._keys.values() for key in keys}
        self._headers: dict[tuple[str, ...], Header] = {}

    def is_known(self, name: str) -> bool:
        return _header_key(name) in self._known

    def header(self, names: Iterable[str]) -> "Header":
        """Entries with the same names share one, so that a long file works them out once."""
        names = tuple(names)
        return self._headers.get(names) or self._headers.setdefault(names, Header(names, self))

    def keys(self, field: str) -> list[str]:
        return self._keys.get(field) or [name_key(field)]


class Header:
    """The names in an entry."""

    def __init__(self, names: tuple[str, ...], fields: Fields) -> None:
        self._fields = fields
        self._by_key: dict[str, list[str]] = {}
        for name in names:
            self._by_key.setdefault(_header_key(name), []).append(name)
        self._names: dict[str, list[str]] = {}
        self._typos: dict[str, str | None] = {}

    def names(self, field: str) -> list[str]:
        """Those that may hold the field, best first."""
        if field not in self._names:
            self._names[field] = [n for key in self._fields.keys(field) for n in self._by_key.get(key, ())]
        return self._names[field]

    def typo_of(self, field: str) -> str | None:
        if field not in self._typos:
            strangers = [key for key in self._by_key if len(key) < 100 and not self._fields.is_known(key)]
            close = difflib.get_close_matches(name_key(field), strangers, n=1, cutoff=0.8)
            self._typos[field] = self._by_key[close[0]][0] if close and not self.names(field) else None
        return self._typos[field]


@dataclass(frozen=True)
class Entry:
    """One row or object of a file. ``where`` names its place for a message."""

    where: str
    data: dict[str, object]
    fields: Fields

    @functools.cached_property
    def header(self) -> Header:
        return self.fields.header(self.data)

    def name(self, field: str) -> str | None:
        names = self.header.names(field)
        return names[0] if names else None

    def get(self, field: str) -> object:
        name = self.name(field)
        return None if name is None else self.data[name]

    def text(self, field: str) -> str:
        value = self.get(field)
        if is_mapping(value) or is_list(value):
            raise self.error(f"{shown(self.name(field) or field)} holds several values. Give one.")
        return as_text(value)

    def number(self, field: str) -> float | None:
        """Also reads ``4.5 s``, ``30%`` and ``0:04.5``."""
        text = self.text(field)
        if text.casefold() in ("", "-", "?", "na", "n/a", "nan", "null", "none", "unknown"):
            return None
        total = 0.0
        for part in text.removesuffix("sec").rstrip("s초%").split(":"):
            if (number := as_number(part)) is None:
                raise self.error(f"{shown(text)} under `{field}` is not a number. Write it like 4.5.")
            total = total * 60 + number
        return total if math.isfinite(total) else None

    def refuse_typos(self, *fields: str) -> None:
        """A field that may be left out must not be lost to a slip of the finger."""
        for field in fields:
            if typo := self.header.typo_of(field):
                raise self.error(f"{shown(typo)} is not a field. Did you mean {shown(field)}?")

    def child(self, place: str, data: dict[str, object]) -> "Entry":
        return Entry(f"{self.where}, {place}", data, self.fields)

    def error(self, message: str) -> SetupError:
        return SetupError(f"{self.where}: {message}")

    def missing(self, field: str) -> SetupError:
        if name := self.name(field):
            return self.error(f"{shown(name)} is empty. Fill it in, or remove the entry.")
        wanted = self.fields.chosen.get(field, ALIASES[field][0])
        return self.error(
            f"there is no `{wanted}` among {listed(self.data, 12)}. "
            f"Rename the field, or give its name as `{field}` under [columns]."
        )

    def children(self, data: object) -> list["Entry"]:
        """The objects in a list that this entry holds."""
        return _listed_entries([] if data in (None, "") else data, None, self.where, self.fields)

    def with_field(self, field: str, value: object) -> "Entry":
        """This entry, with a field that its place in the file implies, unless it states its own."""
        if self.name(field) is not None:
            return self
        name = self.fields.chosen.get(field, ALIASES[field][0])
        return Entry(self.where, {name: value, **self.data}, self.fields)


def read_entries(path: Path, columns: Columns) -> list[Entry]:
    """An entry for each row of a table or list. A file that is one object gives one entry."""
    fields = Fields(columns)
    data, lines = parse_document(read_unfenced(path), Path(path), fields.is_known)
    entries = _listed_entries(data, lines, str(path), fields)
    if entries and columns == Columns():
        header = set(map(name_key, entries[0].data))
        for preset in PRESETS.values():
            fields = Fields(preset)
            if header >= {*fields.chosen.values(), *preset.options}:
                return [Entry(entry.where, entry.data, fields) for entry in entries]
    return entries


def _listed_entries(data: object, lines: list[int] | None, source: str, fields: Fields) -> list[Entry]:
    if is_mapping(data):
        return [Entry(source, data, fields)]
    if not is_list(data):
        raise SetupError(
            f"{source}: {shown(as_text(data))} is not a list of entries. Give a list of objects."
        )
    header = [as_text(name) for name in data[0]] if data and is_list(data[0]) else None
    entries: list[Entry] = []
    for index, item in list(enumerate(data))[0 if header is None else 1 :]:
        where = f"{source}, line {lines[index]}" if lines else f"{source}, entry {index + 1}"
        if header is not None and is_list(item) and len(item) == len(header):
            item = dict(zip(header, item, strict=True))
        if not is_mapping(item):
            raise SetupError(f"{where}: this is not an object with named fields. Correct or remove it.")
        entries.append(Entry(where, item, fields))
    return entries
