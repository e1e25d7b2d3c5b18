"""Refusing a file of answers whose score would mislead. Each function raises ``SetupError``."""

import json
import re
from collections.abc import Sequence

from ...actors.method.parse_answer import mentioned, says_unsure
from ...contracts.answers import ABSTENTIONS
from ...contracts.base import group_by
from ...contracts.gold import Gold, Row
from ...serve.names import listed, name_key, shown, some, value_key
from .answer_files import RUN_COLUMNS
from .answer_values import BLANKS, AnswerReader
from .matching import columns_lines
from .roles import ABOUT_AN_ANSWER
from .rows import (
    Placed,
    stated_status,
    status_word,
)
from .spelling import is_listed, kind_of, spelled
from .table import Table

_SEVERAL_ANSWERS, _MANY_ANSWERS = 3, 10


def refuse_several_runs(table: Table) -> None:
    for name in table.named(RUN_COLUMNS):
        if name in table.chosen("prediction"):
            continue
        if len(runs := list(dict.fromkeys(table.cells(name)))) > 1 and not table.known.ids.knows(name):
            raise table.error(
                f"{table.path} has the answers of several runs ({listed(runs, 3)} under {shown(name)}), and "
                "they are never pooled. `cliphive score` gives each a row. "
                f"To take one, {columns_lines(f'only.{name_key(name)}', *runs[:8])}"
            )


def refuse_blank(rows: Sequence[Placed], texts: Sequence[str]) -> None:
    """One blank is an abstention. A column of nothing else was never filled in, unless statuses say why."""
    if any(each.row.value or value_key(text) not in BLANKS for each, text in zip(rows, texts, strict=True)):
        return
    if blank := next((each.entry for each in rows if not stated_status(each.entry, "")), None):
        raise blank.table.error(
            f"{blank.table.path} holds no answers: every value is blank. Fill them in, or write `unknown` "
            f"where the model abstained. If they are in another column, {columns_lines('prediction', 'NAME')}"
        )


def refuse_non_questions(rows: Sequence[Placed], reader: AnswerReader, *, is_settled: bool) -> None:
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


def refuse_unlisted(
    rows: Sequence[Placed], unread: Sequence[tuple[Placed, str]], reader: AnswerReader, gold: Gold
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


def refuse_unrelated(
    rows: Sequence[Placed],
    unread: Sequence[tuple[Placed, str]],
    truth: dict[tuple[str, str, str | None], Row],
    *,
    misread: bool,
) -> None:
    """Answers in another vocabulary than gold's would all count as wrong, which would mean nothing."""
    entry = rows[0].entry
    fix = (
        "Spell them alike, in UTF-8, or give gold that lists each question's options. "
        f"If they really are wrong, {columns_lines('prediction_spelling', 'code')}"
    )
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
            f"{listed(sorted(theirs), 3)}. {fix}"
        )
    by_question = group_by(labelled, lambda pair: pair[0].row.question)
    for question, pairs in () if entry.table.columns.prediction_spelling else by_question.items():
        ours = [each.row.value for each, label in pairs if label and each.row.value and not each.options]
        theirs = {label.value for _, label in pairs if label and label.value}
        if _is_other_vocabulary(ours, theirs):
            raise entry.table.error(
                f"{entry.table.path}: no answer to {shown(question)} is one of gold's values: it has "
                f"{listed(sorted(set(ours)), 3)}, and gold has {listed(sorted(theirs), 3)}. {fix}"
            )


def _is_other_vocabulary(said: Sequence[str], truth: set[str]) -> bool:
    """Within one question, a few wrong answers may well share no value with gold, so more is needed."""
    values = set(said)
    if (
        len(said) < _SEVERAL_ANSWERS
        or not truth
        or values & truth
        or set(map(kind_of, values | truth)) != {"word"}
    ):
        return False
    is_latin = [{bool(re.search("[A-Za-z]", word)) for word in words} for words in (values, truth)]
    in_other_script = is_latin[0].isdisjoint(is_latin[1])
    return in_other_script or (min(len(values), len(truth)) > 1 and len(said) >= _MANY_ANSWERS)
