"""A run folder read back: all its record files as one run, finished or not."""

import dataclasses
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import force_setattr, replace

from ...actors.journal import read_records, record_files
from ...contracts.answers import Answer, AskedBy
from ...contracts.errors import SetupError
from ...contracts.events import ClipAdded, JoltFound, typed
from ...contracts.media import ClipInfo, Jolt
from ...contracts.questions import Item, Ledger
from ...contracts.records import (
    MANIFEST,
    AnswerRecord,
    CallRecord,
    ClipRecord,
    EventRecord,
    FailureRecord,
    Manifest,
    MediaRecord,
    Record,
    SceneRecord,
    decode_manifest,
)
from ...contracts.sharing import Sharing
from ...contracts.shortlist import Shortlist
from ...serve.derived import stamps
from ...serve.files import read_from_disk
from .money import Money
from .outline import PLACE, Outline, fetch, outline_of

Keyed = TypeVar("Keyed", CallRecord, MediaRecord)

RULEBOOK = "rulebook.toml"
"""A copy of the embedded engine's rulebook, so that answers can be replayed from the folder alone."""
LATER = "condition-"
"""With a number, it names a run folder that a service began inside its first when its condition changed."""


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
        if not tags.questions:
            return []
        have = {answer.item for answer in self.tags if answer.is_final}
        return [item for tag in tags.for_clip(self.id).values() for item in tag.items if item not in have]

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


def all_records(run: Path) -> Iterator[Record]:
    for path in record_files(run):
        for _, _, record in read_records(path):
            yield record


def money_of(*runs: Path) -> Money:
    money = Money()
    for path in (path for run in runs for path in record_files(run)):
        money.merge(outline_of(path).money)
    return money


def is_run(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def later_runs(run: Path) -> list[Path]:
    """Those that a service began inside this one, oldest first."""
    found = (path.parent for path in run.glob(f"{LATER}*/{MANIFEST}"))
    runs = (each for each in found if re.fullmatch(f"{LATER}[0-9]+", each.name))
    return sorted(runs, key=lambda each: int(each.name.removeprefix(LATER)))


def runs_in(folder: Path) -> list[Path]:
    """The folder itself and its later runs if it is a run, else the runs of the grid or rounds in it."""
    if is_run(folder):
        return [folder, *later_runs(folder)]
    return sorted(path.parent for depth in ("*/", "*/*/") for path in folder.glob(depth + MANIFEST))


def version_of(run: Path) -> str:
    """It changes with any file that a score of the run is made from."""
    return stamps([run / MANIFEST, run / RULEBOOK, *record_files(run)])


def read_manifest(run: Path) -> Manifest:
    path = run / MANIFEST
    try:
        path.stat()  # so that a missing one is explained below
        return decode_manifest(read_from_disk(path), run)
    except (FileNotFoundError, NotADirectoryError) as error:
        inner = runs_in(run)
        fix = (
            f"one of the runs in it, such as {inner[0]}" if inner else "the folder that `cliphive run` wrote"
        )
        raise SetupError(f"{run} is not a run folder: it has no {MANIFEST}. Give {fix}.") from error
    except (OSError, ValueError) as error:
        raise SetupError(f"{path} cannot be read ({error}). Restore it from a copy.") from error


class RunReader:
    """Reads a run folder clip by clip, and from where the last read ended. Blocking.

    Each method raises ``SetupError`` for a damaged file.
    """

    def __init__(self, path: Path, *, lean: bool = False) -> None:
        self.path, self._is_lean = path, lean
        self.outlines: dict[Path, Outline] = {}
        """Of each record file, as of the last ``read``."""
        self.restarts = 0
        """How often a record file was found rewritten or gone, rather than grown."""
        self._lock = threading.Lock()
        self._last: tuple[object, StoredRun] | None = None
        self._shared = Sharing()
        self._keyed = lru_cache(maxsize=4)(_keyed)

    def read(self, manifest: Manifest | None = None) -> StoredRun:
        """The run as it stands now. Its clips have their ends, contacts and tags; ``load`` gives the rest.

        It is the same object while the folder is unchanged. Give the ``manifest`` if it was just read.
        """
        manifest = manifest or read_manifest(self.path)
        with self._lock:
            earlier = self.outlines
            self.outlines = {path: outline_of(path, earlier.get(path)) for path in record_files(self.path)}
            self.restarts += any(self.outlines.get(path) is not it for path, it in earlier.items())
            version = manifest, {path: (it.length, it.checksum) for path, it in self.outlines.items()}
            if self._last is None or self._last[0] != version:
                self._keyed.cache_clear()
                for outline in self.outlines.values() if self._is_lean else ():
                    outline.make_lean()
                self._last = version, _assembled(self.path, manifest, self.outlines)
            return self._last[1]

    def large_records(self, name: str) -> int:
        """How many of a clip's records only ``load`` gives."""
        places = (it.places[name] for it in self.outlines.values() if name in it.places)
        return sum(len(it.calls) + len(it.answers) + len(it.media) for it in places) // PLACE.size

    def load(self, run: StoredRun, name: str) -> StoredClip:
        """One clip of the last ``read``, whole. Its calls and media stay on disk until they are looked at."""
        places = [(path, it.places[name]) for path, it in self.outlines.items() if name in it.places]
        outline = run.clips[name]
        clip = dataclasses.replace(
            outline,
            end=self._shared(outline.end),
            latest={},
            beside=dict(outline.beside),
            calls=_OnDisk(self._keyed, name, CallRecord, *((path, bytes(it.calls)) for path, it in places)),
            media=_OnDisk(self._keyed, name, MediaRecord, *((path, bytes(it.media)) for path, it in places)),
        )
        for record in fetch(
            name, (AnswerRecord, SceneRecord), [(path, bytes(it.answers)) for path, it in places]
        ):
            if isinstance(record, SceneRecord):
                clip.scene = self._shared(record)
                continue
            for vote in record.answer.votes:
                if vote.reason == record.answer.reason:
                    force_setattr(vote, "reason", record.answer.reason)
            clip.add_answer(self._shared(record))
        clip.settle(run.manifest.tags, run.manifest.shortlist_key)
        return clip


class _OnDisk(Mapping[str, Any]):
    __slots__ = ("_read", "_what")

    def __init__(self, read: Callable[..., dict[str, Any]], *what: object) -> None:
        self._read, self._what = read, what

    def __getitem__(self, key: str) -> Any:
        return self._read(*self._what)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read(*self._what))

    def __len__(self) -> int:
        return len(self._read(*self._what))


def _keyed(clip: str, kind: type[Keyed], *places: tuple[Path, bytes]) -> dict[str, Keyed]:
    found: dict[str, Keyed] = {}
    for record in fetch(clip, (kind,), places):
        found.setdefault(record.key, record)
    return found


def _assembled(run: Path, manifest: Manifest, outlines: dict[Path, Outline]) -> StoredRun:
    ids, manifest = manifest.clip_ids, replace(manifest, clips=dict(manifest.clips))  # a service adds clips
    stored = StoredRun(run, manifest, {clip: StoredClip(clip) for clip in ids})
    for path, outline in outlines.items():
        if others := [each for each in outline.worked_under if each != manifest.condition_id]:
            raise SetupError(
                f"{path} was written under the condition {others[0]}, but the run's is "
                f"{manifest.condition_id}. Move that file back to its own run folder."
            )
        for record in outline.records:
            stored.add(record)
        stored.clips |= {clip: StoredClip(clip) for clip in outline.places if clip not in stored.clips}
        stored.spans += map(list, outline.spans)
        stored.money.merge(outline.money)
    known = {*ids, *manifest.clips}
    for clip in list(stored.clips.values()):
        clip.settle(manifest.tags, manifest.shortlist_key)
        if clip.id not in known and clip.end is not None and clip.end.outcome == "unreadable":
            del stored.clips[clip.id]  # the user has taken the file away
    # A file that is there twice must not count twice.
    stored.failures = sorted(set(stored.failures), key=lambda record: record.at)
    stored.events = sorted({(e.at, e.name, e.clip): e for e in stored.events}.values(), key=lambda e: e.at)
    return stored


def read_run(run: str | Path, *, calls: bool = True, answers: bool = True) -> StoredRun:
    """Read a run folder. Leaving out ``calls`` saves most of the memory, and ``answers`` the rest.

    Raises ``SetupError`` for a damaged file, or one that was written under another condition.
    """
    reader = RunReader(Path(run))
    stored = reader.read()
    stored.later = later_runs(stored.path)
    for name, clip in stored.clips.items():
        whole = reader.load(stored, name)
        clip.scene = whole.scene
        if calls:
            clip.calls = dict(whole.calls)
        if answers:
            clip.latest, clip.beside, clip.media = whole.latest, whole.beside, dict(whole.media)
    return stored
