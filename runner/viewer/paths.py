"""Keeping paths out of a page, in whatever text they stand."""

import os
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import PurePosixPath

import msgspec

from ...serve.secrets import named_texts

_FOLDER = r"""(?:[^\s/\\'"]+|[\w()&+-]+(?: [\w()&+-]+){1,3})"""
"""Prose must not be taken for a folder's name, so a name with spaces has only a few plain words."""
_WINDOWS = rf"(?<![\w\\])(?:[A-Za-z]:(?!//|\\n(?![\w ]*\\(?!n)))|\\{{2,}}[\w.$-]+)[\\/]+(?:{_FOLDER}[\\/]+)*"
_HINT = re.compile(rb"(?:\W|\\\w+)/(?!\w+>)|:\\\\|\\{4}")
"""What the start of any path looks like in JSON."""
_SLASHED = re.compile(rb'((?:[^"]++|"[^"\\/]*+")*+)("(?:[^"\\]++|\\.)*+"|\Z)')
"""JSON up to its next string with a slash or a backslash, and that string."""


class PathHider:
    """Cuts each path down to its last part. ``known`` is any data that holds the paths of the runs.

    A path begins at any top-level folder, so ``km/h``, ``/think``, addresses and ``/v1/`` routes are none.
    """

    def __init__(self, known: object) -> None:
        home = os.path.expanduser("~")
        paths = {PurePosixPath(text) for _, text in named_texts("", [known, home]) if text.startswith("/")}
        folders = {str(folder) for path in paths for folder in (path, *path.parents)}
        # A known folder is found whatever its name holds.
        odd = [folder for folder in folders if re.search(r"""[\s'"\\]""", folder)]
        roots = [folder for folder in folders - {"/"} if folder.count("/") == 1]
        start = rf"(?:{_any_of([*odd, *roots, '~', '.', '..'])}|/(?!v1/|\w+>){_FOLDER})/"
        self._home = re.compile(rf"(?<![\w/]){re.escape(home)}(?![\w/-]|\.\w)" if home != "/" else "(?!)")
        self._path = re.compile(
            rf"{_WINDOWS}|(?:file:/*?|(?<=\\n)|(?<![\w.)\]/%°-])(?<!:(?=//))){start}(?:{_FOLDER}/)*"
        )

    def encode(self, data: object) -> bytes:
        """As JSON, with no path in any of its strings."""
        encoded = msgspec.json.encode(data)
        return _SLASHED.sub(self._hide, encoded) if _HINT.search(encoded) else encoded

    def text(self, text: str) -> str:
        return self._path.sub("", self._home.sub("~", text)) if "/" in text or "\\" in text else text

    def _hide(self, found: re.Match[bytes]) -> bytes:
        before, string = found.groups()
        return before + (string and msgspec.json.encode(self.text(msgspec.json.decode(string, type=str))))


def _any_of(texts: Iterable[str], depth: int = 40) -> str:
    """A pattern for the longest. It is a tree, so that matching does not try each of thousands in turn."""
    texts = sorted(set(texts), reverse=True)
    if len(texts) == 1 or not depth:
        return "|".join(map(re.escape, texts))
    shared = os.path.commonprefix(texts)  # noqa: RUF071 (by character)
    groups = groupby((text[len(shared) :] for text in texts), key=lambda rest: rest[:1])
    return f"{re.escape(shared)}(?:{'|'.join(_any_of(group, depth - 1) for _, group in groups)})"
