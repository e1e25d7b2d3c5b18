"""Answers as rows: reading them from any file, and writing them for scripts and spreadsheets."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TextIO, get_args

import msgspec
from msgspec.structs import replace

from ...contracts.answers import Span, Status
from ...contracts.errors import SetupError
from ...contracts.gold import Columns, Row
from ...contracts.questions import Item, Party
from .clips import ClipMatcher
from .documents import is_list, is_mapping
from .entries import Entry, as_text, read_entries
from .names import Matcher, name_key, shown, suggestion, value_key
from .shapes import clip_entries, group_of, question_id
from .tables import guard_cell

_NOTHING = ("", "na", "nan", "none", "null")
_PARTIES: dict[str, Party | None] = {
    **dict.fromkeys(("self", "ego", "자차"), "self"),
    **dict.fromkeys(("other", "counterpart", "상대", "상대차"), "other"),
    **dict.fromkeys(_NOTHING),
}
_STATUSES: dict[str, Status] = {name_key(status): status for status in get_args(Status)}
# "truncated" and "observed" could be values of somebody's question, so they need the status column.
_IN_PLACE_OF_A_VALUE: dict[str, Status] = {
    key: status for key, status in _STATUSES.items() if status not in ("observed", "truncated")
}
_QUESTION_AND_PARTY = re.compile(r"(.*[^ ])(?:[:./]| ?[(\[])(self|other)[)\]]?", re.IGNORECASE)
# A line separator inside a string is valid JSON, but str.splitlines() would cut the row there.
_LINE_BREAKS = {0x85: "\\u0085", 0x2028: "\\u2028", 0x2029: "\\u2029"}


class Placed(NamedTuple):
    """A row, with its place in the file for messages."""

    row: Row
    where: str


def load_rows(path: Path, columns: Columns | None = None) -> list[Row]:
    """A model's answers, one for each clip and item. A blank one is ``unknown``. Raises ``SetupError``."""
    placed = [
        Placed(row or _blank_row(answer), answer.where)
        for entry in clip_entries(read_entries(path, columns or Columns()))
        for answer in answer_entries(entry)
        if any(map(answer.text, ("question", "status", "value", "prediction")))
        for row in [read_row(answer, "prediction" if answer.name("prediction") else "value")]
    ]
    if not placed:
        raise SetupError(f"{path} holds no answers. Give rows with a clip, a question and a value.")
    return unique_rows(placed)


def align_rows(rows: Iterable[Row], like: Iterable[Row]) -> list[Row]:
    """``rows``, with clips, questions and values spelled as in ``like`` where they plainly are the same."""
    rows, like = list(rows), list(like)
    clips = ClipMatcher(row.clip for row in like).rename((row.clip for row in rows), "The answers")
    questions = Matcher(row.question for row in like)
    values: dict[str, dict[str, str]] = {}
    for row in like:
        values.setdefault(row.question, {}).setdefault(value_key(row.value or ""), row.value or "")
    exact = {(row.question, row.value) for row in like}
    aligned: list[Placed] = []
    for row in rows:
        question, value = questions.find(row.question, "The answers") or row.question, row.value
        if value is not None and (question, value) not in exact:
            value = values.get(question, {}).get(value_key(value), value)
        aligned.append(
            Placed(replace(row, clip=clips[row.clip], question=question, value=value), shown(row.clip))
        )
    return unique_rows(aligned)


def answer_entries(entry: Entry, only: Matcher | None = None) -> Iterator[Entry]:
    """The answers in one clip's entry: itself, those that it lists, or one for each of its other fields.

    ``only`` holds the questions that such other fields may name, where they can also mean something else.
    """
    if not entry.text("clip"):
        raise entry.missing("clip")
    answers = entry.get("answers")
    if is_mapping(answers):
        found = _by_question(entry, answers)
    elif is_list(answers):
        found = entry.children(answers)
    elif entry.name("question") or (only is None and (entry.name("value") or entry.name("prediction"))):
        found = [entry]
    else:
        others = {key: value for key, value in entry.data.items() if not entry.fields.is_known(key)}
        if only is None:
            entry.refuse_typos("question", "value")
        else:
            others = {k: v for k, v in others.items() if only.find(_split_item(k)[0], entry.where)}
        found = _by_question(entry, others)
    yield from (answer.with_field("clip", entry.get("clip")) for answer in found)


def _split_item(name: str) -> tuple[str, str | None]:
    match = _QUESTION_AND_PARTY.fullmatch(name)
    return (match[1], match[2]) if match else (name, None)


def _by_question(entry: Entry, answers: Mapping[str, object]) -> Iterator[Entry]:
    for name, answer in answers.items():
        question, party = _split_item(name)
        by_party = is_mapping(answer) and answer and all(_PARTIES.get(name_key(key)) for key in answer)
        for who, one in answer.items() if by_party and is_mapping(answer) else [(party, answer)]:
            data = {"question_id": question, "party": who, **(one if is_mapping(one) else {"value": one})}
            yield entry.child(shown(name), data)


def read_row(entry: Entry, value_field: str) -> Row | None:
    """``None`` when the entry has neither value nor status."""
    entry.refuse_typos("party", "status")
    if entry.name(value_field) is None and (entry.name("status") is None or _status(entry) == "observed"):
        raise entry.missing(value_field)
    value, status = entry.text(value_field), _status(entry)
    status = status or (_IN_PLACE_OF_A_VALUE.get(name_key(value), "observed") if value else None)
    if status is None:
        return None
    if status == "observed" and not value:
        raise entry.error("the status is `observed`, but there is no value. Give one, or an abstention.")
    return replace(
        _blank_row(entry), status=status, value=value if status == "observed" else None, evidence=_span(entry)
    )


def _blank_row(entry: Entry) -> Row:
    if not (question := question_id(entry)):
        raise entry.missing("question")
    party = entry.text("party")
    if name_key(party) not in _PARTIES:
        raise entry.error(f"{shown(party)} is not a party. Use `self` or `other`, or leave it empty.")
    return Row(
        clip=entry.text("clip"),
        question=question,
        party=_PARTIES[name_key(party)],
        status="unknown",
        group=group_of(entry),
    )


def _status(entry: Entry) -> Status | None:
    key = name_key(text := entry.text("status"))
    if key == "na" and not entry.text("value"):  # Beside a value, it is R's word for a blank.
        return "not_applicable"
    if key not in _STATUSES and key not in _NOTHING:
        raise entry.error(f"{shown(text)} is not a status. {suggestion(text, _STATUSES.values())}")
    return _STATUSES.get(key)


def _span(entry: Entry) -> Span | None:
    nested = entry.get("evidence")
    if isinstance(nested, str) and nested.startswith(("{", "[")):
        try:
            nested = json.loads(nested)
        except (ValueError, RecursionError):
            nested = None
    if is_list(nested) and len(nested) == 2:
        nested = {"start": nested[0], "end": nested[1]}
    if is_mapping(nested):
        entry = entry.with_field("evidence_start", nested.get("start"))
        entry = entry.with_field("evidence_end", nested.get("end"))
    start, end = entry.number("evidence_start"), entry.number("evidence_end")
    return None if start is None else Span(start=start, end=start if end is None else end)


def unique_rows(placed: Iterable[Placed]) -> list[Row]:
    """Rows that agree count once, and an answer replaces a failure to get one. Others conflict."""
    kept: dict[tuple[str, Item], Placed] = {}
    for row, where in placed:
        first = kept.setdefault((row.clip, row.item), Placed(row, where))
        if first.row.status == "provider_fail":
            kept[row.clip, row.item] = Placed(row, where)
        elif row.status != "provider_fail" and _meaning(row) != _meaning(first.row):
            party = f" ({row.party})" if row.party else ""
            raise SetupError(
                f"{where}: clip {shown(row.clip)} has {shown(row.value or row.status)} for "
                f"{shown(row.question)}{party}, but {shown(first.row.value or first.row.status)} "
                f"at {first.where}. Keep one of them."
            )
    return [row for row, _ in kept.values()]


def _meaning(row: Row) -> tuple[str, str]:
    return row.status, value_key(row.value or "")


def write_rows(rows: Iterable[Mapping[str, object]], stream: TextIO, format: Literal["jsonl", "csv"]) -> None:
    """Write rows that ``load_rows`` reads back. No cell of the CSV can run as a formula."""
    if format == "jsonl":
        for row in rows:
            stream.write(msgspec.json.encode(row).decode().translate(_LINE_BREAKS) + "\n")
        return
    rows = list(rows)
    header = list(dict.fromkeys(name for row in rows for name in row))
    header = header or ["clip", "question", "party", "status", "value"]
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows([_cell(row.get(name)) for name in header] for row in rows)


def _cell(value: object) -> str:
    if isinstance(value, str):
        return guard_cell(re.sub(r"\r\n?", "\n", value.replace("\0", "")))
    if value is None or isinstance(value, int | float):
        return str(value) if isinstance(value, float) and as_text(value) else as_text(value)
    return msgspec.json.encode(value).decode()
