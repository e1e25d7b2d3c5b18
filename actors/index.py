"""Finds what a resume must replay: replies, and the other records that decide which calls are made."""

import hashlib
import mmap
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ..contracts.errors import SetupError, StorageError
from ..contracts.events import ClipAdded, JoltFound, typed
from ..contracts.records import CallRecord, ClipRecord, Record, SceneRecord
from .journal import read_records, record_files

_FILTER_BITS = 2**22
_HASHES = 6

_Place = tuple[int, int, int]
"""A file's number, and where a record starts and ends in it."""


def jolt_key(sha256: str, camera: int) -> str:
    return f"jolt {sha256} {camera}"


def refusal_key(clip: str) -> str:
    """Finds the record of a scene call that was refused, if answers were then bought without a table."""
    return f"refusal {clip}"


def answered_key(clip: str) -> str:
    """Finds the end of a try that got all the answers which the ledger needs."""
    return f"answered {clip}"


def _key_of(record: Record) -> str | None:
    match typed(record):
        case CallRecord(key=key):
            return key
        case JoltFound(sha256=sha256, camera=camera):
            return jolt_key(sha256, camera)
        case SceneRecord() as scene if scene.refusal and scene.call is None:
            return refusal_key(scene.clip)
        case ClipRecord(answered=True) as end:
            return answered_key(end.clip)
        case _:
            return None


def _borrowed(record: Record, place: _Place) -> Iterator[tuple[str, str, _Place]]:
    """Another run's ends and refusals say nothing of this one."""
    if not isinstance(record, SceneRecord | ClipRecord) and (key := _key_of(record)):
        yield key, "", place


class ReplyIndex:
    """Where each such record lies. All but ``expect`` and ``may_hold`` are blocking, and for any thread.

    It lives in a temporary SQLite database, which spills to disk, so memory does not grow with the
    journal. A Bloom filter in front answers for nearly every new call, so a fresh run hardly touches it.

    A run's own replies are found by clip and key: two copies of one video may have got different
    replies, and each must replay its own. Borrowed replies are found by key alone.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._files: list[Path] = []
        self._indexed: dict[Path, int] = {}
        """How many bytes of each."""
        self._lenders: dict[Path, str] = {}
        self._refusals: dict[tuple[int, str], _Place] = {}
        """Those on which no reply rests so far."""
        # Mapped, so that it goes back to the system. On the heap, each sharer's would leave a hole.
        self._filter = mmap.mmap(-1, _FILTER_BITS // 8, flags=mmap.MAP_PRIVATE)
        self._filter_lock = threading.Lock()
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -512;"
            "CREATE TABLE calls (key, clip, file, start, end, PRIMARY KEY (key, clip)) WITHOUT ROWID;"
            "CREATE TABLE clips (id PRIMARY KEY, sha256) WITHOUT ROWID;"
        )

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def expect(self, record: Record) -> None:
        """Note a record that is being appended. It is indexed once something may need it."""
        if (key := _key_of(record)) is not None:
            with self._filter_lock:
                for byte, bit in _places(key):
                    self._filter[byte] |= bit

    def may_hold(self, key: str) -> bool:
        return all(self._filter[byte] & bit for byte, bit in _places(key))

    def load(self, run: Path, *, borrowed: bool = False, but: Path | None = None) -> None:
        """Index what is new in a run folder's record files."""
        with self._lock:
            for path in (path for path in record_files(run) if path != but):
                if borrowed:
                    self._lenders[path] = str(run)
                for record in self._index(path):
                    self.expect(record)

    def find(self, clip: str, key: str, own: Path) -> Record | None:
        """``own`` is the file being appended to. A borrowed reply comes with ``clip`` empty."""
        query = "SELECT file, start, end FROM calls WHERE key = ? AND clip IN (?, '') ORDER BY clip DESC"
        with self._lock:
            path = own
            try:
                for _ in self._index(own):
                    pass
                if (row := self._run(query, (key, clip)).fetchone()) is None:
                    return None
                file, start, end = map(int, row)
                with (path := self._files[file]).open("rb") as stream:
                    stream.seek(start)
                    record: Record = msgspec.json.decode(stream.read(end - start), type=Record)
            except (OSError, SetupError, msgspec.MsgspecError, ValueError) as error:
                raise StorageError(
                    f"{path} was moved or changed during the run. Put it back, then run the same command "
                    "to resume."
                ) from error
        if path in self._lenders and isinstance(record, CallRecord):
            return msgspec.structs.replace(record, clip="", reused_from=self._lenders[path])
        return record

    def is_claimed(self, clip: str) -> bool:
        with self._lock:
            return self._run("SELECT 1 FROM clips WHERE id = ?", (clip,)).fetchone() is not None

    def claim(self, clip: str, sha256: str) -> str:
        with self._lock:
            self._run("INSERT OR IGNORE INTO clips VALUES (?, ?)", (clip, sha256))
            (owner,) = self._run("SELECT sha256 FROM clips WHERE id = ?", (clip,)).fetchone()
        return clip if owner == sha256 else f"{clip}-{sha256[:8]}"

    def _index(self, path: Path) -> Iterator[Record]:
        if path not in self._indexed:
            self._files.append(path)
        file, entries = self._files.index(path), _borrowed if path in self._lenders else self._own
        for start, end, record in read_records(path, self._indexed.setdefault(path, 0)):
            for key, clip, place in entries(record, (file, start, end)):
                self._run("INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?, ?)", (key, clip, *place))
            self._indexed[path] = end
            yield record

    def _own(self, record: Record, place: _Place) -> Iterator[tuple[str, str, _Place]]:
        key, clip = _key_of(record), record.clip or ""
        if isinstance(event := typed(record), ClipAdded):
            self.claim(event.id, event.sha256)
        if isinstance(record, CallRecord | SceneRecord | ClipRecord):
            refusal = self._refusals.pop((place[0], clip), None)
            if refusal and isinstance(record, CallRecord) and record.purpose != "scene":
                yield refusal_key(clip), clip, refusal
        if key and isinstance(record, SceneRecord):
            self._refusals[place[0], clip] = place
        elif key:
            yield key, clip, place

    def _run(self, query: str, values: tuple[object, ...]) -> sqlite3.Cursor:
        try:
            return self._db.execute(query, values)
        except sqlite3.Error as error:
            raise StorageError(
                f"The index of replies cannot be used ({error}). Free some space in the temporary "
                "folder, then run the same command to resume."
            ) from error


def _places(key: str) -> Iterator[tuple[int, int]]:
    bits = int.from_bytes(hashlib.blake2b(key.encode(errors="replace"), digest_size=24).digest())
    for _ in range(_HASHES):
        bits, place = divmod(bits, _FILTER_BITS)
        byte, shift = divmod(place, 8)
        yield byte, 1 << shift
