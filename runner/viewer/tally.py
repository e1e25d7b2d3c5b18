"""The little that is kept of each judged clip: enough for its run's figures, and to tell when it changes."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from ...contracts.answers import Answer
from ...contracts.gold import ClipGold, Row
from ...contracts.records import AnswerRecord
from ..folder.read import RunReader
from ..scoring.facts import Cause, JudgedAnswer, JudgedClip
from ..scoring.judge import OpenedSource, lacks_ratios
from ..scoring.rates import Rate, ratio
from ..scoring.reply_quality import cut_off
from .sources import Version

T = TypeVar("T")
_UNLABELLED = ClipGold()


@dataclass(slots=True)
class _Counted:
    clip: JudgedClip
    """Without reasons, votes, evidence or candidates."""
    records: int
    cut: tuple[tuple[tuple[str, bool], int], ...]


class ColumnTally:
    """One column's. It lasts from one reading of the files to the next."""

    def __init__(self) -> None:
        self._counted: dict[str, _Counted] = {}
        self._shared: dict[object, Any] = {}
        self._basis: object = None

    def begin(self, opened: OpenedSource, reader: RunReader | None, version: Version | None) -> bool:
        """Takes a new reading. ``reader`` is a run's.

        False if every clip must be counted anew, whatever ``is_current`` says of it.
        """
        self._opened, self._reader, run = opened, reader, opened.facts.run
        self._failures = Counter(failure.clip for failure in (run.failures if run else ()))
        self._no_ratios = lacks_ratios(clip.end and clip.end.verdict for clip in opened.clips.values())
        facts = opened.facts
        basis = (
            version and version.basis,
            reader.restarts if reader else facts.gold.version,  # gold may tell how a file spells things
            (facts.tag_ids, bool(facts.tree), bool(facts.gold.version), self._no_ratios),
        )
        stands = basis == self._basis and self._counted.keys() <= opened.clips.keys()
        self._basis, self._counted = basis, self._counted if stands else {}
        return stands

    def is_current(self, name: str) -> bool:
        """Whether the clip is as it was when it was last counted."""
        stored, counted = self._opened.clips.get(name), self._counted.get(name)
        if stored is None or counted is None:
            return stored is None
        clip, gold = counted.clip, self._opened.facts.gold.clips.get(name, _UNLABELLED)
        if (clip.gold, counted.records) != (gold, self._records(name)) or (
            self._reader and clip.stored != stored
        ):
            return False
        clip.gold, clip.stored = gold, stored  # so that those of the last reading can be freed
        return True

    def count(self, name: str) -> JudgedClip | None:
        """Judges the clip anew, and gives the whole of it."""
        if name not in self._opened.clips:
            return None
        clip = self._opened.judge(name)
        if self._no_ratios:
            clip.drop_share()
        light = dataclasses.replace(
            clip,
            stored=self._opened.clips[name],
            answers=list(map(self._light, clip.answers)),
            tags=list(map(self._light, clip.tags)),
            further=[],
            cause=clip.cause and self._one(Cause(clip.cause.kind)),
        )
        cut = Counter(cut_off(clip.stored, from_run=self._reader is not None))
        self._counted[name] = _Counted(light, self._records(name), self._one(tuple(cut.items())))
        return clip

    @property
    def clips(self) -> dict[str, JudgedClip]:
        return {name: self._counted[name].clip for name in self._opened.clips}

    def cut_off(self, what: str) -> Rate:
        counts = ((name, dict(counted.cut)) for name, counted in self._counted.items())
        cut = ((name, each.get((what, True), 0), each.get((what, False), 0)) for name, each in counts)
        return ratio((name, yes, yes + no) for name, yes, no in cut)

    def _records(self, name: str) -> int:
        return self._failures[name] + (self._reader.large_records(name) if self._reader else 0)

    def _light(self, each: JudgedAnswer) -> JudgedAnswer:
        full, label = each.answer, each.label
        answer = Answer(
            question=full.question,
            party=full.party,
            status=full.status,
            value=full.value,
            reason=full.reason if full.withheld else "",
            withheld=full.withheld,
            asked_by=full.asked_by,
        )
        record = AnswerRecord(at=datetime.min, clip=each.clip, turn=0, answer=self._one(answer))
        label = label and self._one(
            Row(clip="", question=label.question, status=label.status, value=label.value)
        )
        return JudgedAnswer(record, label, each.state, each.group)

    def _one(self, value: T) -> T:
        """One object for all equal values."""
        return self._shared.setdefault(value, value)
