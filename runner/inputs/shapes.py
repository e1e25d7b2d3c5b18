"""Opening a file as a table. Its shape comes from the files in ``presets/``, chosen by its header."""

import functools
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from ...contracts.base import Settings
from ...contracts.errors import SetupError
from ...contracts.gold import Columns
from ...serve.files import is_readable_file
from ...serve.names import as_text, name_key, shown, suggestion, value_key
from ...serve.settings import convert, is_list, is_mapping
from .documents import Parsed, load_document, read_document
from .known import Known
from .layouts import Flattener, Misfit, Record, holds_objects
from .matching import columns_lines
from .roles import AUTHOR_NAMES, CLIP_NAMES, FIELDS, OTHER_SIDE, Role
from .table import Table, chosen_names, header_key, typed_clip

_PLAIN = "plain"
_NAMING = tuple(dict.fromkeys(field for fields in FIELDS.values() for field in fields))


class Shape(Settings, frozen=True):
    """One ``[[shapes]]`` entry of a preset."""

    roles: tuple[Role, ...] = ("questions", "gold", "answers")
    header: tuple[str, ...] = ()
    """Columns that the records must have. ``a|b`` is either, and ``@clip`` any name of that field."""
    by_keys: bool = False
    """Its header proves little, so it gives way to a later shape unless its keys are known clips."""
    named_by_file: bool = False
    """The file is about the clip that it is named after, as in a gold folder."""
    columns: Columns = Columns()


class _Preset(Settings, frozen=True):
    shapes: tuple[Shape, ...]


@functools.cache
def presets() -> dict[str, tuple[Shape, ...]]:
    """By name, in the order tried: the plain shapes come last."""
    paths = sorted(Path(__file__).with_name("presets").glob("*.toml"), key=lambda p: (p.stem == _PLAIN, p))
    return {p.stem: msgspec.convert(tomllib.loads(p.read_text("utf-8")), _Preset).shapes for p in paths}


def load_columns(source: str | Path | Columns | None) -> Columns:
    """A preset by name, or a file with the mapping: whole, or as an experiment's ``[columns]`` table."""
    if source is None or isinstance(source, Columns):
        return source or Columns()
    named = {name_key(name): shapes for name, shapes in presets().items() if name != _PLAIN}
    if isinstance(source, str) and name_key(source) in named:
        # What differs between a preset's shapes is left to each file's header.
        first, *rest = (msgspec.structs.asdict(shape.columns) for shape in named[name_key(source)])
        return Columns(**{key: value for key, value in first.items() if all(r[key] == value for r in rest)})
    if not (Path(source).suffix or is_readable_file(source)):
        hint = suggestion(str(source), presets().keys() - {_PLAIN})
        raise SetupError(f"{shown(str(source))} is no preset of columns. {hint}")
    data = read_document(Path(source))
    return convert(data.get("columns", data) if is_mapping(data) else data, Columns, str(source))


def open_table(path: Path, role: Role, columns: Columns, known: Known, clip: str | None = None) -> Table:
    """``clip`` is the one that the file is named after. Raises ``SetupError``."""
    path = Path(path)
    shapes = [shape for shapes in presets().values() for shape in shapes if role in shape.roles]
    names = {*OTHER_SIDE[role], *(alias for aliases in FIELDS[role].values() for alias in aliases)}
    names.update(_all_chosen(columns), (name for shape in shapes for name in shape.header if "@" not in name))
    keys = set(map(name_key, names))
    document = load_document(path, lambda name: header_key(name) in keys, columns.sheet)
    unsure: list[Table] = []
    for shape, table in _fitting(path, document, role, shapes, columns, known, clip):
        if not shape.by_keys or any(known.clips.knows(typed_clip(entry)) for entry in table):
            return _filtered(table)
        unsure.append(table)
    data = document.data
    lists = [key for key in data if holds_objects(data[key])] if is_mapping(data) else []
    # Keys above lists of rows that name their own clips are no clips.
    if unsure and not (
        unsure[0].candidates("clip") and is_mapping(data) and any(map(is_list, data.values()))
    ):
        return _filtered(unsure[0])
    if lists and not columns.layout:
        raise SetupError(
            f"{path}: it is unclear where the rows are. To say so, {columns_lines('layout', *lists)}"
        )
    # The reader of the role then says which field is missing.
    return _filtered(_table(path, document, role, columns, known))


def _fitting(
    path: Path,
    document: Parsed,
    role: Role,
    shapes: Sequence[Shape],
    columns: Columns,
    known: Known,
    clip: str | None,
) -> Iterator[tuple[Shape, Table]]:
    """The user's layout is tried first. Since one mapping serves several files, it need not fit."""
    for layout in dict.fromkeys([columns.layout, None]):
        for shape in shapes:
            merged = _overlaid(shape.columns, columns, layout or shape.columns.layout)
            if (document.is_table and merged.layout) or (shape.named_by_file and (clip is None or layout)):
                continue
            try:
                table = _table(path, document, role, merged, known)
            except Misfit:
                continue
            if shape.named_by_file:
                table.records = [each._replace(implied={"clip": clip or ""}) for each in table.records]
            if table.records and all(
                any(_has(table, name) for name in names.split("|")) for names in shape.header
            ):
                yield shape, table


def _has(table: Table, name: str) -> bool:
    if name.startswith("@"):
        return bool(table.candidates(name[1:]))
    return name_key(name) in map(header_key, table.header)


def _overlaid(preset: Columns, own: Columns, layout: str | None) -> Columns:
    """The user's settings over the preset's."""
    default = msgspec.structs.asdict(Columns())
    changes = {name: value for name, value in msgspec.structs.asdict(own).items() if value != default[name]}
    changes |= {"ignore": (*preset.ignore, *own.ignore), "only": preset.only | own.only, "layout": layout}
    return msgspec.structs.replace(preset, **changes)


def _all_chosen(columns: Columns) -> list[str]:
    return [*(name for field in _NAMING for name in chosen_names(columns, field)), *columns.only]


def _table(path: Path, document: Parsed, role: Role, columns: Columns, known: Known) -> Table:
    chosen = _all_chosen(columns)
    inherited = {name_key(name.partition(".")[0]) for name in (*CLIP_NAMES, *AUTHOR_NAMES, *chosen)}
    inherited -= set(map(name_key, re.split(r"[.|]", columns.layout or "")))
    ignored = set(map(name_key, columns.ignore))
    flattener = Flattener(
        is_inherited=lambda key: name_key(key) in inherited,
        is_ignored=lambda key: name_key(key) in ignored,
        is_clip=known.clips.knows,
        separator=columns.key_separator,
    )
    source = f"{path}, sheet {shown(document.sheet)}" if document.sheet else str(path)
    records = flattener.records(document.data, columns.layout or "", source, document.lines)
    if paths := [name for name in chosen if "." in name and not document.is_table]:
        records = [record._replace(cells=_reached(record, paths) | record.cells) for record in records]
    return Table(path, role, columns, records, known, document.data, document.legacy_encoding)


def _reached(record: Record, paths: Sequence[str]) -> dict[str, object]:
    """A name such as ``data.video`` goes into an object."""
    found: dict[str, object] = {}
    for path in paths:
        *outer, last = path.split(".")
        data: object = record.cells
        for key in outer:
            data = data.get(key) if is_mapping(data) else None
        if is_mapping(data) and last in data:
            found[path] = data[last]
    return found


def _filtered(table: Table) -> Table:
    for wanted, text in table.columns.only.items():
        for name in table.named([wanted]):
            kept = [
                r for r in table.records if value_key(as_text(r.cells.get(name, text))) == value_key(text)
            ]
            if not kept:
                hint = suggestion(text, table.cells(name))
                raise table.error(f"{table.path}: no row has {shown(text)} under {shown(name)}. {hint}")
            table.keep(kept)
    return table
