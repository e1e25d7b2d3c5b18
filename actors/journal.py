"""Reading record files. All of this is blocking."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, takewhile
from pathlib import Path
from typing import BinaryIO

import msgspec

from ..contracts.errors import SetupError
from ..contracts.records import Record
from ..serve.files import MAX_BYTES

_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)


def record_files(run: Path) -> list[Path]:
    return sorted(path for path in (run / "records").glob("*.jsonl") if not path.name.startswith("."))


def open_records(path: Path, buffer: int = -1) -> BinaryIO:
    try:
        return path.open("rb", buffer)
    except OSError as error:
        raise SetupError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from error


def whole_lines(file: BinaryIO) -> Iterator[bytes]:
    """A line is whole once its newline is written, so a torn last one is dropped."""
    for line in iter(partial(file.readline, MAX_BYTES), b""):
        if not line.endswith(b"\n") and len(line) < MAX_BYTES:
            return
        yield line


def read_line(path: Path, start: int, line: bytes) -> Record | None:
    """``None`` for a blank line. Raises ``SetupError`` for a damaged one."""
    try:
        if len(line) == MAX_BYTES:
            raise ValueError(f"it is past the limit of {MAX_BYTES >> 20} MiB")
        return None if line.isspace() else _decoder.decode(line)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        with open_records(path) as file:
            ends = accumulate(map(len, whole_lines(file)))
            number = 1 + sum(1 for _ in takewhile(lambda end: end <= start, ends))
        raise SetupError(
            f"{path}, line {number} is damaged ({error}). Restore the file from a copy, "
            "or delete that line and run again to redo what it held."
        ) from error


def read_records(path: Path, offset: int = 0) -> Iterator[tuple[int, int, Record]]:
    """Each whole record from ``offset`` on, with the offsets at which it starts and ends."""
    with open_records(path) as file:
        file.seek(offset)
        for line in whole_lines(file):
            start, offset = offset, offset + len(line)
            if record := read_line(path, start, line):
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
        self.offset = whole_length(path) if path.exists() else 0

    def peek(self) -> tuple[list[Record], int]:
        """The records from ``offset`` on, and the offset that follows them."""
        new = list(read_records(self._path, self.offset)) if self._path.exists() else []
        return [record for _, _, record in new], new[-1][1] if new else self.offset
