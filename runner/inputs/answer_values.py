"""From the cells of a file of answers to statuses and values."""

import functools
import re
from collections.abc import Sequence
from string import ascii_uppercase

from ...actors.method.parse_answer import read_reply, says_unsure
from ...contracts.answers import Status
from ...contracts.gold import Row, Spelling
from ...contracts.model import Reply
from ...contracts.questions import Option, Question
from ...serve.names import shown, value_key
from .rows import (
    Placed,
    status_word,
)
from .spelling import Cell, Options, find_option, kind_of, same_option, spelled

_BARE_VALUE = re.compile(r"[\w/+-]+(?:\.\d+)?(?: [\w/+-]+){0,3}\.?")
BLANKS = ("", "nan", "null", "none")
StatusAndValue = tuple[Status, str | None]


class AnswerReader:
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

    def read(self, texts: Sequence[str], spelling: Spelling) -> list[StatusAndValue]:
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

    def _one(self, placed: Placed, text: str, options: Options, spelling: Spelling) -> StatusAndValue:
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
    if value_key(text) in BLANKS:
        return "unknown", None
    if word := status_word(text):
        return word, None
    seen = spelled(options, spelling)
    reading = read_reply(Reply(text=text), Question(id="", text="", options=seen.options))
    return reading.status, next(iter(seen.having("code", reading.value)), None)
