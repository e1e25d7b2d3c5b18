"""A file of a model's answers. Each is read as a reply to its question would be."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold, Row
from ...contracts.questions import Question
from ...serve.names import as_text, shown
from .answer_checks import (
    refuse_blank,
    refuse_non_questions,
    refuse_several_runs,
    refuse_unlisted,
    refuse_unrelated,
)
from .answer_files import open_answers
from .answer_values import AnswerReader, StatusAndValue
from .known import Known
from .odds import with_odds
from .options import option_columns
from .roles import MODEL_NAMES, ONLY_QUESTION
from .rows import (
    Placed,
    evidence_of,
    is_rival,
    item_table,
    place_rows,
    real_clips,
    refuse_mistyped_ids,
    spare_columns,
    stated_status,
    status_word,
    unique_rows,
)
from .spelling import decide_spelling, find_option, is_listed
from .table import Table, typed_clip
from .wide import question_columns

_ROWS_TRIED = 200
"""Enough to tell whether a column of unknown meaning holds answers."""


class Answers(NamedTuple):
    rows: list[Row]
    notes: list[str]


def load_answers(
    file: Path | Table, columns: Columns | None = None, gold: Gold | None = None, known: Known | None = None
) -> Answers:
    """A row for each clip and item, spelled as in ``known`` and ``gold``. Raises ``SetupError``."""
    gold = gold or Gold(clips={}, version="")
    truth = {
        (name, row.question, row.party): row for name, clip in gold.clips.items() for row in clip.answers
    }
    known = _with_gold(known or Known(), gold)
    table = open_answers(file, columns, known)
    refuse_several_runs(table)
    clips = real_clips({typed_clip(entry): entry for entry in table}, known)
    wide = question_columns(table, ())
    items = item_table(table, clips, wide)
    placed = [_as_only_question(each, truth) for each in place_rows(items, "prediction")]
    if not placed:
        raise SetupError(f"{table.path} holds no answers. Give rows with a clip, a question and a value.")
    refuse_mistyped_ids(placed, known)
    reader = AnswerReader(placed, truth)
    _bind_prediction(items, reader)
    if not (items.column("prediction") or items.column("status")):
        raise placed[0].entry.missing("prediction")
    texts = [each.entry.text("prediction") for each in placed]
    said = reader.read(texts, decide_spelling(reader.cells(texts), "prediction_spelling"))
    rows = [
        replace(each, row=_row(each, text, one)) for each, text, one in zip(placed, texts, said, strict=True)
    ]
    refuse_blank(rows, texts)
    if wide and gold.guessed_questions and not table.columns.prediction:
        is_alone = len({*wide, *filter(table.is_spare, table.names)}) == 1
        refuse_non_questions(rows, reader, is_settled=is_alone or bool(columns and columns.ignore))
    unread = [
        (e, text) for e, text in zip(rows, texts, strict=True) if e.row.status == "format_error" and text
    ]
    unread = [(each, text) for each, text in unread if not status_word(text)]
    refuse_unrelated(rows, unread, truth, misread=gold.legacy_encoding or bool(table.legacy_encoding))
    refuse_unlisted(rows, unread, reader, gold)
    notes = [
        f"Predictions that plainly give no one option count as format errors: {len(unread):,}, such as "
        f"{shown(text)}."
        for _, text in unread[:1]
    ]
    return Answers(unique_rows(rows), notes)


def _with_gold(known: Known, gold: Gold) -> Known:
    """Gold's clips and questions are known too, if only by name."""
    named = (
        Question(id=row.question, text="", options=(), clip=clip)
        for clip, labels in gold.clips.items()
        for row in labels.answers
        if row.question not in known.questions_of(clip)
    )
    listed = (each for each in gold.questions if each.id not in known.questions_of(each.clip or ""))
    return Known([*known.clips.real, *gold.clips], [*known.questions, *listed, *named], folder=known.folder)


def _as_only_question(placed: Placed, truth: dict[tuple[str, str, str | None], Row]) -> Placed:
    """Gold with one answer a clip need not say to which question."""
    row = placed.row
    if placed.question is None and (row.clip, ONLY_QUESTION, row.party) in truth:
        return replace(placed, row=replace(row, question=ONLY_QUESTION))
    return placed


def _bind_prediction(items: Table, reader: AnswerReader) -> None:
    """The model's column, and never the truth that a results file keeps beside it."""
    if chosen := items.chosen("prediction"):
        return items.bind("prediction", chosen)
    items.refuse_typos("prediction")
    names = items.candidates("prediction")

    def column(name: str, most: int | None = None) -> list[tuple[str, StatusAndValue]]:
        texts = [as_text(each.entry.cells.get(name)) for each in reader.placed[:most]]
        return list(zip(texts, reader.read(texts, items.columns.spelling or "code"), strict=True))

    def repeats_gold(name: str) -> bool:
        said = zip(column(name), reader.labels, reader.placed, strict=True)
        return all(
            value == label.value or _by_label(text, label, each)
            for (text, (_, value)), label, each in said
            if label
        )

    def holds_answers(name: str) -> bool:
        said = zip(column(name, _ROWS_TRIED), reader.placed, strict=False)
        read = [
            value is not None and is_listed(value, reader.options(each))
            for (text, (_, value)), each in said
            if text
        ]
        return 2 * sum(read) > len(read)

    def rivals(name: str) -> list[str]:
        def values(name: str) -> list[str | None]:
            return [value for _, (_, value) in column(name)]

        truth = [label and label.value for label in reader.labels]
        spare = filter(holds_answers, spare_columns(items))
        return [other for other in spare if is_rival(values(other), values(name), truth)]

    if models := [name for name in names if name in items.named(MODEL_NAMES)]:
        names = models + [name for name in names if name not in models and not repeats_gold(name)]
        names += rivals(names[0])
    elif names and any(reader.labels) and repeats_gold(names[0]):
        # It may be the truth, and then a model's replies may be anywhere else, however unreadable.
        used = {*names, *items.column("clip"), *items.column("question"), *option_columns(items)}
        spare = {name for name in spare_columns(items) if items.cells(name)}
        others = [name for name in items.names if name not in used and name not in items.column("status")]
        names += (n for n in others if (n in spare or holds_answers(n)) and not repeats_gold(n))
    elif names and names == items.named(["value"]):
        names += rivals(names[0])
    elif names:
        names += filter(holds_answers, spare_columns(items))
    return items.bind("prediction", names)


def _by_label(text: str, label: Row, placed: Placed) -> bool:
    option = find_option(text, placed.options, "label")
    return option is not None and option.code == label.value


def _row(placed: Placed, text: str, said: StatusAndValue) -> Row:
    row, entry, question = placed.row, placed.entry, placed.question
    status, value = said
    stated = stated_status(entry, text)
    if stated and stated != "observed":
        # As in a reply, a value beside an abstention is no observation.
        status, value = ("observed", stated) if is_listed(stated, placed.options) else (stated, None)
    elif stated and not placed.options and status_word(text):
        status, value = stated, text
    if question and question.text and question.subject == "party" and row.party is None:
        raise entry.error(f"{shown(question.id)} is asked of each party. Give `self` or `other`.")
    return with_odds(replace(row, status=status, value=value, evidence=evidence_of(entry)), placed)
