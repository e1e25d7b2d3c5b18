"""Reading record files."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from ..contracts.errors import SetupError
from ..contracts.records import Record

_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)


def decode_record(line: bytes) -> Record:
    return _decoder.decode(line)


def record_files(run: Path) -> list[Path]:
    return sorted(path for path in (run / "records").glob("*.jsonl") if not path.name.startswith("."))


def read_records(path: Path, offset: int = 0) -> Iterator[tuple[int, int, Record]]:
    """Each whole record from ``offset`` on, with the offsets at which it starts and ends.

    A record is whole once its newline is written, so a torn last line is dropped. Damage anywhere
    else raises ``SetupError``.
    """
    with path.open("rb") as file:
        file.seek(offset)
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            start, offset = offset, offset + len(line)
            if line.isspace():
                continue
            try:
                record = decode_record(line)
            except (msgspec.MsgspecError, ValueError, RecursionError) as error:
                raise SetupError(
                    f"{path}, line {number} is damaged ({error}). Restore the file from a copy, "
                    "or delete that line and run again to redo what it held."
                ) from error
            yield start, offset, record
