"""Tables with a row a clip and a column a question."""

import re
from collections.abc import Collection, Iterator, Sequence

from ...serve.names import listed, name_key, shown, value_key
from ...serve.settings import is_list
from .layouts import holds_objects
from .matching import columns_lines
from .roles import ONLY_QUESTION, OTHER_SIDE, ROW_ID_NAMES, VALUE_FIELD
from .table import Table

_QUESTION_AND_PARTY = re.compile(r"(.*[^ ])(?:[:./]| ?[(\[])(self|other)[)\]]?", re.IGNORECASE)


def split_item(name: str, table: Table) -> tuple[str, str]:
    """``q_maneuver:self`` as question and party, unless a question has that very id."""
    match = None if name in table.known.ids.real else _QUESTION_AND_PARTY.fullmatch(name)
    return (match[1], match[2]) if match else (name, "")


def _is_asked(name: str, table: Table) -> bool:
    ids = table.known.ids
    # The id that we give to an unnamed question says nothing about a column of that name.
    return ids.real.keys() != {ONLY_QUESTION} and ids.knows(split_item(name, table)[0])


def id_columns(table: Table) -> list[str]:
    """The columns that may hold each row's question. A question's own id outranks our names for them."""
    names = [name for name in table.candidates("question") if not _is_asked(name, table)]
    ids = table.known.ids

    def numbers_rows(name: str) -> bool:
        unrelated = ids.real and not any(map(ids.knows, table.cells(name)))
        return name in table.named(ROW_ID_NAMES) and bool(unrelated or not _value_columns(table))

    return [name for name in names if table.chosen("question") or not numbers_rows(name)]


def _value_columns(table: Table) -> list[str]:
    names = [*table.candidates(VALUE_FIELD[table.role]), *table.named(OTHER_SIDE[table.role])]
    return [name for name in names if not _is_asked(name, table)]


def question_columns(table: Table, other_uses: Sequence[str]) -> dict[str, str] | None:
    """The question in each column that holds one; ``None`` if this is no such table.

    ``other_uses`` are columns that say something else about the clip, such as its chart.
    """
    nested = any(
        holds_objects(entry.cells.get(name)) for name in table.candidates("answers") for entry in table
    )
    if nested or id_columns(table) or any("question" in entry.implied for entry in table):
        return None
    names = [name for name in table.names if name not in table.column("clip")]
    if by_pattern := _by_pattern(table, names):
        return by_pattern
    asked = {name for name in names if _is_asked(name, table)}
    if not asked and _value_columns(table):
        return None
    used = {*asked, *other_uses}
    rest = [name for name in names if name not in used and table.is_spare(name)]
    rest = [name for name in rest if not (_is_other_side(name, asked, table) or _holds_regions(name, table))]
    if not table.known.ids.real:
        return {name: name for name in (() if other_uses else rest)}
    # A column that nobody asked about is a question if it is nearly one's id, or has a closed set of values.
    values = {value_key(cell) for name in asked for cell in table.cells(name)}
    asked |= {
        name
        for name in rest
        if table.known.ids.near_miss(split_item(name, table)[0])
        or (not other_uses and (not asked or _is_closed(table.cells(name), values)))
    }
    return {name: name for name in names if name in asked}


def _holds_regions(name: str, table: Table) -> bool:
    """A list of objects, such as boxes drawn on the video, is no answer to a closed question."""
    return any(is_list(cell) and holds_objects(cell) for cell in table.raw_cells(name))


def refuse_unread(table: Table, read: Collection[str]) -> None:
    """With no list of questions, a column that both gold and answers have may be one under a name of ours."""
    for name in table.named(table.known.unread):
        if name not in read and table.cells(name):
            raise table.error(
                f"{table.path} and the answers both have the column {shown(name)}, which may be a question. "
                "If it is, give both files a row an answer, under `clip`, `question` and `value`. "
                f"If not, {table.ignoring(name)}"
            )


def _is_closed(cells: Sequence[str], values: set[str]) -> bool:
    keys = set(map(value_key, cells))
    return bool(keys & values) or 0 < 2 * len(keys) <= len(cells)


def _by_pattern(table: Table, names: Sequence[str]) -> dict[str, str]:
    """``prediction = "{question}_pred"`` picks the columns of that form."""
    before, marked, after = (getattr(table.columns, VALUE_FIELD[table.role]) or "").partition("{question}")
    pattern = re.compile(f"{re.escape(before)}(.+){re.escape(after)}")
    found = {name: match[1] for name in names if marked and (match := pattern.fullmatch(name))}
    return {name: question for name, question in found.items() if before or after or _is_asked(name, table)}


def _phrases(name: str) -> Iterator[tuple[str, str, str]]:
    """Each run of whole words in a name, with the few that stand before it and after it."""
    gaps = [match.start() for match in re.finditer(r"[\W_]", name)]
    for start in (0, *(gap + 1 for gap in gaps[:16])):
        for end in (*gaps[-16:], len(name)):
            yield name[:start], name[start:end], name[end:]


def _is_other_side(name: str, asked: Collection[str], table: Table) -> bool:
    """Whether a column such as ``weather_gt`` is for the other role. ``weather_v2`` is refused."""
    for before, question, after in _phrases(name):
        if question not in asked:
            continue
        if name_key(before + after) in map(name_key, OTHER_SIDE[table.role]):
            return True
        if set(map(value_key, table.cells(name))) & set(map(value_key, table.cells(question))):
            lines = columns_lines(VALUE_FIELD[table.role], "{question}", f"{before}{{question}}{after}")
            raise table.error(
                f"{table.path}: both of the columns {listed([question, name])} could answer "
                f"{shown(question)}. To say which does, {lines}"
            )
    return False
