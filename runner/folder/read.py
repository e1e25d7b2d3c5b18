"""A run folder read back: all its record files as one run, finished or not."""

import dataclasses
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import force_setattr, replace

from ...actors.journal import read_records, record_files
from ...contracts.errors import SetupError
from ...contracts.records import (
    MANIFEST,
    AnswerRecord,
    CallRecord,
    Manifest,
    MediaRecord,
    Record,
    SceneRecord,
    decode_manifest,
)
from ...contracts.sharing import Sharing
from ...serve.derived import stamps
from ...serve.files import read_from_disk
from .money import Money
from .outline import PLACE, Outline, fetch, outline_of
from .stored import StoredClip, StoredRun

Keyed = TypeVar("Keyed", CallRecord, MediaRecord)

RULEBOOK = "rulebook.toml"
"""A copy of the embedded engine's rulebook, so that answers can be replayed from the folder alone."""
LATER = "condition-"
"""With a number, it names a run folder that a service began inside its first when its condition changed."""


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
