"""Gold's answers, held against the questions."""

import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS
from ...contracts.gold import Row, Spelling
from ...contracts.questions import Question
from ...serve.names import as_text, listed, shown, suggestion, value_key
from .known import Known
from .options import printed_list
from .roles import EITHER_NAMES, MODEL_NAMES
from .rows import (
    Placed,
    evidence_of,
    is_rival,
    or_skip,
    place_rows,
    refuse_mistyped_ids,
    spare_columns,
    stated_status,
    status_word,
)
from .spelling import decide_spelling, find_option, is_listed, kind_of, same_option
from .table import Table


def read_labels(items: Table, notes: list[str]) -> list[Placed]:
    """The rows that label something, with each value as its question's code. Raises ``SetupError``."""
    placed = place_rows(items, "value")
    items.refuse_typos("value")
    if placed and not (items.column("value") or items.column("status")):
        raise placed[0].entry.missing("value")
    _refuse_rivals(items, placed)
    texts = _single_values(placed)
    spelling = decide_spelling(
        [(e.entry, text, e.options) for e, text in zip(placed, texts, strict=True)], "spelling"
    )
    labels: list[Placed] = []
    skipped, first = 0, ""
    for each, text in zip(placed, texts, strict=True):
        try:
            if row := _label(each, text, spelling):
                labels.append(replace(each, row=replace(row, evidence=evidence_of(each.entry))))
        except _OffLedger as error:
            if items.columns.off_ledger == "refuse":
                raise each.entry.error(str(error)) from None
            skipped, first = skipped + 1, first or f"{each.entry.where}: {error}"
    if skipped:
        notes.append(f"Gold answers off the ledger, skipped: {skipped}. First: {first}")
    return labels


class _OffLedger(Exception):
    """Its message is made only when it is shown, since finding the nearest value takes time."""

    def __init__(self, message: Callable[[], str]) -> None:
        self._message = message

    def __str__(self) -> str:
        return self._message()


def _single_values(placed: Sequence[Placed]) -> list[str]:
    """A list in a cell stands for its one item. No answer could match several, as in ``rain|snow``."""
    texts = [each.entry.text("value") for each in placed]
    used = set(map(value_key, texts))
    for place, (each, text) in enumerate(zip(placed, texts, strict=True)):
        if find_option(text, each.options, "label") or find_option(text, each.options):
            continue
        parts = printed_list(text) or [text]
        joined = set(map(value_key, re.split("[,;]", text)))
        if len(parts) > 1 or "|" in text or (len(joined) > 1 and joined <= used and kind_of(text) == "word"):
            raise each.entry.error(f"{shown(text)} is several values, and a question takes one. Give one.")
        texts[place] = parts[0]
    return texts


def _refuse_rivals(items: Table, placed: Sequence[Placed]) -> None:
    """The truth may stand under a name that we do not know, beside a model's answers or older labels."""
    names = items.column("value")
    vague = set(names) <= set(items.named(set(EITHER_NAMES) - {"value"}))
    values = {value_key(cell) for name in names for cell in items.cells(name)}
    # A benchmark that numbers its options has other columns of small numbers.
    numbered = any(each.own_options for each in placed) and set(map(kind_of, values)) == {"number"}
    if items.chosen("value") or items.chosen("prediction") == names or numbered:
        return

    def column(*among: str) -> list[str]:
        return [value_key(as_text(each.entry.cells.get(name))) for name in among[:1] for each in placed]

    own, model = column(*names), column(*items.chosen("prediction"), *items.named(MODEL_NAMES))
    lists = {id(each.options): each.options for each in placed}.values()
    values.update(value_key(option.code) for options in lists for option in options)
    for name in spare_columns(items) if names else ():
        cells = items.cells(name)
        if 3 * sum(value_key(cell) in values for cell in cells) > len(cells) and (
            vague or is_rival(column(name), own, model or [""] * len(own))
        ):
            items.bind("value", [*names, name])


def _label(placed: Placed, text: str, spelling: Spelling) -> Row | None:
    row, entry, question, own = placed.row, placed.entry, placed.question, placed.own_options
    status = stated_status(entry, text)
    if status not in (None, "observed") and text and status_word(text) != status and as_text(status) != text:
        raise entry.error(
            f"it has both the value {shown(text)} and the status {shown(status or '')}. Clear one or, if the "
            f"status is not gold's, {entry.table.ignoring(entry.name('status'))}"
        )
    # Someone's export may serve as gold, but a call that failed says nothing about the clip.
    if not (text or status) or status not in (None, "observed", *ABSTENTIONS):
        return None
    if question and question.text and question.subject == "party" and row.party is None:
        raise _OffLedger(lambda: f"{shown(row.question)} is asked of each party. Give `self` or `other`.")
    if status and status != "observed":
        is_own = is_listed(status, placed.options)
        return replace(row, value=status) if is_own else replace(row, status=status)
    if option := find_option(text, placed.options, spelling):
        if (
            own
            and question
            and question.options
            and not (option := same_option(option, own, question.options))
        ):
            raise _OffLedger(
                lambda: f"its options are not those of the question {shown(row.question)}. Correct them."
            )
        return replace(row, value=option.code)
    if (word := status_word(text)) and (placed.options or not status):
        return replace(row, status=word) if word in ABSTENTIONS else None
    if placed.options:
        raise _OffLedger(lambda: _no_value(text, placed))
    return replace(row, value=text)


def _no_value(text: str, placed: Placed) -> str:
    names = [name for option in placed.options for name in (option.code, option.label) if name]
    problem = "stands for several values" if names.count(text) > 1 else "is not a value"
    return f"{shown(text)} {problem} of {shown(placed.row.question)}. {suggestion(text, names)}"


def check_ids(labels: Sequence[Placed], known: Known, notes: list[str]) -> None:
    """Gold may label more questions than are asked, but none that is an asked one under another id."""
    refuse_mistyped_ids(labels, known)
    strangers: dict[str, list[Placed]] = {}
    for each in labels:
        if each.is_stranger and (each.row.clip in known.clips.real or not known.clips.real):
            strangers.setdefault(each.row.question, []).append(each)
    labelled = {each.row.question for each in labels}
    unlabelled: dict[str, list[tuple[Question, set[str]]]] = {}
    for question in known.questions:
        if question.clip is None and question.id not in labelled:
            codes = {value_key(option.code) for option in question.options}
            for code in codes:
                unlabelled.setdefault(code, []).append((question, codes))
    for name, rows in strangers.items():
        values = {value_key(each.row.value) for each in rows if each.row.value}
        fewest = min((unlabelled.get(value, ()) for value in values), key=len, default=())
        refuses = rows[0].entry.table.columns.off_ledger == "refuse"
        if refuses and (meant := next((question for question, codes in fewest if values <= codes), None)):
            raise rows[0].entry.error(
                f"there is no question {shown(name)}, but its values are those of {shown(meant.id)}, which "
                f"gold lacks. If it is that one, rename it; if it is a tag, give its rows `asked_by` = "
                f"`tag`. {or_skip()}"
            )
    if strangers:
        notes.append(f"Gold also answers {listed(strangers)}, which nobody asked.")
