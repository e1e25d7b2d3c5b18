"""A rulebook file as its author writes it, and the ledger that it shows to the model."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from ...contracts.answers import ABSTENTIONS
from ...contracts.base import Settings, digest
from ...contracts.errors import SetupError
from ...contracts.questions import Ledger, Option, Party, Question
from ..names import suggestion

Text = str | dict[str, str]
"""One wording for all languages, or one for each language code."""

_Name = Annotated[str, Meta(min_length=1)]
_PLACEHOLDERS = ("{vehicle}", "{차량}")
_PARTY_DISPLAY: dict[Party, dict[str, str]] = {
    "self": {"en": "the camera car", "ko": "내 차량"},
    "other": {"en": "the other vehicle", "ko": "상대 차량"},
}


class LabelledValue(Settings, frozen=True):
    code: _Name
    label: Text = ""


class RuleQuestion(Settings, frozen=True):
    question_id: _Name
    text: Text
    values: tuple[_Name | LabelledValue, ...] | dict[_Name, Text]
    subject: Literal["party", "scene", "relation"] = "scene"
    text_self: Text = ""
    text_other: Text = ""
    note: Text = ""
    time_scope: Literal["instant", "span", "none"] = "none"
    viewpoint: str = "either"
    modality: str = "vision"
    group: str = ""
    precondition: str | tuple[str, ...] | None = None
    """Conditions that must all hold before the question is asked."""
    flip_map: dict[str, str] | None = None
    """What a relation's value becomes from the other party's standpoint. Values left out stay."""
    gate: tuple[str, ...] = ()
    """Makes this a gate: any other value puts the clip out of scope."""

    @property
    def labels(self) -> list[tuple[str, Text]]:
        if isinstance(self.values, dict):
            return list(self.values.items())
        return [(value, "") if isinstance(value, str) else (value.code, value.label) for value in self.values]

    @property
    def codes(self) -> list[str]:
        return [code for code, _ in self.labels]


class Chart(Settings, frozen=True):
    chart: _Name
    ratio: tuple[int, int]
    """A : B."""
    when: str | tuple[str, ...]
    """Conditions that must all hold. A relation is stated from A's standpoint."""
    title: Text = ""
    priority: int = 0
    """A chart that holds rules out those of lower priority, as a special case does the general one."""


class Rulebook(Settings, frozen=True):
    questions: Annotated[tuple[RuleQuestion, ...], Meta(min_length=1, max_length=2000)]
    charts: Annotated[tuple[Chart, ...], Meta(min_length=1, max_length=2000)]
    notice: Text = ""
    observation_rules: tuple[Text, ...] = ()
    party_display: dict[Party, Text] = {}
    """What stands for ``{vehicle}`` in a party question."""
    eager: tuple[str, ...] = ()
    """Ids of questions that nearly every clip needs. Gates are always among them."""


def check_rulebook(rulebook: Rulebook) -> None:
    """Raise ``SetupError`` for any fault outside the conditions, which are checked as they are compiled."""
    ids = dict.fromkeys(question.question_id for question in rulebook.questions)
    _refuse_repeats((question.question_id for question in rulebook.questions), "question")
    _refuse_repeats((chart.chart for chart in rulebook.charts), "chart")
    for question in rulebook.questions:
        _check_question(question)
    for name in rulebook.eager:
        if name not in ids:
            raise SetupError(f"`eager` names the unknown question {name!r}. {suggestion(name, ids)}")
    for chart in rulebook.charts:
        if min(chart.ratio) < 0 or sum(chart.ratio) != 100:
            raise SetupError(
                f"chart {chart.chart} has the ratio {list(chart.ratio)}. Give two shares that add up to 100."
            )


def _refuse_repeats(names: Iterable[str], kind: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SetupError(f"{kind} {name!r} is listed {count} times. Keep one, or rename the others.")


def _check_question(question: RuleQuestion) -> None:
    name, codes = f"question {question.question_id}", dict.fromkeys(question.codes)
    if not codes:
        raise SetupError(f"{name} has no values. List the answers that it may take.")
    _refuse_repeats(question.codes, f"{name}: value")
    if reserved := [code for code in codes if code in ABSTENTIONS]:
        raise SetupError(f"{name} lists {reserved[0]!r}, an abstention that every question has. Remove it.")
    flips = question.flip_map or {}
    for key, used in (("gate", question.gate), ("flip_map", (*flips, *flips.values()))):
        for code in used:
            if code not in codes:
                raise SetupError(
                    f"{name}: `{key}` names the unknown value {code!r}. {suggestion(code, codes)}"
                )
    if flips and question.subject != "relation":
        raise SetupError(f'{name} has a flip_map, which only relations have. Set subject = "relation".')
    for code, flipped in flips.items():
        if flips.get(flipped) != code:
            raise SetupError(
                f'{name}: `flip_map` turns {code} into {flipped} but not back. Add {flipped} = "{code}".'
            )
    if question.gate and question.precondition:
        raise SetupError(f"{name} is a gate, which is always asked. Remove its precondition.")


def chart_titles(rulebook: Rulebook, language: str) -> dict[str, str]:
    """By chart. No model reads a title, so one in another language will do."""
    return {
        chart.chart: title
        if isinstance(title, str)
        else title.get(language) or next(iter(title.values()), "")
        for chart in rulebook.charts
        for title in [chart.title]
    }


def build_ledger(rulebook: Rulebook, language: str) -> Ledger:
    """The questions in one language, with nothing of the charts."""

    def say(text: Text, what: str) -> str:
        if isinstance(text, str):
            return text
        if language not in text:
            raise SetupError(
                f"{what} has no wording in {language!r}, only in: {', '.join(text) or 'none'}. "
                "Add one, or set `language`."
            )
        return text[language]

    def for_party(question: RuleQuestion, party: Party, given: Text) -> str:
        if question.subject != "party":
            return ""
        default = _PARTY_DISPLAY[party].get(language, _PARTY_DISPLAY[party]["en"])
        display = say(rulebook.party_display.get(party, default), "party_display")
        text = say(given or question.text, f"question {question.question_id}")
        if not given and not any(placeholder in text for placeholder in _PLACEHOLDERS):
            raise SetupError(
                f"party question {question.question_id} reads the same for both parties. "
                "Put {vehicle} in its text, or give text_self and text_other."
            )
        for placeholder in _PLACEHOLDERS:
            text = text.replace(placeholder, display)
        return text

    def render(question: RuleQuestion) -> Question:
        name = f"question {question.question_id}"
        if not say(question.text, name).strip():
            raise SetupError(f"{name} has an empty `text`. Write the question there.")
        return Question(
            id=question.question_id,
            text=say(question.text, name),
            options=tuple(
                Option(code=code, label=say(label, f"{name}: value {code}"))
                for code, label in question.labels
            ),
            subject=question.subject,
            text_self=for_party(question, "self", question.text_self),
            text_other=for_party(question, "other", question.text_other),
            note=say(question.note, f"{name}: note"),
            time_scope=question.time_scope,
            viewpoint=question.viewpoint,
            modality=question.modality,
            group=question.group,
        )

    questions = {question.question_id: render(question) for question in rulebook.questions}
    gates = [question.question_id for question in rulebook.questions if question.gate]
    eager = dict.fromkeys([*gates, *rulebook.eager])
    return Ledger(
        questions=tuple(questions.values()),
        observation_rules=tuple(say(rule, "an observation rule") for rule in rulebook.observation_rules),
        eager=tuple(item for name in eager for item in questions[name].items),
        version=digest(rulebook, list(questions.values()))[:12],
    )
