"""What gold and answers have in common: a row for each clip and item, however the file arranges them."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from typing import get_args

from ...contracts.answers import AskedBy, Span, Status
from ...contracts.base import Value
from ...contracts.gold import Row
from ...contracts.questions import Item, Option, Party, Question
from ...serve.names import (
    as_number,
    as_text,
    as_truth,
    listed,
    name_key,
    shown,
    suggestion,
    value_key,
)
from ...serve.settings import is_list, is_mapping
from .known import Known
from .layouts import Record, listed_items
from .matching import columns_lines
from .options import option_columns, read_options
from .roles import (
    ABOUT_AN_ANSWER,
    AUTHOR_NAMES,
    EITHER_NAMES,
    MODEL_NAMES,
    ONLY_QUESTION,
    TRUTH_NAMES,
    VALUE_FIELD,
)
from .table import Entry, Table, chosen_names, typed_clip
from .tables import refuse_sparse
from .wide import id_columns, split_item

_NOTHING = ("", "na", "nan", "none", "null")
_PARTIES: dict[str, Party | None] = {
    **dict.fromkeys(("self", "ego", "자차"), "self"),
    **dict.fromkeys(("other", "counterpart", "상대", "상대차"), "other"),
    **dict.fromkeys(_NOTHING),
}
_ASKERS: dict[str, AskedBy] = {name: name for name in get_args(AskedBy)}
_STATUSES: dict[str, Status] = {name_key(status): status for status in get_args(Status)}
# The three left out could be values of somebody's question, so they need the status column.
_IN_PLACE_OF_A_VALUE: dict[str, Status] = {
    **{key: status for key, status in _STATUSES.items() if status not in ("observed", "truncated")},
    "na": "not_applicable",
}


class Placed(Value, frozen=True, gc=False):
    """A row, with the entry that it came from."""

    row: Row
    entry: Entry
    question: Question | None = None
    """``None`` if it is not known."""
    own_options: tuple[Option, ...] = ()
    """Those that the entry itself lists."""

    @property
    def options(self) -> tuple[Option, ...]:
        return self.own_options or (self.question.options if self.question else ())

    @property
    def is_stranger(self) -> bool:
        """No known question has its id. A row that says it is a tag's needs none."""
        return self.question is None and self.row.asked_by != "tag"


def real_clips(typed: Mapping[str, Entry], known: Known) -> dict[str, str]:
    """The known id for each name. Another clip's name stays as it is, and a mistyped one is refused."""
    real = known.clips.rename(typed, str(next(iter(typed.values())).table.path)) if typed else {}
    for name, clip in real.items():
        entry, meant = typed[name], clip not in known.clips.real and known.clips.mistyped(name)
        if meant and not known.unverified and entry.table.columns.off_ledger == "refuse":
            raise entry.error(f"there is no clip {shown(name)}. Did you mean {shown(meant)}? {or_skip()}")
    return real


def or_skip() -> str:
    return f"To score without it, {columns_lines('off_ledger', 'skip')}"


def item_table(table: Table, clips: Mapping[str, str], wide: Mapping[str, str] | None) -> Table:
    """A record for each answer. ``clips`` is from ``real_clips``, and ``wide`` from ``question_columns``."""
    records: list[Record] = []
    about_row = [*table.candidates("group"), *table.candidates("party"), *table.named(AUTHOR_NAMES)]
    for entry in table:
        implied = {**entry.implied, "clip": clips[typed_clip(entry)]}
        if wide is not None:
            shared = {name: entry.cells.get(name) for name in about_row if name not in wide}
            cells = {wide[name]: cell for name, cell in entry.cells.items() if name in wide}
            records += _by_question(cells, table, Record(entry.where, shared, implied))
        elif is_mapping(answers := entry.get("answers")):
            records += _by_question(answers, table, Record(entry.where, {}, implied))
        elif is_list(answers):
            for where, cells in listed_items(answers, entry.where):
                if not is_mapping(cells):
                    raise table.error(
                        f"{where}: this is not an object with named fields. Correct or remove it."
                    )
                records.append(Record(where, cells, implied))
        else:
            records.append(Record(entry.where, entry.cells, implied))
    items = dataclasses.replace(table, records=records)
    refuse_sparse(str(table.path), len(records), len(items.names), sum(len(each.cells) for each in records))
    items.bind("question", id_columns(items))
    items.refuse_typos("party", "status", *(() if items.column("question") else ["question"]))
    return items


def _by_question(answers: Mapping[str, object], table: Table, outer: Record) -> Iterator[Record]:
    chosen = chosen_names(table.columns, VALUE_FIELD[table.role])
    answer_keys = set(map(name_key, (*EITHER_NAMES, *MODEL_NAMES, *TRUTH_NAMES, "status", *chosen)))
    for name, answer in answers.items():
        question, party = split_item(name, table)
        by_party = is_mapping(answer) and answer and all(_PARTIES.get(name_key(key)) for key in answer)
        for who, one in answer.items() if by_party and is_mapping(answer) else [(party, answer)]:
            implied = {**outer.implied, "question": question} | ({"party": who} if who else {})
            cells = one if is_mapping(one) and answer_keys & set(map(name_key, one)) else {"value": one}
            yield Record(f"{outer.where}, {shown(name)}", outer.cells | cells, implied)


def place_rows(items: Table, field: str) -> list[Placed]:
    """Each entry's clip, question and party. Its answer is not read yet."""
    columns = option_columns(items)
    lists_options = bool(columns or items.column("values"))
    filled = [*items.column("question"), *items.candidates(field), *items.column("status")]
    entries = [
        (entry, read_options(entry, columns) if lists_options else ())
        for entry in items
        # A row may be about its clip alone, or be an empty line of a template.
        if "question" in entry.implied or not filled or any(as_text(entry.cells.get(name)) for name in filled)
    ]
    namesakes = Counter(
        each[:2] for each in {(e.text("clip"), e.text("question"), own) for e, own in entries}
    )
    placed: list[Placed] = []
    for entry, own in entries:
        clip, name = entry.text("clip"), _question_id(entry)
        asked = items.known.questions_of(clip)
        if own and (distinct_id(name, own) in asked or (namesakes[clip, name] > 1 and name not in asked)):
            name = distinct_id(name, own)
        question = asked.get(name) or asked.get(items.known.ids.find(name, entry.where) or "")
        row = Row(
            clip=clip,
            question=question.id if question else name,
            party=_party(entry, question),
            group=group_of(entry) or (question.group if question else ""),
            asked_by=_ASKERS.get(entry.text("asked_by").casefold()),
        )
        placed.append(Placed(row=row, entry=entry, question=question, own_options=own))
    return placed


def distinct_id(wording: str, options: Sequence[Option]) -> str:
    """Tells apart one clip's questions that have no ids and are worded alike."""
    return f"{wording} [{' | '.join(option.label or option.code for option in options)}]"


def _question_id(entry: Entry) -> str:
    if entry.table.column("question") or "question" in entry.implied:
        return entry.required("question")
    known = entry.table.known
    asked = list(islice(known.questions_of(entry.text("clip")), 2))
    if len(asked) > 1 and not known.unverified:
        raise entry.missing("question")
    return asked[0] if len(asked) == 1 else ONLY_QUESTION


def _party(entry: Entry, question: Question | None) -> Party | None:
    text = entry.text("party")
    if name_key(text) not in _PARTIES:
        raise entry.error(f"{shown(text)} is not a party. Use `self` or `other`, or leave it empty.")
    # Only a ledger, whose questions have a wording, knows which are asked of each party.
    return None if question and question.text and question.subject != "party" else _PARTIES[name_key(text)]


def group_of(entry: Entry) -> str:
    group = entry.text("group")
    renames = entry.table.columns.groups.items()
    return next((new for pattern, new in renames if fnmatchcase(group.casefold(), pattern.casefold())), group)


def stated_status(entry: Entry, value: str) -> Status | None:
    key = name_key(text := entry.text("status"))
    if key == "na" and not value:  # Beside a value, it is R's word for a blank.
        return "not_applicable"
    if key not in _STATUSES and key not in _NOTHING:
        raise entry.error(
            f"{shown(text)} is not a status. {suggestion(text, _STATUSES.values())} "
            f"If the column means something else, {entry.table.ignoring(entry.name('status'))}"
        )
    if key == "observed" and not value:
        raise entry.error("the status is `observed`, but there is no value. Give one, or an abstention.")
    return _STATUSES.get(key)


def status_word(text: str) -> Status | None:
    """The status that stands in place of a value."""
    return _IN_PLACE_OF_A_VALUE.get(name_key(text))


def evidence_of(entry: Entry) -> Span | None:
    nested = entry.get("evidence")
    if isinstance(nested, str) and nested.startswith(("{", "[")):
        try:
            nested = json.loads(nested)
        except (ValueError, RecursionError):
            nested = None
    if is_mapping(nested):
        nested = [nested.get("start"), nested.get("end")]
    sides = nested if is_list(nested) and len(nested) == 2 else (None, None)
    start, end = (
        entry.as_number(entry.text(field) or as_text(side), field)
        for field, side in zip(("evidence_start", "evidence_end"), sides, strict=True)
    )
    return None if start is None else Span(start=start, end=start if end is None else end)


def spare_columns(items: Table) -> list[str]:
    """Columns of unknown meaning, any of which might hold answers too."""
    known = {*option_columns(items), *items.named(ABOUT_AN_ANSWER)}
    return [name for name in items.names if items.is_spare(name) and name not in known]


def is_rival(spare: Sequence[str | None], own: Sequence[str | None], other: Sequence[str | None]) -> bool:
    """Whether a spare column's values are a second opinion on ``own``. ``other`` is the other role's.

    They are not if they repeat either side, mark the rows where the two agree, or are one number throughout.
    """
    rows = [row for row in zip(spare, own, other, strict=False) if row[0]]
    paired = [(value or "", ours, theirs) for value, ours, theirs in rows if theirs]
    return not (
        all(value == ours for value, ours, _ in rows)
        or (paired and all(value == theirs for value, _, theirs in paired))
        or (paired and all(as_truth(value) == (ours == theirs) for value, ours, theirs in paired))
        or (len({row[0] for row in rows}) == 1 and as_number(rows[0][0] or "") is not None)
    )


def refuse_mistyped_ids(placed: Sequence[Placed], known: Known) -> None:
    """An id that no question has is another study's, unless it is nearly that of a question left out here."""
    strangers = [
        each for each in placed if each.is_stranger and each.entry.table.columns.off_ledger == "refuse"
    ]
    present = {(each.row.clip, each.row.question) for each in (placed if strangers else ())}
    near = {
        name: known.ids.near_miss(name) for name in list({each.row.question: 0 for each in strangers})[:200]
    }
    for row, entry in ((each.row, each.entry) for each in strangers):
        meant = near.get(row.question)
        if (
            meant
            and meant in known.questions_of(row.clip)
            and (row.party or (row.clip, meant) not in present)
        ):
            raise entry.error(
                f"there is no question {shown(row.question)}. Did you mean {shown(meant)}? {or_skip()}"
            )


def unique_rows(placed: Iterable[Placed]) -> list[Row]:
    """Rows that agree count once, and an answer replaces a failure to get one. Others conflict."""
    kept: dict[tuple[str, Item], Placed] = {}
    for each in placed:
        row = each.row
        first = kept.setdefault((row.clip, row.item), each)
        if first.row.status == "provider_fail":
            kept[row.clip, row.item] = each
        elif first is not each and row.status != "provider_fail" and _meaning(row) != _meaning(first.row):
            party = f" ({row.party})" if row.party else ""
            raise each.entry.error(
                f"clip {shown(row.clip)} has {shown(row.said)} for {shown(row.question)}"
                f"{party}, but {shown(first.row.said)} at {first.entry.where}. "
                f"Keep one of them{_by_author(first.entry, each.entry)}"
            )
    return [each.row for each in kept.values()]


def _by_author(one: Entry, other: Entry) -> str:
    for name in one.table.named(AUTHOR_NAMES):
        authors = [as_text(entry.cells.get(name)) for entry in (one, other)]
        if authors[0] != authors[1]:
            return (
                f", or choose among {listed(authors)}: {columns_lines(f'only.{json.dumps(name)}', *authors)}"
            )
    return "."


def _meaning(row: Row) -> tuple[str, str]:
    return row.status, value_key(row.value or "")
