"""Between another engine's JSON and our types, by the mapping alone. No I/O."""

import copy
from collections.abc import Sequence
from typing import Any, get_args

from ...contracts.answers import ABSTENTIONS
from ...contracts.base import digest
from ...contracts.engine import EngineMapping, State, Submission, Verdict
from ...contracts.errors import EngineError
from ...contracts.questions import Item, Ledger, Option, Party, Question
from ..names import suggestion
from ..settings import is_list, is_mapping
from .document import Document, scalar_text, spellings

_PARTIES: tuple[Party, ...] = get_args(Party)
_STATES: tuple[State, ...] = get_args(State)
_OPTIONAL = ("text_self", "text_other", "subject", "note", "time_scope", "viewpoint", "modality", "group")


class Wire:
    """One ledger of one engine. Raises ``EngineError``, naming the setting that is off."""

    def __init__(self, mapping: EngineMapping, questions: Document, meta: Document | None) -> None:
        self._mapping = mapping
        self._sent_as: dict[tuple[str, str], object] = {}
        """Codes are text to us, but an engine that lists numbers gets numbers back."""
        self._questions = self._read_questions(questions)
        sources = [meta, questions] if meta else [questions]

        def holder(setting: str) -> Document:
            found = next((source for source in sources if source.find(setting) is not None), None)
            if found is None and questions.is_mapped(setting):
                raise sources[0].error(setting)
            return found or questions

        self.version = holder("version").text("version")
        """``None`` when neither route states one."""
        rules, eager = _read_rules(holder("rules")), self._read_eager(holder("eager"))
        listed = tuple(self._questions.values())
        self.ledger = Ledger(
            questions=listed,
            observation_rules=rules,
            eager=eager,
            version=self.version or digest(listed, rules)[:12],
        )

    def request(self, answers: Sequence[Submission]) -> object:
        """The body of a call to the evaluate route."""
        fields = self._mapping.request
        listed: list[dict[str, Any]] = []
        keyed: dict[str, object] = {}
        for answer in answers:
            abstains = answer.value in ABSTENTIONS
            party = answer.party and self._spell(answer.party)
            value = self._sent_as.get((answer.question, answer.value), answer.value)
            if abstains:
                value = None if fields.status else self._spell(answer.value)
            entry: dict[str, Any] = {}
            _put(entry, fields.value, value)
            if fields.status:
                _put(entry, fields.status, self._spell(answer.value if abstains else "observed"))
            if fields.key:
                key = fields.key.replace("{question}", answer.question).replace("{party}", party or "")
                keyed[key if party else answer.question] = entry if fields.status else value
                continue
            _put(entry, fields.question, answer.question)
            if party:
                _put(entry, fields.party, party)
            listed.append(entry)
        if fields.answers == ".":
            return fields.extra | keyed if fields.key else listed
        body = copy.deepcopy(fields.extra)
        _put(body, fields.answers, keyed if fields.key else listed)
        return body

    def verdict(self, reply: Document) -> Verdict:
        state = reply.word("state", _STATES, self._mapping)
        if state is None:
            raise reply.error("state")
        candidates = tuple(key or each.required("chart_id") for key, each in reply.members("candidates"))
        chart = None
        if state in ("confirmed", "leading") and (found := reply.find("chart")):
            chart = reply.part(found, "the chart").required("chart_id")
        if state == "confirmed" and chart is None:
            if reply.is_mapped("chart") or len(candidates) != 1:
                raise reply.error("chart", "is confirmed but has nothing at")
            chart = candidates[0]
        ratio = self._read_ratio(reply) if chart else None
        if state == "confirmed" and ratio is None and reply.is_mapped("ratio"):
            raise reply.error("ratio", "is confirmed but has nothing at")
        following = reply.find("next")
        title = scalar_text(reply.find("title")) if chart and not following else None
        return Verdict(
            state=state,
            chart=chart,
            title=title or "",
            ratio=ratio,
            candidates=candidates,
            next=self._read_item(reply.part(following, "the next question"), reply) if following else None,
            likely=tuple(self._read_item(each, each) for _, each in reply.members("likely")),
        )

    def _spell(self, word: str) -> str:
        return spellings(self._mapping, word)[0]

    def _read_questions(self, body: Document) -> dict[str, Question]:
        entries = [
            (key, entry) for key, entry in body.members("questions") if not (key or "").startswith("_")
        ]
        # An envelope of unknown name would otherwise pass for questions keyed by their ids.
        if not entries or not all(is_mapping(entry.data) for _, entry in entries):
            raise body.error("questions", "has no questions at")
        if not body.is_mapped("questions") and all(key and not e.find("options") for key, e in entries):
            raise body.error("questions", "has no questions at")
        for setting in _OPTIONAL:
            if body.is_mapped(setting) and all(entry.find(setting) is None for _, entry in entries):
                raise entries[0][1].error(setting, "has, like every other question, nothing at")
        questions: dict[str, Question] = {}
        for key, entry in entries:
            question = self._read_question(entry.text("id") or key or entry.required("id"), entry)
            if questions.setdefault(question.id, question) is not question:
                raise entry.error("id", f"repeats {question.id!r} at")
        labelled = any(option.label for question in questions.values() for option in question.options)
        if not labelled and body.is_mapped("label"):
            raise next(entries[0][1].members("options"))[1].error("label")
        return questions

    def _read_question(self, name: str, entry: Document) -> Question:
        subject = entry.word("subject", ("party", "scene", "relation"), self._mapping)
        subject = subject or ("party" if entry.text("text_self") else "scene")
        text_self = entry.required("text_self") if subject == "party" else ""
        modality = entry.text("modality") or "vision"
        viewpoint = entry.text("viewpoint") or "either"
        scope = None
        if (entry.text("time_scope") or "").casefold() != "none":
            scope = entry.word("time_scope", ("instant", "span", "none"), self._mapping)
        return Question(
            id=name,
            text=entry.text("text") or text_self or entry.required("text"),
            options=self._read_options(name, entry),
            subject=subject,
            text_self=text_self,
            text_other=entry.required("text_other") if subject == "party" else "",
            note=entry.text("note") or "",
            time_scope=scope or "none",
            viewpoint=next((p for p in _PARTIES if viewpoint in spellings(self._mapping, p)), viewpoint),
            modality="non_vision" if modality in spellings(self._mapping, "non_vision") else modality,
            group=entry.text("group") or "",
        )

    def _read_options(self, name: str, entry: Document) -> tuple[Option, ...]:
        abstentions = {theirs for ours in ABSTENTIONS for theirs in (ours, *spellings(self._mapping, ours))}
        options: dict[str, Option] = {}
        for key, option in entry.members("options"):
            if is_mapping(option.data) or is_list(option.data):
                code, label = key or option.required("code"), option.text("label")
                sent = key or option.find("code")
            else:
                code, label = (key, scalar_text(option.data)) if key else (scalar_text(option.data), None)
                sent = key or option.data
            if code and code not in abstentions:  # every question gets those anyway
                options[code] = Option(code=code, label=label or "")
                self._sent_as[name, code] = sent
        if not options:
            raise entry.error("options")
        return tuple(options.values())

    def _read_eager(self, source: Document) -> tuple[Item, ...]:
        named = [
            each.text("id") if is_mapping(each.data) else each.data for _, each in source.members("eager")
        ]
        for name in self._mapping.eager:
            if name not in self._questions:
                raise EngineError(
                    f"`eager` under [engine_mapping] names {name!r}, which the engine does not ask. "
                    + suggestion(name, self._questions)
                )
        names = dict.fromkeys(str(name) for name in (*named, *self._mapping.eager))
        return tuple(
            item for name in names if name in self._questions for item in self._questions[name].items
        )

    def _read_item(self, entry: Document, reply: Document) -> Item:
        name = entry.required("question")
        if name not in self._questions:
            raise entry.error("question", f"names {name[:60]!r}, which is not in the ledger, at")
        if self._questions[name].subject != "party":
            return Item(question=name)
        party = entry.word("party", _PARTIES, self._mapping) or reply.word("party", _PARTIES, self._mapping)
        if party is None:
            raise entry.error("party", f"asks the party question {name} but has nothing at")
        return Item(question=name, party=party)

    def _read_ratio(self, reply: Document) -> tuple[int, int] | None:
        if (found := reply.find("ratio")) is None:
            return None
        if is_mapping(found):
            shares = [found.get(self._spell(party)) for party in _PARTIES]
        else:
            shares = found if is_list(found) else str(found).split(":")
        try:
            numbers = [float(str(share).strip(" %")) for share in shares]
        except ValueError:
            numbers = []
        if len(numbers) == 1 and numbers[0].is_integer():
            numbers.append(100 - numbers[0])
        if len(numbers) != 2 or min(numbers) < 0 or not 99 <= sum(numbers) <= 101:
            raise reply.error("ratio", "has no ratio in percent, as camera car : other, at", found)
        return round(numbers[0]), round(numbers[1])


def _read_rules(source: Document) -> tuple[str, ...]:
    if isinstance(whole := source.find("rules"), str):
        return tuple(line.strip() for line in whole.splitlines() if line.strip())
    return tuple(f"{key or ''} {rule.required('rule_text')}".strip() for key, rule in source.members("rules"))


def _put(target: dict[str, Any], path: str, value: object) -> None:
    *parents, last = path.split(".")
    for step in parents:
        if not is_mapping(inner := target.setdefault(step, {})):
            raise EngineError(f"Two fields under [engine_mapping.request] both use `{step}`. Rename one.")
        target = inner
    target[last] = value
