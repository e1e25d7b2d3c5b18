"""A label made in the browser holds its option's code, while the rest of gold may say ``B`` or ``눈``.

A run's questions turn those into codes. A file of answers is scored with no questions, so there each label
is put into gold's own spelling instead.
"""

from collections.abc import Mapping
from pathlib import Path
from string import ascii_uppercase

from msgspec.structs import replace

from ...contracts.gold import Gold, Spelling
from ...contracts.questions import Option
from ...serve.names import value_key
from .known import Known
from .label_files import AnswerLabel, LabelFile
from .roles import ONLY_QUESTION
from .spelling import same_option


class GoldSpelling:
    """``gold`` is without the labels in ``files``, which are by clip. ``stated`` is from ``[columns]``."""

    def __init__(
        self, gold: Gold, files: Mapping[str, Mapping[Path, LabelFile]], stated: Spelling | None
    ) -> None:
        rows = {(row.question, row.value or "") for clip in gold.clips.values() for row in clip.answers}
        self._has_no_ids = {question for question, _ in rows} == {ONLY_QUESTION}
        self._listed = Known((), gold.questions)
        self._names = {
            (clip, label.question_id, label.value): (label.value_text or "", label.value_number)
            for clip, own in files.items()
            for file in own.values()
            for change in file.history
            for label in (*change.was, *change.labels)
            if isinstance(label, AnswerLabel) and label.value and label.value_number
        }
        used = {value_key(value) for _, value in rows if value}
        uses_texts = any(
            value_key(text) in used and value_key(code) not in used
            for (_, _, code), (text, _) in self._names.items()
        )
        self._spelling = stated or ("label" if uses_texts else "code")

    def respell(self, clip: str, label: AnswerLabel) -> AnswerLabel:
        question, value = ONLY_QUESTION if self._has_no_ids else label.question_id, label.value
        text, number = self._names.get((clip, label.question_id, value or ""), ("", 0))
        if value and (listed := self._listed.questions_of(clip).get(question)):
            same = same_option(Option(code=value, label=text), (), listed.options)
            value = same.code if same else value
        elif number:
            letter = ascii_uppercase[number - 1 : number]
            names = {"label": text, "letter": letter, "index": str(number - 1), "number": str(number)}
            value = names.get(self._spelling) or value
        return replace(label, question_id=question, value=value)
