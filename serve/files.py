"""Reading a user's file as text, and writing a file safely. All of this is blocking."""

import errno
import logging
import os
import re
import socket
import unicodedata
from collections.abc import Generator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..contracts.errors import SetupError, StorageError

MAX_BYTES = 256 * 2**20

_files = ContextVar[dict[str, bytes] | None]("files", default=None)

# Each encoding added here makes short files in the others likelier to be misread.
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_LEGACY = ["cp949", "cp1252", "gb18030", "cp932", "cp1251"]


class Decoded(NamedTuple):
    text: str
    legacy_encoding: str = ""
    """The encoding that a file which is not Unicode was taken to have."""


def read_text(path: Path) -> str:
    """A file's text, composed (NFC), with ``\\n`` line ends and no byte order mark. Raises ``SetupError``."""
    return decode(read_bytes(path), path).text


def read_unfenced(path: Path) -> str:
    return unfenced(read_text(path))


def unfenced(text: str) -> str:
    """Without the Markdown fence that comes along when a file is pasted from a chat."""
    fence = re.match(r"\s*```\w*", text)
    return text[fence.end() :].rstrip().removesuffix("```") if fence else text


@contextmanager
def reading_once(files: dict[str, bytes] | None) -> Generator[None]:
    """In this block, a file comes from ``files``, and from the disk only to get there.

    So a pipe can be an input, and a file that is edited meanwhile is not read in two versions.
    ``None`` turns that off again.
    """
    token = _files.set(files)
    try:
        yield
    finally:
        _files.reset(token)


def is_readable_file(path: str | Path) -> bool:
    """Whether it is a file or a pipe, or was one when it was read. It never raises."""
    name = os.path.abspath(path)  # noqa: PTH100
    return name in (_files.get() or ()) or (os.path.exists(name) and not os.path.isdir(name))


def read_bytes(path: Path) -> bytes:
    if (files := _files.get()) is None:
        return read_from_disk(path)
    if (name := os.path.abspath(path)) not in files:  # noqa: PTH100
        files[name] = read_from_disk(path)
    return files[name]


def read_from_disk(path: Path) -> bytes:
    """The file as it is now, within the limit on its size. Raises ``SetupError``."""
    try:
        with Path(path).open("rb") as file:
            # A pipe has no size, so the read is capped as well.
            data = None if Path(path).stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
    except FileNotFoundError as error:
        raise SetupError(f"{path} does not exist. Check the path.") from error
    except IsADirectoryError as error:
        raise SetupError(f"{path} is a folder. Give a file.") from error
    except (OSError, ValueError) as error:
        raise SetupError(f"{path} cannot be read ({error}). Check the path and its permissions.") from error
    if data is None or len(data) > MAX_BYTES:
        raise SetupError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB. Split it.")
    return data


def decode(data: bytes, path: Path) -> Decoded:
    text, encoding = data.decode(errors="replace"), "utf_8"
    # The detector is not asked about sound UTF-8, which it misreads when that holds "°C" or "○".
    if text.encode() != data or "\0" in text:
        from charset_normalizer import from_bytes

        # Guessing the language is switched off: a table's English header would outvote its Korean cells.
        match = from_bytes(data, cp_isolation=_UNICODE + _LEGACY, language_threshold=1).best()
        if match is None:
            raise SetupError(f"{path} is not text, or its encoding cannot be told. Save it as UTF-8.")
        text, encoding = str(match), match.encoding
    # Old Windows tools end a file with Ctrl-Z, and joining files leaves marks inside.
    text = text.replace("\0", "").rstrip("\x1a").replace("\ufeff", "")
    text = unicodedata.normalize("NFC", re.sub(r"\r\r\n|\r\n?", "\n", text))
    if encoding in _UNICODE:
        return Decoded(text)
    _announce(path, encoding.upper())
    return Decoded(text, encoding.upper())


@lru_cache(maxsize=256)  # once, however often the file is read
def _announce(path: Path, encoding: str) -> None:
    logging.getLogger("cliphive").warning("%s is not UTF-8, and was read as %s.", path, encoding)


@contextmanager
def storage_errors(path: Path) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {path} ({error.strerror or error}). Free some space or fix the permissions, "
            "then run the same command to resume."
        ) from error


def is_out_of_files(error: BaseException) -> bool:
    """Whether the limit on open files lies behind an error, however libraries have wrapped it."""
    links = [error]
    for link in islice(links, 100):
        if isinstance(link, socket.gaierror):  # a resolver that cannot open its files calls the name unknown
            try:
                os.close(os.open(os.devnull, os.O_RDONLY))
            except OSError as cause:
                links.append(cause)
        if isinstance(link, OSError) and link.errno in (errno.EMFILE, errno.ENFILE):
            return True
        links += filter(None, [link.__cause__ or link.__context__, *getattr(link, "exceptions", ())])
    return False


def write_atomically(path: Path, content: bytes) -> None:
    """Its folder is made if need be. Raises ``StorageError``."""
    with storage_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(content)


@contextmanager
def replacing(path: Path, *, sync: bool = False, mode: int = 0o666) -> Generator[BinaryIO]:
    """A draft that becomes ``path``, so readers see the old content or the new, whenever the writer dies.

    With ``sync``, that holds after a power cut too. Raises ``OSError``.
    """
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def sync_to_disk(path: Path) -> None:
    """A file or a folder. Until its folder is on disk, a new file may not survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
