"""A file of a model's answers. Each is read as a reply to its question would be."""

import dataclasses
import functools
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

from msgspec.structs import replace

from ...actors.method.parse_answer import mentioned, read_reply, says_unsure
from ...contracts.answers import ABSTENTIONS, Status
from ...contracts.base import group_by
from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Gold, Row, Spelling
from ...contracts.model import Reply
from ...contracts.questions import Option, Question
from ...serve.names import as_text, listed, name_key, shown, some, value_key
from .known import Known
from .matching import columns_lines
from .odds import with_odds
from .options import option_columns
from .roles import ABOUT_AN_ANSWER, BOOKKEEPING, MODEL_NAMES, ONLY_QUESTION, ROW_ID_NAMES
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
from .shapes import open_table
from .spelling import Cell, Options, decide_spelling, find_option, is_listed, kind_of, same_option, spelled
from .table import Table, typed_clip
from .wide import question_columns

_BARE_VALUE = re.compile(r"[\w/+-]+(?:\.\d+)?(?: [\w/+-]+){0,3}\.?")
_ROWS_TRIED = 200
"""Enough to tell whether a column of unknown meaning holds answers."""

_BLANKS = ("", "nan", "null", "none")
_NAME_A_RUN = ("run", "model", "strategy")

_Said = tuple[Status, str | None]


class Answers(NamedTuple):
    rows: list[Row]
    notes: list[str]


class StatedRun(NamedTuple):
    """What a file says of the run that gave some of its answers."""

    names: dict[str, str]
    """Its cells under ``run``, ``model`` and ``strategy``."""
    ledgers: set[str]
    conditions: set[str]
    """Like ``ledgers``, only an export has them."""
    part: Table | None = None
    """Its rows, if the file has others too. They stand in for the file, which is then parsed only once."""


def _opened(file: Path | Table, columns: Columns | None, known: Known) -> Table:
    if isinstance(file, Table):
        return dataclasses.replace(file, known=known)
    return open_table(file, "answers", columns or Columns(), known)


def glance(file: Path | Table, columns: Columns | None = None) -> Known:
    """The names that a file of answers uses for clips and questions, to help in reading its gold."""
    clips: list[str] = []
    ids: list[str] = []
    unread: list[str] = []
    with suppress(SetupError):  # whatever is wrong, load_answers says so
        table = _opened(file, columns, Known())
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
    return Known(clips, questions, hearsay=True, unread=unread)


def stated_runs(path: Path, columns: Columns | None = None) -> list[StatedRun]:
    """One for each combination of the file's ``run``, ``model`` and ``strategy``, and at least one."""
    with suppress(SetupError):  # whatever is wrong, load_answers says so
        table = _opened(path, columns, Known())
        # In a table with one row a clip, a column such as `model` may be a question.
        is_by_clip = not table.candidates("question") and any(
            len(set(table.cells(name))) == len(table.records) for name in table.candidates("clip")
        )
        naming = {
            key: name
            for key in _NAME_A_RUN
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
        table = _opened(file, None, Known())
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


def load_answers(
    file: Path | Table, columns: Columns | None = None, gold: Gold | None = None, known: Known | None = None
) -> Answers:
    """A row for each clip and item, spelled as in ``known`` and ``gold``. Raises ``SetupError``."""
    gold = gold or Gold(clips={}, version="")
    truth = {
        (name, row.question, row.party): row for name, clip in gold.clips.items() for row in clip.answers
    }
    known = _with_gold(known or Known(), gold)
    table = _opened(file, columns, known)
    _refuse_several_runs(table)
    clips = real_clips({typed_clip(entry): entry for entry in table}, known)
    wide = question_columns(table, ())
    items = item_table(table, clips, wide)
    placed = [_as_only_question(each, truth) for each in place_rows(items, "prediction")]
    if not placed:
        raise SetupError(f"{table.path} holds no answers. Give rows with a clip, a question and a value.")
    refuse_mistyped_ids(placed, known)
    reader = _Reader(placed, truth)
    _bind_prediction(items, reader)
    if not (items.column("prediction") or items.column("status")):
        raise placed[0].entry.missing("prediction")
    texts = [each.entry.text("prediction") for each in placed]
    said = reader.read(texts, decide_spelling(reader.cells(texts), "prediction_spelling"))
    rows = [
        replace(each, row=_row(each, text, one)) for each, text, one in zip(placed, texts, said, strict=True)
    ]
    _refuse_blank(rows, texts)
    if wide and gold.guessed_questions and not table.columns.prediction:
        is_alone = len({*wide, *filter(table.is_spare, table.names)}) == 1
        _refuse_facts(rows, reader, is_settled=is_alone or bool(columns and columns.ignore))
    unread = [
        (e, text) for e, text in zip(rows, texts, strict=True) if e.row.status == "format_error" and text
    ]
    unread = [(each, text) for each, text in unread if not status_word(text)]
    _refuse_unrelated(rows, unread, truth, misread=gold.legacy_encoding or bool(table.legacy_encoding))
    _refuse_unlisted(rows, unread, reader, gold)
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


def _refuse_several_runs(table: Table) -> None:
    for name in table.named(_NAME_A_RUN):
        if name in table.chosen("prediction"):
            continue
        if len(runs := list(dict.fromkeys(table.cells(name)))) > 1 and not table.known.ids.knows(name):
            raise table.error(
                f"{table.path} has the answers of several runs ({listed(runs, 3)} under {shown(name)}), and "
                "they are never pooled. `cliphive score` gives each a row. "
                f"To take one, {columns_lines(f'only.{name_key(name)}', *runs[:8])}"
            )


def _as_only_question(placed: Placed, truth: dict[tuple[str, str, str | None], Row]) -> Placed:
    """Gold with one answer a clip need not say to which question."""
    row = placed.row
    if placed.question is None and (row.clip, ONLY_QUESTION, row.party) in truth:
        return replace(placed, row=replace(row, question=ONLY_QUESTION))
    return placed


class _Reader:
    """Reads a column of answers. Where no file lists a question's options, gold's values stand in."""

    def __init__(self, placed: Sequence[Placed], truth: dict[tuple[str, str, str | None], Row]) -> None:
        self.placed = placed
        self.labels = [truth.get((each.row.clip, each.row.question, each.row.party)) for each in placed]
        seen: dict[str, dict[str, None]] = {}
        for row in truth.values():
            seen.setdefault(row.question, {}).update({row.value: None} if row.value else {})
        everywhere = frozenset(
            value
            for values in seen.values()
            for value in values
            if value.isdigit() or value.isascii()
            if len(value) == 1
        )
        self._inferred = {name: _inferred(tuple(values), everywhere) for name, values in seen.items()}

    def options(self, placed: Placed) -> Options:
        return placed.options or self._inferred.get(placed.row.question, ())

    def cells(self, texts: Sequence[str]) -> list[Cell]:
        """Those whose options have an order, and so may be named by their place."""
        return [
            (each.entry, text, options)
            for each, text in zip(self.placed, texts, strict=True)
            if (options := self.options(each)) and (each.options or options[0].code in ("A", "0"))
        ]

    def read(self, texts: Sequence[str], spelling: Spelling) -> list[_Said]:
        pairs = list(zip(self.placed, texts, strict=False))
        # A plain word that gold never uses is a wrong value, and a rival to any other in prose.
        others: dict[str, dict[str, Option]] = {}
        for each, text in pairs:
            if not each.options and _is_other_value(text, self.options(each), spelling):
                others.setdefault(each.row.question, {}).setdefault(value_key(text), Option(code=text))
        wider = {name: (*self._inferred[name], *each.values()) for name, each in others.items()}
        return [
            self._one(
                each, text, each.options or wider.get(each.row.question) or self.options(each), spelling
            )
            for each, text in pairs
        ]

    def _one(self, placed: Placed, text: str, options: Options, spelling: Spelling) -> _Said:
        if not options:
            word = status_word(text)
            return (word, None) if word else ("observed", text) if text else ("unknown", None)
        status, option = _read(text, options, spelling)
        if option and placed.own_options:
            theirs = (placed.question and placed.question.options) or self._inferred.get(placed.row.question)
            same = same_option(option, options, theirs or options)
            if same is None and placed.question and placed.question.options:
                raise placed.entry.error(
                    f"its options are not those that gold has for {shown(placed.row.question)}."
                )
            option = same or option
        return status, option and option.code


@functools.lru_cache(maxsize=1024)
def _inferred(values: tuple[str, ...], everywhere: frozenset[str]) -> Options:
    """Letters and small numbers are the same for every question, so all of gold shows how far they go."""
    kinds = set(map(kind_of, values))
    codes = dict.fromkeys(values)
    if kinds == {"letter"} and all(value in ascii_uppercase for value in values):
        last = max(value for value in everywhere if value in ascii_uppercase)
        codes = (
            dict.fromkeys(ascii_uppercase[: max(ascii_uppercase.index(last), 3) + 1]) if last < "K" else codes
        )
    elif kinds == {"number"} and all(len(value) == 1 for value in values):
        codes = dict.fromkeys(sorted(value for value in everywhere if value.isdigit()))
    elif (keys := set(map(value_key, values))) and keys < {"yes", "no"}:
        codes |= dict.fromkeys({"yes", "no"} - keys)
    return tuple(Option(code=code) for code in codes)


def _is_other_value(text: str, options: Options, spelling: Spelling) -> bool:
    return (
        bool(_BARE_VALUE.fullmatch(text))
        and kind_of(text) in spelled(options, spelling).kinds
        and _read(text, options, spelling)[0] == "format_error"
        and not (status_word(text) or says_unsure(text))
    )


def _read(text: str, options: Options, spelling: Spelling) -> tuple[Status, Option | None]:
    if option := find_option(text, options, spelling):
        return "observed", option
    if value_key(text) in _BLANKS:
        return "unknown", None
    if word := status_word(text):
        return word, None
    seen = spelled(options, spelling)
    reading = read_reply(Reply(text=text), Question(id="", text="", options=seen.options))
    return reading.status, next(iter(seen.having("code", reading.value)), None)


def _bind_prediction(items: Table, reader: _Reader) -> None:
    """The model's column, and never the truth that a results file keeps beside it."""
    if chosen := items.chosen("prediction"):
        return items.bind("prediction", chosen)
    items.refuse_typos("prediction")
    names = items.candidates("prediction")

    def column(name: str, most: int | None = None) -> list[tuple[str, _Said]]:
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


def _row(placed: Placed, text: str, said: _Said) -> Row:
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


def _refuse_blank(rows: Sequence[Placed], texts: Sequence[str]) -> None:
    """One blank is an abstention. A column of nothing else was never filled in, unless statuses say why."""
    if any(each.row.value or value_key(text) not in _BLANKS for each, text in zip(rows, texts, strict=True)):
        return
    if blank := next((each.entry for each in rows if not stated_status(each.entry, "")), None):
        raise blank.table.error(
            f"{blank.table.path} holds no answers: every value is blank. Fill them in, or write `unknown` "
            f"where the model abstained. If they are in another column, {columns_lines('prediction', 'NAME')}"
        )


def _refuse_facts(rows: Sequence[Placed], reader: _Reader, *, is_settled: bool) -> None:
    """Two tables with a row a clip may share a column that is no question, such as a length or an author.

    One with few values looks just like a question, so only the user, or its being alone, settles it.
    """
    columns: dict[str, list[tuple[Placed, Row]]] = {}
    for each, label in zip(rows, reader.labels, strict=True):
        if label:
            columns.setdefault(label.question, []).append((each, label))
    signs: dict[str, str] = {}
    for name, pairs in columns.items():
        truth, options = [label.value for _, label in pairs if label.value], reader.options(pairs[0][0])
        said = [each.row for each, _ in pairs if each.row.status not in (*ABSTENTIONS, "provider_fail")]
        if all(each.row.value == label.value for each, label in pairs):
            signs[name] = "is just what gold has"
        elif options and 2 * sum(is_listed(row.value or "", options) for row in said) < len(said):
            signs[name] = "mostly has values that gold lacks"
        elif len(set(truth)) > max(4, 0.75 * len(truth)) or [*map(kind_of, set(truth))].count("number") > 10:
            signs[name] = "has too many different values in gold"
        elif name_key(name) in map(name_key, ABOUT_AN_ANSWER):
            signs[name] = "seems to describe an answer"
    table = rows[0].entry.table
    if signs:
        why = some([f"{shown(name)} {sign}" for name, sign in signs.items()], separator="; ")
        raise table.error(
            f"{table.path} and gold share {listed(columns, 100)}, and one may be no question: {why}. "
            f"To pass over such columns, {table.ignoring(*signs)}\n"
            '# prediction = "{question}"  # instead, if each is a question'
        )
    if columns and not is_settled:
        raise table.error(
            f"{table.path} and gold share {listed(columns, 100)}, and no file says which are questions. "
            f"If each is one, {columns_lines('prediction', '{question}')}\n"
            f"# ignore = {json.dumps(list(columns)[-1:], ensure_ascii=False)}  # instead: those that are not"
        )


def _refuse_unlisted(
    rows: Sequence[Placed], unread: Sequence[tuple[Placed, str]], reader: _Reader, gold: Gold
) -> None:
    """An answer may be right or wrong according to its question's options, which no file lists."""
    table = rows[0].entry.table
    fix = "List the question's options in gold, under `options`, or score the file beside its run."
    or_else = f"{fix} To score it as it stands, {columns_lines('prediction_spelling', 'code')}"
    for each, text in () if table.columns.prediction_spelling else unread:
        seen = spelled(() if each.options or says_unsure(text) else reader.options(each))
        codes, kinds = seen.codes, seen.kinds
        if codes and (kind_of(text) not in kinds if "word" in kinds else not mentioned(text, codes)):
            raise each.entry.error(
                f"{shown(text)} may be another way to name one of {listed(codes)}. {or_else}"
            )
    for read, label, each in zip(rows, reader.labels, reader.placed, strict=True):
        row, entry = read.row, read.entry
        if label and gold.guessed_abstentions and not each.options:
            unsettled = not (table.columns.prediction_spelling or entry.text("status"))
            differ = row.status != label.status and {row.status, label.status} <= set(ABSTENTIONS)
            if (differ and unsettled) or (not label.value and status_word(row.value or "") == label.status):
                raise entry.error(
                    f"gold's {shown(label.status)} may be an abstention, or an option of "
                    f"{shown(row.question)}, and that decides this answer. {or_else if differ else fix}"
                )


def _refuse_unrelated(
    rows: Sequence[Placed],
    unread: Sequence[tuple[Placed, str]],
    truth: dict[tuple[str, str, str | None], Row],
    *,
    misread: bool,
) -> None:
    """Answers in another vocabulary than gold's would all count as wrong, which would mean nothing."""
    entry = rows[0].entry
    labelled = [(each, truth.get((each.row.clip, each.row.question, each.row.party))) for each in rows]
    ours = {each.row.value for each, label in labelled if label and each.row.value}
    theirs = {label.value for _, label in labelled if label and label.value}
    # Gold's values may stand in for options, but then words in common are the only sign of a fit.
    guessed = not any(each.options for each in rows) and {kind_of(value) for value in theirs} == {"word"}
    disjoint = guessed and ours and not ours & theirs and (min(len(ours), len(theirs)) > 1 or misread)
    # Where no file lists the options, a reply that gives an option's text cannot be recognised.
    strange = [text for each, text in unread if not (each.options or says_unsure(text))]
    few = ours and not disjoint and 2 * len(strange) > len(rows)
    if (disjoint or few or (unread and not ours)) and not entry.table.columns.prediction_spelling:
        examples = listed(dict.fromkeys(sorted(ours) if disjoint else [text for _, text in unread]), 3)
        raise entry.table.error(
            f"{entry.table.path}: {'most answers are none' if few else 'no answer is one'} of gold's values: "
            f"it has {examples}, and gold has "
            f"{listed(sorted(theirs), 3)}. Spell them alike, in UTF-8, or give gold that lists each "
            f"question's options. If they really are wrong, {columns_lines('prediction_spelling', 'code')}"
        )
