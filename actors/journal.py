"""Reading record files, and finding the replies that they hold."""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ..contracts.errors import SetupError, StorageError
from ..contracts.events import ClipAdded, JoltFound, typed
from ..contracts.media import Jolt
from ..contracts.records import CallRecord, Record

_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)


def record_files(run: Path) -> list[Path]:
    return sorted(path for path in (run / "records").glob("*.jsonl") if not path.name.startswith("."))


def read_records(path: Path, offset: int = 0) -> Iterator[tuple[int, int, Record]]:
    """Each whole record from ``offset`` on, with the offsets at which it starts and ends.

    A record is whole once its newline is written, so a torn last line is dropped. Damage anywhere
    else raises ``SetupError``.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise SetupError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from error
    with file:
        file.seek(offset)
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            start, offset = offset, offset + len(line)
            if line.isspace():
                continue
            try:
                record = _decoder.decode(line)
            except (msgspec.MsgspecError, ValueError, RecursionError) as error:
                raise SetupError(
                    f"{path}, line {number} is damaged ({error}). Restore the file from a copy, "
                    "or delete that line and run again to redo what it held."
                ) from error
            yield start, offset, record


def whole_length(path: Path) -> int:
    """The file's length without a torn last line."""
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END)
        while end > 0:
            start = file.seek(max(0, end - 65536))
            newline = file.read(end - start).rfind(b"\n")
            if newline >= 0:
                return start + newline + 1
            end = start
    return 0


class Tail:
    """Follows a record file that another process writes, from its present end."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = whole_length(path) if path.exists() else 0

    def read(self) -> Iterator[Record]:
        if self._path.exists():
            for _, end, record in read_records(self._path, self._offset):
                self._offset = end
                yield record


class ReplyIndex:
    """Where each recorded reply lies.

    It lives in a temporary SQLite database, which spills to disk, so memory does not grow with the
    journal. A run's own replies are found by clip and key: two copies of one video may have got
    different replies, and each must replay its own. Borrowed replies are found by key alone.
    """

    def __init__(self) -> None:
        self._files: dict[Path, int] = {}
        self._lenders: dict[int, str] = {}
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -512;"
            "CREATE TABLE calls (key, clip, file, start, end, PRIMARY KEY (key, clip)) WITHOUT ROWID;"
            "CREATE TABLE clips (id PRIMARY KEY, sha256) WITHOUT ROWID;"
            "CREATE TABLE jolts (sha256, camera, borrowed, jolt, PRIMARY KEY (sha256, camera, borrowed));"
        )

    def close(self) -> None:
        self._db.close()

    def load(self, run: Path, *, borrowed: bool = False) -> None:
        """Index every record file of a run folder. Blocking."""
        for path in record_files(run):
            if borrowed:
                self._lenders[self._number(path)] = str(run)
            for start, end, record in read_records(path):
                self.add(record, path, start, end)

    def add(self, record: Record, path: Path, start: int, end: int) -> None:
        file = self._number(path)
        borrowed = file in self._lenders
        if isinstance(record, CallRecord):
            row = (record.key, "" if borrowed else record.clip, file, start, end)
            self._run("INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?, ?)", row)
        elif isinstance(event := typed(record), ClipAdded) and not borrowed:
            self.claim(event.id, event.sha256)
        elif isinstance(event, JoltFound):
            row = (event.sha256, event.camera, borrowed, msgspec.json.encode(event.jolt))
            self._run("INSERT OR IGNORE INTO jolts VALUES (?, ?, ?, ?)", row)

    def find_jolt(self, sha256: str, camera: int) -> Jolt | None:
        query = "SELECT jolt FROM jolts WHERE sha256 = ? AND camera = ? ORDER BY borrowed"
        row = self._run(query, (sha256, camera)).fetchone()
        return row and msgspec.json.decode(row[0], type=Jolt)

    def find(self, clip: str, key: str) -> CallRecord | None:
        """A borrowed reply comes with ``clip`` empty, as it is not in this run's journal yet."""
        query = "SELECT file, start, end FROM calls WHERE key = ? AND clip IN (?, '') ORDER BY clip DESC"
        row = self._run(query, (key, clip)).fetchone()
        if row is None:
            return None
        file, start, end = map(int, row)
        path = list(self._files)[file]
        try:
            with path.open("rb") as stream:
                stream.seek(start)
                record = msgspec.json.decode(stream.read(end - start), type=CallRecord)
        except (OSError, msgspec.MsgspecError, ValueError) as error:
            raise StorageError(
                f"{path} was moved or changed during the run ({error}). Put it back, then run the same "
                "command to resume."
            ) from error
        if file in self._lenders:
            return msgspec.structs.replace(record, clip="", reused_from=self._lenders[file])
        return record

    def claim(self, clip: str, sha256: str) -> str:
        self._run("INSERT OR IGNORE INTO clips VALUES (?, ?)", (clip, sha256))
        (owner,) = self._run("SELECT sha256 FROM clips WHERE id = ?", (clip,)).fetchone()
        return clip if owner == sha256 else f"{clip}-{sha256[:8]}"

    def _number(self, path: Path) -> int:
        return self._files.setdefault(path, len(self._files))

    def _run(self, query: str, values: tuple[object, ...]) -> sqlite3.Cursor:
        try:
            return self._db.execute(query, values)
        except sqlite3.Error as error:
            raise StorageError(
                f"The index of replies cannot be used ({error}). Free some space in the temporary "
                "folder, then run the same command to resume."
            ) from error
