"""Takes secrets out of what a server says, in whichever spelling it repeats them."""

import base64
import html
import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

from .secrets import HIDDEN, SHORTEST

_PIECE = 12
"""So many characters of a secret are too many, as when a server or a length limit has cut it."""
_CALLED_A_KEY = (
    r"""(?:(?:bearer|api.?key|token|authorization|password)[\\"']*|\bkey)"""
    r"""(?: is| was| provided)?[\s:=]+[\\"'`]*"""
)


def spellings(secret: str) -> set[str]:
    """As it is, escaped for JSON, Python, a URL or a page, and in hex and base64."""
    data = secret.encode(errors="replace")
    escaped = json.dumps(secret)[1:-1]
    found = {secret, escaped, escaped.replace("/", "\\/"), repr(secret)[1:-1], html.escape(secret)}
    found |= {quote(data), quote(data, safe=""), quote_plus(data), data.hex()}
    for shift in range(3):  # in base64, what comes before it decides between three spellings
        encoded = base64.b64encode(bytes(shift) + data).decode()
        found.add(encoded[(0, 2, 3)[shift] : (shift + len(data)) * 4 // 3])
    return {spelling for spelling in found if len(spelling) >= SHORTEST}


class Hider:
    """A secret that could be an ordinary word is hidden only where the text calls it a key.

    Elsewhere nothing tells a reader that it is one. In an error, only a very short secret counts as a word.
    For replies, set ``whole``: no answer may be changed, and a key such as "unknown" may be an answer too.
    """

    def __init__(self, secrets: Iterable[str | None], *, whole: bool = False) -> None:
        self._pieces: set[str] = set()
        words: set[str] = set()
        for secret in set(filter(None, secrets)):
            if len(secret) < SHORTEST or (whole and _could_be_a_word(secret)):
                words.add(_lower(secret))
            for spelling in map(_lower, spellings(secret) if len(secret) >= SHORTEST else ()):
                size = len(spelling) if whole else min(len(spelling), _PIECE)
                self._pieces.update(spelling[at : at + size] for at in range(len(spelling) - size + 1))
        self._pieces -= words
        self._words = {word: re.compile(rf"{_CALLED_A_KEY}({re.escape(word)})(?!\w)") for word in words}

    def hide(self, text: str) -> str:
        if len(text) < SHORTEST:
            return text
        lower = _lower(text)
        spans = [
            found.span()
            for piece in self._pieces
            if piece in lower
            for found in re.finditer(re.escape(piece), lower)
        ]
        spans += [
            found.span(1)
            for word, pattern in self._words.items()
            if word in lower
            for found in pattern.finditer(lower)
        ]
        kept: list[str] = []
        reached = 0
        for start, end in sorted(spans):
            if start > reached or not kept:
                kept += [text[reached:start], HIDDEN]
            reached = max(reached, end)
        return "".join([*kept, text[reached:]])

    def cause_without_secrets(self, error: BaseException) -> BaseException | None:
        """The error, to be given as a cause, unless it or one of its own causes repeats a secret."""
        link: BaseException | None = error
        for _ in range(10):
            if link is None:
                return error
            if self.hide(said := str(link)) != said:
                break
            link = link.__cause__ or link.__context__
        return None


def _could_be_a_word(secret: str) -> bool:
    return len(secret) < (8 if any(map(str.isdigit, secret)) else 16)


def _lower(text: str) -> str:
    """Of the same length, which ``str.lower`` does not promise."""
    return text.replace("İ", "i").lower()
