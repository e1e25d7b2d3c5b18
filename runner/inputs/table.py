"""A file's records, and which column fills each field. That is decided once, for the whole file."""

import dataclasses
import functools
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ...contracts.base import group_by
from ...contracts.errors import SetupError
from ...contracts.gold import Columns
from ...serve.names import as_number, as_text, listed, name_key, near_miss, shown, value_key
from ...serve.settings import is_list, is_mapping
from .clip_ids import clip_key
from .known import Known
from .layouts import Record
from .matching import columns_lines
from .roles import BOOKKEEPING, FIELDS, OTHER_SIDE, ROW_ID_NAMES, TRUTH_NAMES, Role
from .tables import refuse_formula


@functools.lru_cache(maxsize=1024)
def header_key(name: str) -> str:
    """A header may end in a hint for the person who fills it in, as ``contact_t (seconds)`` does."""
    return name_key(name.partition("(")[0] if name.endswith(")") else name)


def chosen_names(columns: Columns, field: str) -> list[str]:
    """What ``[columns]`` calls a field. ``a|b`` tries one and then the other."""
    name: str | None = getattr(columns, field, None)
    return list(dict.fromkeys([name, *name.split("|")])) if name else []


@dataclasses.dataclass
class Table:
    path: Path
    role: Role
    columns: Columns
    records: Sequence[Record]
    known: Known
    document: object = None
    """The whole file, for what stands outside its records."""
    legacy_encoding: str = ""
    _filled_by: dict[str, list[str]] = dataclasses.field(default_factory=dict[str, list[str]], init=False)

    def __iter__(self) -> Iterator["Entry"]:
        return (Entry(self, *record) for record in self.records)

    @functools.cached_property
    def header(self) -> list[str]:
        return list(dict.fromkeys(name for record in self.records for name in record.cells))

    @functools.cached_property
    def names(self) -> list[str]:
        """The columns, less those to ignore."""
        ignored = set(map(name_key, self.columns.ignore))
        return [name for name in self.header if name_key(name) not in ignored]

    def named(self, aliases: Iterable[str]) -> list[str]:
        return [name for key in dict.fromkeys(map(name_key, aliases)) for name in self._by_key.get(key, ())]

    @functools.cached_property
    def _by_key(self) -> dict[str, list[str]]:
        return group_by(self.names, header_key)

    def chosen(self, field: str) -> list[str]:
        """The column that ``[columns]`` gives the field, if this file has it."""
        for name in chosen_names(self.columns, field):
            if found := [name] if name in self.names else self.named([name]):
                return found
        return []

    def candidates(self, field: str) -> list[str]:
        """The columns whose names suit the field: by the user's name for it, or else by ours."""
        if found := self.chosen(field):
            return found
        aliases = FIELDS[self.role].get(field, (field,))
        if field == "prediction":  # one mapping serves gold and answers that have the same header
            aliases += tuple(set(chosen_names(self.columns, "value")) - set(TRUTH_NAMES))
        # A wording may serve as its question's id.
        return [name for name in self.named(aliases) if field == "question" or name not in self._taken]

    @functools.cached_property
    def _taken(self) -> set[str]:
        return {name for field in FIELDS[self.role] for name in self.chosen(field)}

    def is_spare(self, name: str) -> bool:
        """Whether a column's name suits no field, and says nothing of what it holds."""
        return name not in self._spoken_for

    @functools.cached_property
    def _spoken_for(self) -> set[str]:
        names = {name for field in FIELDS[self.role] for name in self.candidates(field)}
        usual = (alias for aliases in FIELDS[self.role].values() for alias in aliases)
        return names | {*self.named([*usual, *OTHER_SIDE[self.role], *BOOKKEEPING, *self.columns.only])}

    def column(self, field: str) -> list[str]:
        """The columns that fill a field: several only where they agree. Raises ``SetupError``."""
        if field not in self._filled_by:
            self.bind(field, self.candidates(field))
        return self._filled_by[field]

    def bind(self, field: str, names: Sequence[str]) -> None:
        """Fill the field from these columns, of which no two may tell different stories."""
        if field in ("clip", "question"):
            names = self._identifying(field, names)
        key = clip_key if field == "clip" else value_key
        for other in names[1:]:
            pairs = {(key(a), key(b)) for a, b in self._side_by_side(names[0], other)}
            if any(a != b for a, b in pairs) and not _name_the_same(field, pairs):
                raise self.ambiguous(field, names)
        self._filled_by[field] = list(names)

    def _identifying(self, field: str, names: Sequence[str]) -> Sequence[str]:
        """Of several columns of ids, those that name something known."""
        matcher = self.known.clips if field == "clip" else self.known.ids
        if len(names) > 1 and matcher.real:
            names = [name for name in names if any(map(matcher.knows, self.cells(name)))] or names
        return [name for name in names if name not in self.named(ROW_ID_NAMES)] or names

    def _side_by_side(self, one: str, other: str) -> Iterator[tuple[str, str]]:
        both = (cells for cells in self._rows_with.get(other, ()) if one in cells)
        return ((as_text(cells[one]), as_text(cells[other])) for cells in both)

    def cells(self, name: str) -> list[str]:
        """A column's filled cells."""
        return [text for cell in self.raw_cells(name) if (text := as_text(cell))]

    def raw_cells(self, name: str) -> Iterator[object]:
        return (cells[name] for cells in self._rows_with.get(name, ()))

    @functools.cached_property
    def _rows_with(self) -> dict[str, list[dict[str, object]]]:
        rows: defaultdict[str, list[dict[str, object]]] = defaultdict(list)
        for record in self.records:
            for name in record.cells:
                rows[name].append(record.cells)
        return rows

    def keep(self, records: Sequence[Record]) -> None:
        """Drop the other records. The columns stay those of the whole file."""
        self.records = records
        vars(self).pop("_rows_with", None)

    def ambiguous(self, field: str, names: Sequence[str]) -> SetupError:
        what = {"value": "the right answer", "prediction": "the model's answer"}.get(field, f"the `{field}`")
        return self.error(
            f"{self.path}: each of the columns {listed(names)} could be {what}, and they differ. "
            f"To say which is, {columns_lines(field, *names)}"
        )

    def refuse_typos(self, *fields: str) -> None:
        """A field that may be left out must not be lost to a slip of the finger."""
        for wanted in (chosen for field in fields for chosen in chosen_names(self.columns, field) or [field]):
            spare = [name for name in self.names if self.is_spare(name) and not self.known.ids.knows(name)]
            if not self.named([wanted]) and (typo := near_miss(wanted, spare)):
                raise self.error(
                    f"{self.path}: {shown(typo)} is not a field. Did you mean {shown(wanted)}? "
                    f"If not, {self.ignoring(typo)}"
                )

    def ignoring(self, *names: str | None) -> str:
        """The lines that pass over these columns, as well as those that are passed over already."""
        return columns_lines("ignore", [*self.columns.ignore, *names])

    def error(self, message: str) -> SetupError:
        if self.legacy_encoding:
            message = (
                f"{self.path} was read as {self.legacy_encoding}; if its text looks garbled below, "
                f"save it as UTF-8, or give the workbook itself.\n{message}"
            )
        return SetupError(message)


def _name_the_same(field: str, pairs: set[tuple[str, str]]) -> bool:
    """Whether two columns are two ways to name things, such as a clip's number and its file."""
    first, second = {a for a, _ in pairs}, {b for _, b in pairs}
    if field not in ("clip", "question") or first & second:
        return False
    return field == "question" or len(first) == len(second) == len(pairs)


class Entry(NamedTuple):
    """One record, read by field."""

    table: Table
    where: str
    cells: dict[str, object]
    implied: Mapping[str, str]

    def name(self, field: str) -> str | None:
        for name in self.table.column(field):
            if name in self.cells:
                return name
        return None

    def get(self, field: str) -> object:
        if field in self.implied:
            return self.implied[field]
        name = self.name(field)
        return None if name is None else self.cell(name)

    def cell(self, name: str) -> object:
        refuse_formula(self.cells.get(name), self.where, name)
        return self.cells.get(name)

    def text(self, field: str) -> str:
        cell = self.get(field)
        if is_list(cell) and len(cell) <= 1:
            cell = next(iter(cell), None)
        if is_mapping(cell) or is_list(cell):
            raise self.error(f"{shown(self.name(field) or field)} holds several values. Give one.")
        return as_text(cell)

    def required(self, field: str) -> str:
        if text := self.text(field):
            return text
        raise self.missing(field)

    def number(self, field: str) -> float | None:
        return self.as_number(self.text(field), field)

    def as_number(self, text: str, field: str) -> float | None:
        """Also reads ``4.5 s``, ``30%`` and ``0:04.5``."""
        if text.casefold() in ("", "-", "?", "na", "n/a", "nan", "null", "none", "unknown"):
            return None
        total = 0.0
        for part in text.removesuffix("sec").rstrip("s초%").split(":"):
            if (number := as_number(part)) is None:
                raise self.error(f"{shown(text)} under `{field}` is not a number. Write it like 4.5.")
            total = total * 60 + number
        return total if math.isfinite(total) else None

    def error(self, message: str) -> SetupError:
        return self.table.error(f"{self.where}: {message}")

    def missing(self, field: str) -> SetupError:
        if name := self.name(field):
            return self.error(f"{shown(name)} is empty. Fill it in, or remove the entry.")
        spare = [name for name in self.cells if self.table.is_spare(name)][:12]
        spare[:0] = self.table.named(ROW_ID_NAMES) if field == "clip" else ()
        wanted = next(iter(chosen_names(self.table.columns, field)), field)
        return self.error(
            f"there is no `{wanted}` among {listed(self.cells, 12)}. "
            + (f"Rename its column, or {columns_lines(field, *spare)}" if spare else "Add it.")
        )


def typed_clip(entry: Entry) -> str:
    """The clip's name, as the file means it."""
    name, table = entry.required("clip"), entry.table
    if table.columns.clip_prefix:
        try:
            prefix = re.match(table.columns.clip_prefix, name)
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise SetupError(f"`clip_prefix` is no regular expression ({error}). Correct it.") from error
        if prefix:
            is_url = "?" in prefix[0] or "://" in prefix[0]
            name = unquote(name[prefix.end() :]) if is_url else name[prefix.end() :]
    if table.columns.relative and os.path.isfile(table.path.parent / name):
        return f"{table.path.absolute().parent.name}/{name}"
    return name
