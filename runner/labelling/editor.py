"""Which questions a clip still needs, and whether a change fits the questions and charts."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from ...actors.method.prompts import TEMPLATES
from ...contracts.answers import ABSTENTIONS, Span
from ...contracts.engine import Verdict
from ...contracts.errors import SetupError
from ...contracts.gold import ClipGold, Row
from ...contracts.questions import Item, Question
from ...contracts.words import item_name
from ...serve.engine import DecisionTree
from ...serve.names import shown, suggestion
from ..inputs.label_files import AnswerLabel, ChartLabel, ContactLabel, Label, RemarkLabel, as_row, with_label
from ..replay import outcome_of
from ..scoring.facts import Target
from .payloads import Choice, Line, Past, Sheet
from .store import Store

_LONGEST_REMARK = 10_000


@dataclass(frozen=True)
class Editor:
    """Questions, clips and charts are those that the store knows. Methods raise ``SetupError``."""

    store: Store
    tree: DecisionTree | None
    tags: Collection[str]
    titles: Mapping[str, str]
    language: str

    def sheet(self, clip: str) -> Sheet:
        questions, now = self._questions(clip), self.store.clip(clip)
        gold, rows = now.gold, {row.item: row for row in now.gold.answers}
        asked, verdict = self._lead(clip, gold)

        def line(item: Item) -> Line:
            signed = now.labels.get((item.question, item.party))
            return self._line(
                questions[item.question], item, rows.get(item), signed.labeler if signed else ""
            )

        return Sheet(
            clip=clip,
            version=now.version,
            labeler=self.store.labeler,
            asked=[line(item) for item in asked],
            others=[line(item) for each in questions.values() for item in each.items if item not in asked],
            verdict=verdict,
            charts={chart: self.titles.get(chart, "") for chart in self.store.known.charts.real},
            chart=gold.chart,
            fault_share=gold.fault_share,
            needs_chart=self._needs_chart(gold),
            excluded=gold.excluded,
            contact_t=gold.scene and gold.scene.contact_t,
            remark=gold.remark,
            history=[
                Past(at=it.at, labeler=who, text=_told(it.labels, it.was), undone=bool(it.undone_at))
                for who, it in now.history
            ],
            can_undo=any(not change.undone_at for change in self.store.own(clip)[1].history),
        )

    def is_labelled(self, clip: str) -> bool:
        gold = self.store.clip(clip).gold
        answered = {row.item for row in gold.answers}
        return answered.issuperset(self._lead(clip, gold)[0]) and not self._needs_chart(gold)

    def change(self, clip: str, version: str, label: Label) -> None:
        self._questions(clip)
        self.store.change(
            clip, version, lambda gold: [(it, _was(it, gold)) for it in self._checked(clip, gold, label)]
        )

    def _questions(self, clip: str) -> Mapping[str, Question]:
        if clip not in (clips := self.store.known.clips.real):
            raise SetupError(f"There is no clip {shown(clip)}. {suggestion(clip, clips)}")
        return self.store.known.questions_of(clip)

    def _lead(self, clip: str, gold: ClipGold) -> tuple[dict[Item, None], Verdict | None]:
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

    def _checked(self, clip: str, gold: ClipGold, label: Label) -> list[Label]:
        """The label as it is kept, and any that must change with it."""
        if isinstance(label, AnswerLabel):
            label = self._answer(clip, label)
            after = with_label(gold, clip, label, self.store.known)
            return [label, ChartLabel()] if self._outdates_chart(gold, after) else [label]
        if isinstance(label, ChartLabel):
            if label.chart is not None and label.chart not in (charts := self.store.known.charts.real):
                raise SetupError(f"There is no chart {shown(label.chart)}. {suggestion(label.chart, charts)}")
            verdict = self.tree and self.tree.walk(_said(gold)).verdict
            is_engines = bool(label.chart and verdict and verdict.chart == label.chart)
            is_engines &= not (verdict and Target(label.chart, label.fault_share).is_lost(verdict))
            return [replace(label, reviewed=not is_engines or (gold.reviewed and gold.chart == label.chart))]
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
        return replace(_as_label(item, row), asked_by="tag" if question.id in self.tags else None)

    def _outdates_chart(self, before: ClipGold, after: ClipGold) -> bool:
        """Whether gold's chart, or its having none, rested on the answer that has changed."""
        if self.tree is None:
            return False
        old, walk = self.tree.walk(_said(before)).verdict, self.tree.walk(_said(after))
        is_other = outcome_of(old) != outcome_of(walk.verdict)
        if before.chart is None:
            return before.reviewed and before.fault_share is None and is_other
        target = Target(before.chart, before.fault_share)
        is_reopened = old.state == "confirmed" and is_other and bool(walk.unanswered)
        return not (before.reviewed or target.is_lost(old)) and (target.is_lost(walk.verdict) or is_reopened)

    def _line(self, question: Question, item: Item, row: Row | None, by: str) -> Line:
        choices = {
            each.code: Choice(code=each.code, label=each.label, abstains=False) for each in question.options
        }
        for code, meaning in _meanings(self.language).items():
            choices.setdefault(code, Choice(code=code, label=meaning, abstains=True))
        return Line(
            question=item.question,
            party=item.party,
            text=question.wording(item.party),
            note=question.note,
            part=Span(start=question.start or 0, end=question.end or 0) if question.is_about_a_part else None,
            choices=list(choices.values()),
            answer=row and (row.value or row.status),
            evidence=row and row.evidence,
            by=by,
        )


@cache
def _meanings(language: str) -> dict[str, str]:
    """What the built-in prompts say that each abstention means."""
    path = TEMPLATES / language / "base.j2"
    template = (path if path.is_file() else TEMPLATES / "en" / "base.j2").read_text("utf-8")
    return dict(re.findall(f'^ +"({"|".join(ABSTENTIONS)})": "(.+)",$', template, re.MULTILINE))


def _said(gold: ClipGold) -> dict[Item, str]:
    return {row.item: row.value or row.status for row in gold.answers}


def _as_label(item: Item, row: Row | None) -> AnswerLabel:
    return AnswerLabel(
        question_id=item.question,
        party=item.party,
        value=row and row.value,
        status=next((each for each in ABSTENTIONS if row and each == row.status), None),
        evidence_start=row and row.evidence and max(row.evidence.start, 0),
        evidence_end=row and row.evidence and max(row.evidence.end, 0),
    )


def _was(label: Label, gold: ClipGold) -> Label:
    """What gold says of the same subject."""
    if isinstance(label, AnswerLabel):
        item = Item(question=label.question_id, party=label.party)
        return _as_label(item, next((row for row in gold.answers if row.item == item), None))
    if isinstance(label, ChartLabel):
        return ChartLabel(chart=gold.chart, fault_share=gold.fault_share, reviewed=gold.reviewed)
    if isinstance(label, ContactLabel):
        contact = gold.scene and gold.scene.contact_t
        return ContactLabel(contact_t=contact and max(contact, 0))
    return RemarkLabel(remark=gold.remark)


def _told(labels: tuple[Label, ...], was: tuple[Label, ...]) -> str:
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
