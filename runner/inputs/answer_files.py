"""What can be told of a file of answers before its gold is read: its names, runs and tags."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...contracts.base import group_by
from ...contracts.errors import SetupError
from ...contracts.gold import Columns
from ...contracts.questions import Question
from ...serve.names import as_text
from .known import Known
from .roles import BOOKKEEPING, MODEL_NAMES, ROW_ID_NAMES
from .rows import (
    item_table,
    spare_columns,
)
from .shapes import open_table
from .table import Table, typed_clip
from .wide import question_columns

RUN_COLUMNS = ("run", "model", "strategy")


class StatedRun(NamedTuple):
    """What a file says of the run that gave some of its answers."""

    names: dict[str, str]
    """Its cells under ``run``, ``model`` and ``strategy``."""
    ledgers: set[str]
    conditions: set[str]
    """Like ``ledgers``, only an export has them."""
    part: Table | None = None
    """Its rows, if the file has others too. They stand in for the file, which is then parsed only once."""


def open_answers(file: Path | Table, columns: Columns | None, known: Known) -> Table:
    if isinstance(file, Table):
        return dataclasses.replace(file, known=known)
    return open_table(file, "answers", columns or Columns(), known)


def names_used(file: Path | Table, columns: Columns | None = None) -> Known:
    """The names that a file of answers uses for clips and questions, to help in reading its gold."""
    clips: list[str] = []
    ids: list[str] = []
    unread: list[str] = []
    with suppress(SetupError):  # whatever is wrong, load_answers says so
        table = open_answers(file, columns, Known())
        clips += (cell for name in table.candidates("clip") for cell in table.cells(name))
        ids += (cell for name in table.candidates("question") for cell in table.cells(name))
        # Only gold can tell which of several columns names the clips, and the questions are the same anyway.
        table.bind("clip", sorted(table.candidates("clip"), key=lambda n: -len(set(table.cells(n))))[:1])
        clips += (typed := [typed_clip(entry) for entry in table])
        wide = question_columns(table, ())
        unread = _unread(table, wide)
        items = item_table(table, dict(zip(typed, typed, strict=True)), wide)
        ids += filter(None, (entry.text("question") for entry in items))
        unread = unread if wide or not ids else []
    questions = (Question(id=name, text="", options=()) for name in dict.fromkeys(ids))
    return Known(clips, questions, unverified=True, unread=unread)


def stated_runs(path: Path, columns: Columns | None = None) -> list[StatedRun]:
    """One for each combination of the file's ``run``, ``model`` and ``strategy``, and at least one."""
    with suppress(SetupError):  # whatever is wrong, load_answers says so
        table = open_answers(path, columns, Known())
        # In a table with one row a clip, a column such as `model` may be a question.
        is_by_clip = not table.candidates("question") and any(
            len(set(table.cells(name))) == len(table.records) for name in table.candidates("clip")
        )
        naming = {
            key: name
            for key in RUN_COLUMNS
            for name in table.named([key])
            if name not in table.chosen("prediction") and not (is_by_clip and len(set(table.cells(name))) > 1)
        }
        runs = group_by(table.records, lambda row: tuple(as_text(row.cells.get(n)) for n in naming.values()))
        parts = {names: dataclasses.replace(table, records=records) for names, records in runs.items()}
        if parts:
            return [
                StatedRun(
                    dict(zip(naming, names, strict=True)),
                    set(part.cells("ledger_version")),
                    set(part.cells("condition")),
                    part if len(parts) > 1 else None,
                )
                for names, part in parts.items()
            ]
    return [StatedRun({}, set(), set())]


def stated_tags(file: Path | Table) -> list[Question]:
    """The tags that an exported file answers, by name alone."""
    with suppress(SetupError):  # whatever is wrong, load_answers says so
        table = open_answers(file, None, Known())
        ids = (as_text(row.cells.get("question")) for row in table if row.cells.get("asked_by") == "tag")
        return [Question(id=name, text="", options=()) for name in dict.fromkeys(ids)]
    return []


def _unread(table: Table, wide: Mapping[str, str] | None) -> list[str]:
    """The columns that would be questions too, if the names of a row-a-clip table were all questions' ids."""
    if wide is None:  # one answer a clip, unless `label` is one question among others
        is_vague = not (table.chosen("prediction") or table.named(MODEL_NAMES))
        return spare_columns(table) if is_vague else []
    read = {*wide, *table.candidates("clip"), *table.named((*BOOKKEEPING, *ROW_ID_NAMES, "party"))}
    return [name for name in table.names if name not in read and not table.is_spare(name)]
