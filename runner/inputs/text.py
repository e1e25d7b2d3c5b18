"""Bytes to text, whichever editor saved them."""

import codecs
import re
import unicodedata
from pathlib import Path

from ...contracts.errors import SetupError

MAX_BYTES = 256 * 2**20

# UTF-32's marks come first, since one of them begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMMON_KOREAN_PAIR = re.compile(rb"([\xa1-\xc8][\xa1-\xfe])|[\x81-\xfe].", re.DOTALL)


def read_text(path: Path) -> str:
    """A file's text, composed (NFC), with ``\\n`` line ends and no byte order mark.

    Reads UTF-8, UTF-16, UTF-32, CP949 and Windows-1252. Raises ``SetupError``.
    """
    data = _read_bytes(Path(path))
    if data.startswith(_WORKBOOKS):
        raise SetupError(f"{path} is a workbook or an archive, not text. Save it as CSV (UTF-8).")
    encoding = _encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise SetupError(
            f"{path}, line {line}: the text is damaged, or mixes encodings. Save the file as UTF-8."
        ) from error
    # Old Windows tools end a file with Ctrl-Z, and joining files leaves marks inside.
    text = text.rstrip("\0\x1a").replace("\ufeff", "")
    if "\0" in text and re.search(r"[\x01-\x08]", text):
        raise SetupError(f"{path} is not a text file. Give a JSON, JSONL, TOML, CSV or plain text file.")
    return unicodedata.normalize("NFC", re.sub(r"\r\r\n|\r\n?", "\n", text.replace("\0", "")))


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe has no size, so the read is capped as well.
            data = None if path.stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
    except FileNotFoundError as error:
        raise SetupError(f"{path} does not exist. Check the path.") from error
    except IsADirectoryError as error:
        raise SetupError(f"{path} is a folder. Give a file.") from error
    except (OSError, ValueError) as error:
        raise SetupError(f"{path} cannot be read ({error}). Check the path and its permissions.") from error
    if data is None or len(data) > MAX_BYTES:
        raise SetupError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB. Split it.")
    return data


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:4096].rstrip(b"\0")
    if head.count(0) * 10 > len(head):
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    if data.isascii():
        return "utf-8"
    lenient = data.decode("utf-8", "replace")
    damaged = lenient.count("\ufffd") - data.count("\ufffd".encode())
    if not damaged:
        return "utf-8"
    if _is_korean(data):
        return "cp949"
    # Accented Latin text is almost never valid UTF-8 by chance, so a mix is UTF-8 with damage.
    intact = len(lenient) - len(lenient.encode("ascii", "ignore")) - damaged
    return "utf-8" if intact >= damaged else "cp1252"


def _is_korean(data: bytes) -> bool:
    """Windows-1252 text can be valid CP949 too, but then it spells rare syllables, not common ones."""
    try:
        data.decode("cp949")
    except UnicodeDecodeError:
        return False
    pairs: list[bytes] = _COMMON_KOREAN_PAIR.findall(data)
    return 2 * sum(map(bool, pairs)) > len(pairs)
