"""Which questions a clip still needs, and whether a change fits the questions and charts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from ...contracts.answers import ABSTENTIONS, Span
from ...contracts.engine import Verdict
from ...contracts.errors import SetupError
from ...contracts.gold import ClipGold, Row
from ...contracts.questions import Item, Question
from ...contracts.words import item_name
from ...serve.engine import DecisionTree
from ...serve.names import shown, suggestion
from ..inputs.label_files import (
    AnswerLabel,
    ChartLabel,
    ContactLabel,
    Label,
    RemarkLabel,
    as_row,
    has_reviewed_chart,
    with_label,
)
from ..replay import outcome_of
from ..scoring.facts import Target
from .payloads import Choice, EditableAnswer, EditableGold, HistoryEntry
from .store import Store, StoredGold

_LONGEST_REMARK = 10_000
_MEANINGS = {
    "en": {
        "unknown": "the video does not settle it",
        "occluded": "something hides it",
        "off_screen": "it happens outside the frame",
        "not_applicable": "the question does not apply here",
    },
    "ko": {
        "unknown": "영상으로는 판단할 수 없음",
        "occluded": "다른 것에 가려짐",
        "off_screen": "화면 밖에서 일어남",
        "not_applicable": "이 경우에는 해당하지 않는 질문임",
    },
}
"""Of the abstentions, in the words of the built-in prompts. A test keeps the two alike."""


@dataclass(frozen=True)
class Editor:
    """Questions, clips and charts are those that the store knows. Methods raise ``SetupError``."""

    store: Store
    tree: DecisionTree | None
    tags: Collection[str]
    titles: Mapping[str, str]
    language: str

    def editable(self, clip: str) -> EditableGold:
        questions, now = self._questions(clip), self.store.clip(clip)
        gold, rows = now.gold, {row.item: row for row in now.gold.answers}
        asked, verdict = self._asked(clip, gold)

        def answer(item: Item) -> EditableAnswer:
            label = now.labels.get((item.question, item.party))
            return self._editable_answer(
                questions[item.question], item, rows.get(item), label.labeler if label else ""
            )

        return EditableGold(
            clip=clip,
            version=now.version,
            labeler=self.store.labeler,
            asked=[answer(item) for item in asked],
            others=[answer(item) for each in questions.values() for item in each.items if item not in asked],
            verdict=verdict,
            charts={chart: self.titles.get(chart, "") for chart in self.store.known.charts.real},
            chart=gold.chart,
            fault_share=gold.fault_share,
            needs_chart=self._needs_chart(gold),
            excluded=gold.excluded,
            contact_t=gold.scene and gold.scene.contact_t,
            remark=gold.remark,
            history=[
                HistoryEntry(
                    at=it.at, labeler=who, text=_describe(it.labels, it.was), undone=bool(it.undone_at)
                )
                for who, it in now.history
            ],
            can_undo=any(not change.undone_at for change in self.store.own(clip)[1].history),
        )

    def is_labelled(self, clip: str) -> bool:
        gold = self.store.clip(clip).gold
        answered = {row.item for row in gold.answers}
        return answered.issuperset(self._asked(clip, gold)[0]) and not self._needs_chart(gold)

    def change(self, clip: str, version: str, label: Label) -> None:
        questions = self._questions(clip)

        def labels(now: StoredGold) -> list[tuple[Label, Label]]:
            return [(it, _was(it, now.gold, questions)) for it in self._checked(clip, now, label)]

        self.store.change(clip, version, labels)

    def _questions(self, clip: str) -> Mapping[str, Question]:
        if clip not in (clips := self.store.known.clips.real):
            raise SetupError(f"There is no clip {shown(clip)}. {suggestion(clip, clips)}")
        return self.store.known.questions_of(clip)

    def _asked(self, clip: str, gold: ClipGold) -> tuple[dict[Item, None], Verdict | None]:
        """The items that matter so far, in order, and the verdict once the engine has them all."""
        questions = self.store.known.questions_of(clip).values()
        items = [it for each in questions if not self.tree or each.id in self.tags for it in each.items]
        if self.tree is None:
            return dict.fromkeys(items), None
        walk = self.tree.walk(_said(gold))
        steps = list(walk.steps)
        if walk.unanswered:
            return dict.fromkeys([*steps[: steps.index(walk.unanswered[0]) + 1], *items]), None
        return dict.fromkeys([*steps, *items]), walk.verdict

    def _needs_chart(self, gold: ClipGold) -> bool:
        if self.tree is None or gold.excluded in ("engine_mismatch", "unknown_chart"):
            return self.tree is not None
        if gold.reviewed or gold.excluded:
            return False
        return not (gold.chart and Target(gold.chart, None).survives(self.tree.walk(_said(gold)).verdict))

    def _checked(self, clip: str, now: StoredGold, label: Label) -> list[Label]:
        """The label as it is kept, and any that must change with it."""
        gold, was_reviewed = now.gold, has_reviewed_chart(now.base)
        if isinstance(label, AnswerLabel):
            label = self._answer(clip, label)
            after = with_label(gold, clip, label, self.store.known)
            withdraws = not was_reviewed and self._outdates_chart(gold, after)
            return [label, ChartLabel()] if withdraws else [label]
        if isinstance(label, ChartLabel):
            if label.chart is not None and label.chart not in (charts := self.store.known.charts.real):
                raise SetupError(f"There is no chart {shown(label.chart)}. {suggestion(label.chart, charts)}")
            verdict = self.tree and self.tree.walk(_said(gold)).verdict
            is_engines = bool(label.chart and verdict and verdict.chart == label.chart)
            is_engines &= not (verdict and Target(label.chart, label.fault_share).is_lost(verdict))
            stays_reviewed = was_reviewed or (gold.reviewed and gold.chart == label.chart)
            return [replace(label, reviewed=stays_reviewed or not is_engines)]
        if isinstance(label, RemarkLabel) and len(label.remark) > _LONGEST_REMARK:
            raise SetupError(f"A remark holds up to {_LONGEST_REMARK:,} characters. Shorten it.")
        return [label]

    def _answer(self, clip: str, label: AnswerLabel) -> AnswerLabel:
        item, question = Item(question=label.question_id, party=label.party), self._questions(clip)
        if not (question := question.get(item.question)) or item not in question.items:
            raise SetupError(f"Nobody asks {shown(item_name(item.question, item.party))} about this clip.")
        row = as_row(label, clip, question)
        if row is None and (said := label.value or label.status):
            codes = [option.code for option in question.options]
            raise SetupError(f"{shown(said)} is not a value of {question.id}. {suggestion(said, codes)}")
        if row and row.evidence and row.evidence.end < row.evidence.start:
            raise SetupError("The evidence ends before it starts. Mark its end again.")
        return replace(_as_label(item, row, question), asked_by="tag" if question.id in self.tags else None)

    def _outdates_chart(self, before: ClipGold, after: ClipGold) -> bool:
        """Whether gold's chart, or its having none, rested on the answer that has changed."""
        if self.tree is None:  # an engine that cannot be asked may have needed any answer but a tag
            changed = {item.question for item, _ in _said(before).items() - _said(after).items()}
            may_rest = before.chart and not before.reviewed and self.store.known.charts.real
            return bool(may_rest and changed.difference(self.tags))
        old, walk = self.tree.walk(_said(before)).verdict, self.tree.walk(_said(after))
        is_other = outcome_of(old) != outcome_of(walk.verdict)
        if before.chart is None:
            return before.reviewed and before.fault_share is None and is_other
        target = Target(before.chart, before.fault_share)
        is_reopened = old.state == "confirmed" and is_other and bool(walk.unanswered)
        return not (before.reviewed or target.is_lost(old)) and (target.is_lost(walk.verdict) or is_reopened)

    def _editable_answer(self, question: Question, item: Item, row: Row | None, by: str) -> EditableAnswer:
        choices = {
            each.code: Choice(code=each.code, label=each.label, abstains=False) for each in question.options
        }
        for code, meaning in _MEANINGS.get(self.language, _MEANINGS["en"]).items():
            choices.setdefault(code, Choice(code=code, label=meaning, abstains=True))
        return EditableAnswer(
            question=item.question,
            party=item.party,
            text=question.wording(item.party),
            note=question.note,
            part=Span(start=question.start or 0, end=question.end or 0) if question.is_about_a_part else None,
            choices=list(choices.values()),
            answer=row and row.said,
            evidence=row and row.evidence,
            by=by,
        )


def _said(gold: ClipGold) -> dict[Item, str]:
    return {row.item: row.said for row in gold.answers}


def _as_label(item: Item, row: Row | None, question: Question) -> AnswerLabel:
    chosen = ((n, each.label) for n, each in enumerate(question.options, 1) if row and each.code == row.value)
    number, text = next(chosen, (None, None))
    return AnswerLabel(
        question_id=item.question,
        party=item.party,
        value=row and row.value,
        value_text=text or None,
        value_number=number,
        status=next((each for each in ABSTENTIONS if row and each == row.status), None),
        evidence_start=row and row.evidence and max(row.evidence.start, 0),
        evidence_end=row and row.evidence and max(row.evidence.end, 0),
    )


def _was(label: Label, gold: ClipGold, questions: Mapping[str, Question]) -> Label:
    """What gold says of the same subject."""
    if isinstance(label, AnswerLabel):
        item = Item(question=label.question_id, party=label.party)
        row = next((row for row in gold.answers if row.item == item), None)
        return _as_label(item, row, questions[item.question])
    if isinstance(label, ChartLabel):
        return ChartLabel(chart=gold.chart, fault_share=gold.fault_share, reviewed=gold.reviewed)
    if isinstance(label, ContactLabel):
        contact = gold.scene and gold.scene.contact_t
        return ContactLabel(contact_t=contact and max(contact, 0))
    return RemarkLabel(remark=gold.remark)


def _describe(labels: tuple[Label, ...], was: tuple[Label, ...]) -> str:
    """A change in words, such as ``weather: rain → snow``."""
    pairs = ((_words(old), _words(new)) for old, new in zip(was, labels, strict=False))
    return "; ".join(
        f"{name}: {f'{old} → ' if old else ''}{new or 'none'}" for (_, old), (name, new) in pairs
    )


def _words(label: Label) -> tuple[str, str]:
    if isinstance(label, AnswerLabel):
        times = (
            f" ({label.evidence_start}–{label.evidence_end} s)" if label.evidence_start is not None else ""
        )
        return item_name(label.question_id, label.party), (label.value or label.status or "") + times
    if isinstance(label, ChartLabel):
        share = "" if label.fault_share is None else f" {label.fault_share}:{100 - label.fault_share}"
        return "chart", f"{label.chart or ''}{share}".strip()
    if isinstance(label, ContactLabel):
        return "contact", "" if label.contact_t is None else f"{label.contact_t} s"
    return "remark", label.remark
