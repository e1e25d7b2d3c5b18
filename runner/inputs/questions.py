"""A questions file as a ledger."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...contracts.gold import Columns
from ...contracts.questions import Ledger, Question
from .clips import ClipMatcher
from .conversion import convert
from .documents import is_list, is_mapping
from .entries import Entry, as_text, read_entries
from .names import listed, shown
from .options import read_options
from .shapes import group_of, question_id

_PLAIN_FIELDS = ("subject", "text_self", "text_other", "note", "time_scope", "viewpoint", "modality")


def load_questions(path: Path, columns: Columns | None = None, clips: Iterable[str] | None = None) -> Ledger:
    """Read questions from JSON, JSONL, TOML or CSV. Raises ``SetupError``.

    With ``clips``, per-clip questions get those real ids, and the questions of other clips are dropped.
    """
    entries = read_entries(path, columns or Columns())
    found: dict[tuple[str | None, str], tuple[Question, str]] = {}
    for entry in _question_entries(entries):
        question = _question(entry)
        first, where = found.setdefault((question.clip, question.id), (question, entry.where))
        if first != question:
            raise entry.error(
                f"the id {shown(question.id)} belongs to another question ({where}). Rename one."
            )
    if not found:
        raise SetupError(
            f'{path} holds no question. Write one like {{"questions": [{{"question_id": "q1", '
            '"text": "What is the weather?", "values": ["rain", "snow"]}]}.'
        )
    questions = tuple(question for question, _ in found.values())
    rules = tuple(rule for entry in entries for rule in _observation_rules(entry))
    ledger = Ledger(questions=questions, observation_rules=rules, version=digest(questions, rules)[:12])
    return ledger if clips is None else _for_clips(ledger, clips)


def _for_clips(ledger: Ledger, clips: Iterable[str]) -> Ledger:
    named = [question.clip for question in ledger.questions if question.clip is not None]
    if not named:
        return ledger
    matcher = ClipMatcher(clips)
    real = matcher.rename(named, "The questions file")
    questions = tuple(
        question if question.clip is None else replace(question, clip=real[question.clip])
        for question in ledger.questions
        if question.clip is None or real[question.clip] in matcher.real
    )
    if not questions:
        raise SetupError(
            f"The questions are for clips such as {listed(real, 3)}, but the clips are "
            f"{listed(matcher.real, 3)}. Give the folder that holds the questions' clips."
        )
    return replace(ledger, questions=questions)


def _question_entries(entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        inner = entry.get("questions")
        if inner is None and is_list(entry.data.get("question")):
            inner = entry.data["question"]  # TOML's [[question]]
        if inner is None and not any(map(entry.name, ("question", "text", "values"))):
            entry.refuse_typos("questions")
            inner = {key: value for key, value in entry.data.items() if is_mapping(value) and key != "_meta"}
            if entry.data and not inner and not entry.name("meta"):
                raise entry.missing("question")
        if inner is None:
            yield entry
            continue
        children = _keyed_questions(entry, inner) if is_mapping(inner) else entry.children(inner)
        yield from (
            child.with_field("clip", entry.get("clip")) if entry.name("clip") else child for child in children
        )


def _keyed_questions(entry: Entry, data: dict[str, object]) -> Iterator[Entry]:
    """``{id: question}``, ``{clip: {id: question}}`` or ``{clip: [question]}``."""
    for key, value in data.items():
        if not is_mapping(value):
            yield from (child.with_field("clip", key) for child in entry.children(value))
        elif value and all(map(is_mapping, value.values())):
            inner = _keyed_questions(entry.child(shown(key), value), value)
            yield from (child.with_field("clip", key) for child in inner)
        else:
            yield entry.child(shown(key), {"question_id": key, **value})


def _question(entry: Entry) -> Question:
    entry.refuse_typos("subject", "time_scope")
    if not (name := question_id(entry)):
        raise entry.missing("question")
    evidence = entry.get("evidence")
    flat = entry.child("evidence", {**evidence, **entry.data}) if is_mapping(evidence) else entry
    plain = {field: text for field in _PLAIN_FIELDS if (text := flat.text(field))}
    if "text_self" in plain and "text_other" in plain:
        plain.setdefault("subject", "party")
    text = entry.text("text") or plain.get("text_self")
    if not text:
        raise entry.missing("text")
    # Beside a mistyped `text`, a lone `question` is the id, and must not be asked as the wording.
    if text == name and re.fullmatch(r"\w+", text, re.ASCII):
        raise entry.error(f"question {shown(name)} has no wording. Give it under `text`.")
    question = convert({"id": name, "text": text, "options": (), **plain}, Question, entry.where)
    return replace(
        question, options=read_options(entry, name), group=group_of(entry), clip=entry.text("clip") or None
    )


def _observation_rules(entry: Entry) -> list[str]:
    meta = entry.get("meta")
    rules = entry.get("observation_rules") or (meta.get("observation_rules") if is_mapping(meta) else None)
    if is_mapping(rules):
        return [f"{number} {as_text(rule)}" for number, rule in rules.items()]
    return [text for rule in (rules if is_list(rules) else [rules]) if (text := as_text(rule))]
