"""Finding video files, naming them, and matching the names that people use for them."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from ...contracts.errors import SetupError
from ...serve import video
from ...serve.files import decode, is_readable_file, read_bytes, unfenced
from ...serve.names import as_text, listed, name_key, shown, suggestion, tidy, value_key
from ...serve.settings import is_list, is_mapping
from .documents import parse_document, syntax_of
from .matching import Matcher
from .roles import CLIP_NAMES
from .tables import find_header, parse_table, split_lines
from .workbooks import is_workbook, parse_workbook

_CONTAINERS = (
    "3g2 3gp asf avi dav divx dv f4v flv gif h264 h265 hevc m2t m2ts m2v m4v mjpeg mjpg mkv mov mp4 mpeg mpg "
    "mts mxf ogv qt ts vob webm wmv y4m"
)
VIDEO_SUFFIXES = frozenset(f".{name}" for name in _CONTAINERS.split())
_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}
_LIST_SUFFIXES = {".txt", ".csv", ".tsv", ".json", ".jsonl", ".toml", ".xlsx"}
_ID_NAMES = {name_key(name) for name in (*CLIP_NAMES, "id", "ids", "clips", "videos", "name")}


def find_clips(root: Path, ids: str | None = None) -> dict[str, Path]:
    """The video files below ``root``, by id, sorted. ``root`` may be one file.

    ``ids`` keeps only some: a comma-separated list, or a file that lists them. Raises ``SetupError``.
    """
    root = Path(root)
    if not os.path.exists(root):
        raise SetupError(f"{root} does not exist. Give a folder of videos, or one video.")
    base = root if root.is_dir() else root.parent
    found: dict[str, list[Path]] = {}
    paths = list(_videos_below(root)) if root.is_dir() else [root]
    whole = ["/".join(path.parts[len(base.parts) :]) for path in paths]
    stems = [name.removesuffix(path.suffix) for name, path in zip(whole, paths, strict=True)]
    namesakes = Counter(stems)
    for path, relative, stem in zip(paths, whole, stems, strict=True):
        # Beside its namesake, a preview such as GX01.LRV or a numbered piece keeps its whole name.
        is_sidecar = namesakes[stem] > 1 and path.suffix.lower() not in VIDEO_SUFFIXES
        # A name that is not UTF-8 could not be written to a record.
        name = os.fsencode(relative if is_sidecar else stem).decode(errors="backslashreplace")
        found.setdefault(unicodedata.normalize("NFC", name), []).append(path)
    if not found:
        raise SetupError(f"{root} holds no video file (such as .mp4, .mov, .mkv or .avi). Check the path.")
    wanted = sorted(found if ids is None else select_clips(found, ids, str(root), base))
    for clip in wanted:
        if len(found[clip]) > 1:
            files = " and ".join(map(str, found[clip]))
            raise SetupError(f"{files} would share the clip id {shown(clip)}. Rename or move one of them.")
    return {clip: found[clip][0] for clip in wanted}


def is_hidden(name: str) -> bool:
    """Left behind by an operating system or an office program, rather than saved by the user."""
    return name.startswith((".", "~$")) or name in _SYSTEM_FOLDERS


def _videos_below(root: Path) -> Iterator[Path]:
    seen: set[Path] = set()
    # Real folders are walked before links, so that a link to one of them changes no id.
    folders, links = [root], list[Path]()
    while folders or links:
        folder = folders.pop() if folders else links.pop(0)
        real = folder.resolve()
        if real in seen or (folder != root and root.resolve().is_relative_to(real)):
            continue
        seen.add(real)
        try:
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                if is_hidden(entry.name):
                    continue
                path, is_plain = folder / entry.name, entry.is_file(follow_symlinks=False)
                if not is_plain and path.is_dir():
                    (links if path.is_symlink() else folders).append(path)
                # A broken link stays in, to be named as unreadable. A pipe would block its reader.
                elif path.suffix.lower() in VIDEO_SUFFIXES:
                    yield from [path] if is_plain or path.is_file() or not path.exists() else []
                elif video.is_video(path):
                    yield path
        except OSError as error:
            raise SetupError(
                f"{folder} cannot be listed ({error.strerror}). Check its permissions."
            ) from error


def _path_key(name: str) -> str:
    name = tidy(unicodedata.normalize("NFC", name)).replace("\\", "/").removeprefix("./")
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in VIDEO_SUFFIXES else name


def clip_key(name: str) -> str:
    """Equal for the spellings of one clip's id: ``006``, ``6``, ``6.0`` and ``006.MP4``."""
    return "/".join(map(value_key, _path_key(name).split("/")))


class ClipMatcher(Matcher):
    """Also lets a name leave out the clip's folders, or begin with the folders above the clips.

    ``folder`` is where the clips are. With it, ``crash/1`` is never taken for the clip ``1`` in ``normal``.
    """

    def __init__(self, real: Iterable[str], folder: Path | None = None) -> None:
        super().__init__(real, (_path_key, clip_key))
        self._folders = (
            [clip_key(str(each)) for each in (folder.absolute(), folder.resolve())] if folder else []
        )

    @cached_property
    def _tails(self) -> dict[str, list[str]]:
        tails: dict[str, list[str]] = {}
        for clip in sorted(self.real):
            for tail in _tails(clip):
                tails.setdefault(tail, []).append(clip)
        return tails

    @cached_property
    def _whole(self) -> dict[str, str]:
        return {clip_key(clip): clip for clip in self.real}

    @cached_property
    def _loose(self) -> dict[tuple[str, ...], str]:
        return {_loose_key(clip): clip for clip in self.real}

    def find(self, typed: str, where: str) -> str | None:
        if (found := super().find(typed, where)) is not None:
            return found
        inside = self._tails.get(key := clip_key(typed), [])
        if len(inside) > 1:
            raise SetupError(f"{where}: {shown(typed)} could be any of {listed(inside)}. Add its folder.")
        below = (tail for tail in _tails(typed) if tail in self._whole)
        return next(iter(inside), None) or next(
            (self._whole[tail] for tail in below if self._holds_clips(key[: -len(tail) - 1])), None
        )

    def _holds_clips(self, above: str) -> bool:
        # An absolute path may be another machine's, so only its last folder can be compared.
        above = above.rpartition("/")[2] if re.match(r"/|\w+:/|~|\.\./", above) else above
        return not (self._folders and above) or any(each.endswith(f"/{above}") for each in self._folders)

    def mistyped(self, typed: str) -> str | None:
        """The clip that a name which matches none was surely meant to be, as ``s6`` is ``s06``."""
        return self._loose.get(_loose_key(typed))

    def rename(self, typed: Iterable[str], where: str) -> dict[str, str]:
        """The real id for each name in one file. A name that matches no clip stays as it is.

        A file may cover more clips than a run does, so ``a/1`` and ``b/1`` are never both taken for ``1``.
        """
        found = {name: self.find(name, where) or name for name in dict.fromkeys(typed)}
        claims: dict[str, set[str]] = {}
        for name, real in found.items():
            claims.setdefault(real, set()).add(clip_key(name))
        return {
            name: real if len(claims[real]) == 1 or clip_key(name) == clip_key(real) else name
            for name, real in found.items()
        }


def _loose_key(name: str) -> tuple[str, ...]:
    """Blind to punctuation, leading zeros, and the letter O typed for a zero."""
    text = re.sub(r"o(?=\d)|(?<=\d)o", "0", clip_key(name))
    return tuple(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]|/", text))


def _tails(name: str) -> list[str]:
    parts = clip_key(name).split("/")[-32:]
    return ["/".join(parts[start:]) for start in range(1, len(parts))]


def select_clips(
    clips: Iterable[str], ids: str | Sequence[str], among: str, folder: Path | None = None
) -> list[str]:
    """The clips that ``ids`` names, in its order. ``among`` says in a message where they were sought."""
    matcher = ClipMatcher(clips, folder)
    if not isinstance(ids, str) or ids in matcher.real:
        source, names = "--ids", [ids] if isinstance(ids, str) else ids
    elif is_readable_file(ids) and Path(ids).suffix.lower() not in VIDEO_SUFFIXES:
        source, names = ids, _read_ids(Path(ids), matcher)
    elif Path(ids).suffix.lower() in _LIST_SUFFIXES and "," not in ids:
        raise SetupError(f"{ids} does not exist. Give a file of clip ids, or ids separated by commas.")
    else:
        source, names = "--ids", _split_ids(ids, matcher, "--ids")
    found = {name: matcher.find(name, source) for name in names}
    if unknown := [name for name, clip in found.items() if clip is None]:
        raise SetupError(
            f"{source}: {among} has no clip {listed(unknown)}. {suggestion(unknown[0], matcher.real)}"
        )
    if not found:
        raise SetupError(f"{source} names no clip. List at least one id.")
    return list(dict.fromkeys(clip for clip in found.values() if clip is not None))


def _split_ids(text: str, matcher: Matcher, source: str) -> list[str]:
    """Lines, then commas, then spaces; each only where the whole is not a clip's name."""
    names = [line for line in map(tidy, text.split("\n")) if line in matcher.real or not line.startswith("#")]
    for separator in (r"\s#.*|[,;\t]", r"\s"):
        split: list[str] = []
        for name in names:
            parts = [tidy(part).strip("\"'") for part in re.split(separator, name)]
            keep = matcher.find(name, source) is not None or (
                separator == r"\s" and not any(matcher.find(part, source) for part in parts if part)
            )
            split += [name] if keep else parts
        names = [name for name in split if name]
    return names


def _read_ids(path: Path, matcher: Matcher) -> list[str]:
    def is_known(name: str) -> bool:
        return name_key(name) in _ID_NAMES and name not in matcher.real

    if is_workbook(data := read_bytes(path)):
        rows = [row for _, row in parse_workbook(data, str(path), is_known, None)[1]]
        if rows and not any(map(is_known, rows[0])):
            raise SetupError(f"{path} has no column of clips. Give it the header `clip`.")
        return _ids_in(rows, path)
    text = unfenced(decode(data, path).text)
    if syntax_of(text, path) != "table":
        return _ids_in(parse_document(text, path).data, path)
    delimiter, header = find_header(text, str(path), is_known) or (",", None)
    if header is not None and any(map(is_known, header.cells)):
        return _ids_in([row for _, row in parse_table(text, str(path), is_known)], path)
    if path.suffix.lower() in (".csv", ".tsv"):
        lines = split_lines(text, delimiter, str(path))
        text = "\n".join(cell for line in lines if not line.commented for cell in line.cells)
    return _split_ids(text, matcher, str(path))


def _ids_in(data: object, path: Path) -> list[str]:
    if is_list(data):
        return [name for entry in data for name in _ids_in(entry, path)]
    if is_mapping(data):
        keys = sorted((key for key in data if name_key(key) in _ID_NAMES), key=lambda key: len(name_key(key)))
        specific = [key for key in keys if name_key(key) not in ("id", "name")]
        if not keys and len(data) != 1:
            raise SetupError(f"{path} has no list of clips. Name it `ids`, or name the column `clip`.")
        return _ids_in(data[(specific or keys or list(data))[0]], path)
    return [name] if (name := as_text(data)) else []
