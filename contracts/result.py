"""All that was learned about one clip, and how that reads as plain data."""

import re
from collections.abc import Iterable
from copy import deepcopy

from .answers import Answer, Outcome
from .base import Value
from .engine import Explanation, Submission, Verdict
from .questions import Item, Question
from .result_dict import (
    AnswerDict,
    ChartDict,
    ProvenanceDict,
    RankedChartDict,
    ResultDict,
    StatementDict,
    VerdictDict,
)
from .scene import SceneTable
from .shortlist import Overruled, RankedChart, Shortlist

_ADDRESS = re.compile(
    r"""\b\w{2,9}://[^\s'"]*[\w/]          # a URL
      | \b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b  # IPv4
      | (?:(?<![\w.-])[a-z][\w.-]* | \[?[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*\]?):\d{2,5}\b  # a host and port
    """,
    re.VERBOSE | re.IGNORECASE,
)
_FOLDER = r"""(?:[^\s/]+|(?!\s)(?:(?![:;]\s)[^/()\n]|\([^/()\n]*\))+(?<![\s~'"=]))/"""
"""A name may have spaces, so all up to the next slash is taken for one, unless it plainly ends before."""
_FOLDERS = re.compile(rf"""(?<=")/[^"\n]*/|(?<=')/[^'\n]*/(?:{_FOLDER})*|(?<![\w./])~?/(?:{_FOLDER})+""")


class ClipResult(Value, frozen=True):
    """All that was learned about one clip. Unless ``outcome`` is ``finished``, ``error`` says why not."""

    clip: str
    outcome: Outcome = "finished"
    answers: tuple[Answer, ...] = ()
    """To the ledger's questions, in the order asked."""
    tags: tuple[Answer, ...] = ()
    verdict: Verdict | None = None
    """``None`` when there is no engine."""
    shortlist: Shortlist | None = None
    """Under ``shortlist=True``. It is advice for a person, and never the verdict."""
    scene: SceneTable | None = None
    error: str = ""
    retryable: bool = False
    unused_calls: int = 0
    """Calls asked ahead that the engine never wanted."""
    n_kept: int | None = None
    """Frames that a strategy which walks chunks kept."""
    lacks_tags: bool = False
    """It is unfinished only for want of a tag, so its answers and verdict stand."""
    lacks_shortlist: bool = False
    """Likewise, for want of its shortlist."""
    questions: tuple[Question, ...] = ()
    """Those that its answers, tags and shortlist name."""
    explanation: Explanation = Explanation()
    provenance: ProvenanceDict | None = None
    """Where it came from. A runner always sets it."""

    def to_dict(self) -> ResultDict:
        """Plain JSON data in words that a person can read, with no address or folder of this machine."""
        words = _Words(self)
        return {
            "clip": self.clip,
            "outcome": self.outcome,
            "error": _without_places(self.error) or None,
            "retryable": self.retryable,
            "verdict": words.verdict(self.verdict) if self.verdict else None,
            "answers": list(map(words.answer, self.answers)),
            "tags": list(map(words.answer, self.tags)),
            "shortlist": list(map(words.ranked, self.shortlist.charts)) if self.shortlist else None,
            "provenance": deepcopy(self.provenance),
        }


def _without_places(error: str) -> str:
    return _FOLDERS.sub("", _ADDRESS.sub("[address]", error.replace("file://", "")))


class _Words:
    """Puts a result's wordings, labels and titles beside its ids and codes."""

    def __init__(self, result: ClipResult) -> None:
        self._questions = {question.id: question for question in result.questions}
        self._answers, self._why = result.answers, result.explanation

    def statement(self, said: Answer | Submission | Overruled) -> StatementDict:
        question = self._questions.get(said.question)
        labels = {option.code: option.label for option in question.options} if question else {}
        return {
            "question": said.question,
            "party": said.party,
            "text": question.wording(said.party) if question else said.question,
            "value": said.value,
            "label": said.value and (labels.get(said.value) or said.value),
        }

    def answer(self, answer: Answer) -> AnswerDict:
        span = answer.evidence
        return {
            **self.statement(answer),
            "status": answer.status,
            "evidence": {"start": span.start, "end": span.end} if span else None,
            "reason": _without_places(answer.reason) if answer.status == "provider_fail" else answer.reason,
            "probabilities": deepcopy(answer.probabilities),
            "findings": [finding.detail for finding in answer.findings],
        }

    def chart(self, chart: str) -> ChartDict:
        return {"chart": chart, "title": self._why.titles.get(chart) or None}

    def ranked(self, ranked: RankedChart) -> RankedChartDict:
        return {
            **self.chart(ranked.chart),
            "ratio": list(ranked.ratio) if ranked.ratio else None,
            "probability": ranked.probability,
            "rests_on": list(map(self.statement, ranked.rests_on)),
            "overrules": list(map(self.statement, ranked.overrules)),
            "assumes": list(map(self.statement, ranked.assumes)),
        }

    def verdict(self, verdict: Verdict) -> VerdictDict:
        why = self._why
        last = self._answers_to([why.ended_by])
        found: VerdictDict = {
            "state": verdict.state,
            "summary": "",
            "chart": verdict.chart,
            "title": verdict.title or None,
            "ratio": list(verdict.ratio) if verdict.ratio else None,
            "camera_car_role": why.camera_car_role,
            "candidates": list(map(self.chart, verdict.candidates)),
            "decided_by": self._answers_to(why.decided_by),
            "missing": self._answers_to(why.missing),
            "last_ruled_out": {"charts": list(map(self.chart, why.ruled_out)), "by": last[0]}
            if last
            else None,
        }
        found["summary"] = _summary(found)
        return found

    def _answers_to(self, items: Iterable[Item | None]) -> list[AnswerDict]:
        wanted = set(items)
        return [self.answer(answer) for answer in self._answers if answer.item in wanted]


def _summary(verdict: VerdictDict) -> str:
    def named(charts: list[ChartDict]) -> str:
        names = [f"{each['chart']} ({each['title']})" if each["title"] else each["chart"] for each in charts]
        return ", ".join(names) if len(names) <= 3 else f"{len(names)} charts"

    def said(answers: list[AnswerDict]) -> str:
        return "; ".join(f'"{a["text"]}" {a["label"] or a["status"].replace("_", " ")}' for a in answers)

    chart = named([{"chart": verdict["chart"], "title": verdict["title"]}]) if verdict["chart"] else ""
    ratio, role, last = verdict["ratio"], verdict["camera_car_role"], verdict["last_ruled_out"]
    opening = {
        "confirmed": f"Confirmed: {chart}." if chart else "Confirmed.",
        "leading": f"Not confirmed, but {chart or 'one chart'} leads.",
        "open": f"Not decided among {named(verdict['candidates']) or 'the charts'}.",
        "none": "No chart fits.",
        "out_of_scope": "Out of scope.",
    }
    by = verdict["decided_by"] if verdict["state"] == "out_of_scope" else []
    rivals = [each for each in verdict["candidates"] if each["chart"] != verdict["chart"]]
    sentences = [
        opening[verdict["state"]],
        role and f"The camera car is {role}.",
        ratio and f"Base ratio: camera car {ratio[0]}, other {ratio[1]}.",
        verdict["state"] == "leading" and rivals and f"Still possible: {named(rivals)}.",
        last and f"Ruled out last: {named(last['charts']) or 'all that were left'}, by {said([last['by']])}.",
        by and f"Because of {said(by)}.",
        verdict["missing"] and f"Missing: {said(verdict['missing'])}.",
    ]
    return " ".join(each for each in sentences if isinstance(each, str))
