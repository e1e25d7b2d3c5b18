"""A run and its clips as they stand once all their records are in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...contracts.answers import Answer, AskedBy, unanswered
from ...contracts.events import ClipAdded, JoltFound, typed
from ...contracts.media import ClipInfo, Jolt
from ...contracts.questions import Item, Ledger
from ...contracts.records import (
    AnswerRecord,
    CallRecord,
    ClipRecord,
    EventRecord,
    FailureRecord,
    Manifest,
    MediaRecord,
    Record,
    SceneRecord,
)
from ...contracts.shortlist import Shortlist
from .money import Money


@dataclass(slots=True)
class StoredClip:
    """What stands of one clip after every try at it."""

    id: str
    end: ClipRecord | None = None
    scene: SceneRecord | None = None
    jolt: Jolt | None = None
    """Only in a run whose settings use it."""
    latest: dict[Item, AnswerRecord] = field(default_factory=dict[Item, AnswerRecord])
    """The engine's items."""
    beside: dict[Item, AnswerRecord] = field(default_factory=dict[Item, AnswerRecord])
    """The items that anyone else asked for."""
    calls: Mapping[str, CallRecord] = field(default_factory=dict[str, CallRecord])
    media: Mapping[str, MediaRecord] = field(default_factory=dict[str, MediaRecord])

    @property
    def finished(self) -> bool:
        return self.end is not None and self.end.outcome == "finished"

    @property
    def contact(self) -> float | None:
        """The jolt's time where the run found one, and else the model's estimate."""
        if self.jolt:
            return self.jolt.time
        return self.scene.table.contact_t if self.scene and self.scene.table else None

    @property
    def answered(self) -> bool:
        """Finished, or lacking only tags or its shortlist. Either way its verdict stands."""
        return self.end is not None and self.end.answered

    @property
    def turns(self) -> list[AnswerRecord]:
        """In the order in which the engine asked."""
        return sorted(self.latest.values(), key=lambda record: record.turn)

    @property
    def answers(self) -> list[Answer]:
        return [record.answer for record in self.turns]

    @property
    def tags(self) -> list[Answer]:
        return self._asked_by("tag")

    @property
    def further(self) -> list[Answer]:
        """The shortlist's answers to items that the engine did not ask."""
        return [answer for answer in self._asked_by("shortlist") if answer.item not in self.latest]

    @property
    def fullest(self) -> dict[Item, Answer]:
        """What a shortlist rests on: the engine's answers, with any votes that it added, and its own."""
        own = (answer for answer in self._asked_by("shortlist") if answer.is_final)
        return {answer.item: answer for answer in (*self.answers, *own)}

    @property
    def shortlist(self) -> Shortlist | None:
        return self.end.shortlist if self.end else None

    def _asked_by(self, who: AskedBy) -> list[Answer]:
        records = sorted(self.beside.values(), key=lambda record: record.turn)
        return [record.answer for record in records if record.answer.asked_by == who]

    def has_all(self, tags: Ledger, shortlist_key: str) -> bool:
        """Whether a run that wants these has nothing left to do for the clip."""
        is_ranked = self.end is not None and shortlist_key in ("", self.end.shortlist_key)
        return self.answered and is_ranked and not self.missing_tags(tags)

    def missing_tags(self, tags: Ledger) -> list[Item]:
        return unanswered(tags, self.id, self.tags) if tags.questions else []

    def add_answer(self, record: AnswerRecord) -> None:
        records = self.latest if record.answer.asked_by == "engine" else self.beside
        old = records.get(record.answer.item)
        if old is None or _answer_rank(record) >= _answer_rank(old):
            records[record.answer.item] = record

    def add_end(self, record: ClipRecord) -> None:
        first, last = sorted((self.end or record, record), key=_end_rank)
        if first.answered:  # the later try only replayed it, to add tags or a shortlist
            seconds, unused = max(first.seconds, last.seconds), max(first.unused_calls, last.unused_calls)
            last = replace(last, seconds=seconds, unused_calls=unused)
            if last.shortlist is None:
                last = replace(last, shortlist=first.shortlist, shortlist_key=first.shortlist_key)
        self.end = last

    def settle(self, tags: Ledger, shortlist_key: str = "") -> None:
        """Once every record is in. Tags or a shortlist may have been added or dropped since it ended."""
        if self.end is None or not self.end.answered:
            return
        # An item that once failed, and that nobody then asked for, is no gap.
        missing, unranked = self.missing_tags(tags), shortlist_key not in ("", self.end.shortlist_key)
        self.latest = {item: r for item, r in self.latest.items() if r.answer.is_final}
        self.beside = {
            item: r
            for item, r in self.beside.items()
            if r.answer.is_final or item in missing or (unranked and r.answer.asked_by == "shortlist")
        }
        causes = [self.beside[item].answer.reason for item in missing if item in self.beside]
        causes += [f"Its tag {item.question} is not answered yet." for item in missing]
        if unranked:
            causes.append(self.end.error if self.end.lacks_shortlist else "Its shortlist is not made yet.")
            self.end = replace(self.end, shortlist=None, shortlist_key="")
        outcome, error = ("failed", causes[0]) if causes else ("finished", "")
        self.end = replace(
            self.end, outcome=outcome, error=error, lacks_tags=bool(missing), lacks_shortlist=unranked
        )


@dataclass
class StoredRun:
    path: Path
    manifest: Manifest
    clips: dict[str, StoredClip]
    """Every clip that the run is meant to cover, started or not."""
    failures: list[FailureRecord] = field(default_factory=list[FailureRecord])
    events: list[EventRecord] = field(default_factory=list[EventRecord])
    spans: list[list[datetime]] = field(default_factory=list[list[datetime]])
    """For each time that a process opened the run: then, and when it closed it or last worked on a clip."""
    money: Money = field(default_factory=Money)
    later: list[Path] = field(default_factory=list[Path])
    """The runs that a service began inside this folder, under other conditions."""

    @property
    def unfinished(self) -> list[str]:
        return [clip.id for clip in self.clips.values() if not clip.finished]

    def add(self, record: Record) -> None:
        if isinstance(record, EventRecord):
            self.events.append(record)
            if isinstance(event := typed(record), JoltFound) and record.clip:
                self.clips.setdefault(record.clip, StoredClip(record.clip)).jolt = event.jolt
            elif isinstance(event, ClipAdded):
                info = msgspec.convert(record.data, ClipInfo)
                self.manifest.clips[info.id] = info
                self.clips.setdefault(info.id, StoredClip(info.id))
            return
        if isinstance(record, FailureRecord):
            self.failures.append(record)
            return
        clip = self.clips.get(record.clip) or self.clips.setdefault(record.clip, StoredClip(record.clip))
        if isinstance(record, SceneRecord):
            clip.scene = record
        elif isinstance(record, AnswerRecord):
            clip.add_answer(record)
        elif isinstance(record, ClipRecord):
            clip.add_end(record)


# Success outranks failure whichever shard's file holds it; otherwise the later record stands.
def _answer_rank(record: AnswerRecord) -> tuple[bool, float]:
    return record.answer.is_final, record.at.timestamp()


def _end_rank(record: ClipRecord) -> tuple[bool, float]:
    return record.answered, record.at.timestamp()
