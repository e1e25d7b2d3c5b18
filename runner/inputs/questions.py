"""A questions file as a ledger."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS
from ...contracts.base import digest
from ...contracts.errors import SetupError
from ...contracts.gold import Columns
from ...contracts.questions import Ledger, Question
from ...serve.names import as_text, as_truth, listed, name_key, shown
from ...serve.settings import convert, is_list, is_mapping
from .known import Known
from .options import option_columns, read_options
from .roles import ROW_ID_NAMES
from .rows import distinct_id, group_of, real_clips
from .shapes import open_table
from .table import Entry, Table, typed_clip

_PLAIN_FIELDS = ("subject", "text_self", "text_other", "note", "time_scope", "viewpoint", "modality")
_SEVERAL = "takes several answers, but cliphive takes one. Ask a yes-or-no question about each option"
_UNSUPPORTED = {
    _SEVERAL: ("multiple", "multi", "multi_select", "multi_label", "allow_multiple", "multiple_answers"),
    "depends on other answers, but with no charts every question is asked. Use a rulebook": (
        *("precondition", "condition", "depends_on", "ask_if", "show_if"),
    ),
    "names a part of its video by frames. Give `start` and `end` in seconds": ("start_frame", "end_frame"),
    "is switched off, but every question in the file is asked. Remove it": ("skip", "disabled"),
}
"""Fields that would change what a question means, by what is said when one is set."""
_KINDS_WITH_SEVERAL = {
    "multi",
    "multiple",
    "multiselect",
    "multipleselect",
    "multilabel",
    "checkbox",
    "checkboxes",
}


def load_questions(path: Path, columns: Columns | None = None, known: Known | None = None) -> Ledger:
    """Raises ``SetupError``. Per-clip questions get the ids of known clips; other clips' are dropped."""
    table = open_table(path, "questions", columns or Columns(), known or Known())
    if table.document in ([], {}, {"questions": []}):
        raise _no_question(path)
    _bind_id_and_text(table)
    table.refuse_typos("subject", "time_scope", "values", "multiple")
    options = option_columns(table)
    read = [(_question(entry, options), entry) for entry in table]
    namesakes = Counter((each.clip, each.id) for each in {question for question, _ in read})
    found: dict[tuple[str | None, str], tuple[Question, Entry]] = {}
    for question, entry in read:
        if question.id == question.text and question.clip and namesakes[question.clip, question.id] > 1:
            question = replace(question, id=distinct_id(question.id, question.options))
        first, there = found.setdefault((question.clip, question.id), (question, entry))
        if first != question:
            raise entry.error(
                f"the id {shown(question.id)} belongs to another question ({there.where}). Rename one."
            )
    if not found:
        raise _no_question(path)
    questions, rules = tuple(question for question, _ in found.values()), _observation_rules(table.document)
    version = digest(questions, rules)[:12]
    return Ledger(questions=_for_clips(list(found.values()), table), observation_rules=rules, version=version)


def load_tags(path: Path, ledger: Ledger, columns: Columns, known: Known) -> Ledger:
    """Questions to ask beside the ledger's. Raises ``SetupError``."""
    tags = load_questions(path, columns, known).questions
    if taken := sorted({tag.id for tag in tags} & {question.id for question in ledger.questions}):
        raise SetupError(f"{path}: a tag cannot have the id of a question ({listed(taken)}). Rename the tag.")
    if taken := sorted({tag.id for tag in tags} & {"group", "question", "party", "chart"}):
        raise SetupError(f"{path}: --by has another use for {listed(taken)}. Rename the tag.")
    return Ledger(questions=tags)


def _no_question(path: Path) -> SetupError:
    return SetupError(
        f'{path} holds no question. Write one like {{"questions": [{{"question_id": "q1", '
        '"text": "What is the weather?", "values": ["rain", "snow"]}]}.'
    )


def _bind_id_and_text(table: Table) -> None:
    """``question`` is the id beside a wording, the wording beside an id, and alone it is both."""
    ids, texts = table.candidates("question"), table.candidates("text")
    shared = [name for name in ids if name in texts]
    has_id = set(ids) - {*shared, *table.named(ROW_ID_NAMES)} or any("question" in e.implied for e in table)
    if not has_id and set(texts) - {*shared, *table.named(["prompt"])}:
        texts = [name for name in texts if name not in shared]
    else:
        ids = [name for name in ids if name not in shared] or ids
    table.bind("question", ids)
    table.bind("text", texts)


def _for_clips(found: Sequence[tuple[Question, Entry]], table: Table) -> tuple[Question, ...]:
    named = {question.clip: entry for question, entry in found if question.clip is not None}
    clips = table.known.clips.real
    if not named or not clips:
        return tuple(question for question, _ in found)
    real = real_clips(named, table.known)
    questions = tuple(
        question if question.clip is None else replace(question, clip=real[question.clip])
        for question, _ in found
        if question.clip is None or real[question.clip] in clips
    )
    if not questions:
        raise SetupError(
            f"The questions are for clips such as {listed(real, 3)}, but the clips are {listed(clips, 3)}. "
            "Give the folder that holds the questions' clips, or set `clip_prefix` under [columns]."
        )
    return questions


def _question(entry: Entry, option_columns: dict[str, str]) -> Question:
    name = as_text(entry.cells.get("question_id")) if "question" in entry.implied else ""
    name = name or entry.required("question")
    _refuse_unsupported(entry, name)
    plain = {field: text for field in _PLAIN_FIELDS if (text := entry.text(field))}
    if is_mapping(evidence := entry.get("evidence")):
        plain = {field: as_text(evidence[field]) for field in _PLAIN_FIELDS if evidence.get(field)} | plain
    if "text_self" in plain and "text_other" in plain:
        plain.setdefault("subject", "party")
    text = entry.text("text") or plain.get("text_self") or entry.required("text")
    # Beside a mistyped `text`, a lone `question` is the id, and must not be asked as the wording.
    if text == name and re.fullmatch(r"\w+", text, re.ASCII):
        raise entry.error(f"question {shown(name)} has no wording. Give it under `text`.")
    options = read_options(entry, option_columns)
    if all(option.code in ABSTENTIONS for option in options):
        raise entry.error(
            f"question {shown(name)} has no values besides abstentions. "
            "List what may be answered under `values`, such as rain and snow."
        )
    question = convert({"id": name, "text": text, "options": (), **plain}, Question, entry.where)
    clip = typed_clip(entry) if entry.text("clip") else None
    start, end = entry.number("start") or None, entry.number("end")
    if (start or 0) < 0 or (end is not None and end <= (start or 0)):
        raise entry.error(f"question {shown(name)} is about no part of its clip. Put `end` after `start`.")
    return replace(question, options=options, group=group_of(entry), clip=clip, start=start, end=end)


def _refuse_unsupported(entry: Entry, question: str) -> None:
    def is_set(name: str) -> bool:
        cell = entry.cells.get(name)
        return cell not in (None, "", [], {}) and as_truth(as_text(cell)) is not False

    table = entry.table
    found = [
        (name, why) for why, names in _UNSUPPORTED.items() for name in table.named(names) if is_set(name)
    ]
    kinds = table.named(("type", "question_type", "kind", "choice"))
    found += [
        (name, _SEVERAL) for name in kinds if name_key(as_text(entry.cells.get(name))) in _KINDS_WITH_SEVERAL
    ]
    for name, why in found:
        raise entry.error(
            f"by {shown(name)}, question {shown(question)} {why}. "
            f"To ask it as it stands, {table.ignoring(*(each for each, _ in found))}"
        )


def _observation_rules(document: object) -> tuple[str, ...]:
    found: list[str] = []
    for data in filter(is_mapping, document if is_list(document) else [document]):
        named = {name_key(key): value for key, value in data.items()}
        meta = named.get("meta")
        rules = named.get("observationrules") or (meta.get("observation_rules") if is_mapping(meta) else None)
        if is_mapping(rules):
            found += [f"{number} {as_text(rule)}" for number, rule in rules.items()]
        else:
            found += filter(None, map(as_text, rules if is_list(rules) else [rules]))
    return tuple(found)
