"""Gold as it stands on disk, and one labeler's changes to it. All of this is blocking, and for one thread."""

import getpass
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...contracts.base import digest
from ...contracts.errors import SetupError, StorageError
from ...contracts.gold import ClipGold, Gold
from ...serve.derived import stamps
from ...serve.files import replacing, sync_to_disk
from ...serve.locks import locking
from ..experiment import BUILTIN
from ..inputs import Known
from ..inputs.gold_folder import label_files, labels_folder
from ..inputs.kept_gold import base_version
from ..inputs.label_files import (
    Change,
    DatedLabel,
    Label,
    LabelFile,
    by_clip,
    read_label_file,
    standing,
    subject,
    with_label,
)

_LOCK_PATIENCE = 10.0


@dataclass(frozen=True)
class StoredGold:
    """One clip's gold, and the labels among it that were made in a browser."""

    gold: ClipGold
    base: ClipGold
    """What the user's own files say."""
    files: dict[Path, LabelFile]
    labels: dict[object, DatedLabel]

    @cached_property
    def version(self) -> str:
        return digest(self.gold, list(self.files.values()))

    @property
    def history(self) -> list[tuple[str, Change]]:
        """Each change with its labeler, the latest first."""
        changes = ((file.labeler, change) for file in self.files.values() for change in file.history)
        return sorted(changes, key=lambda each: each[1].at, reverse=True)


class Store:
    """It never writes to a file that it did not make. Methods raise ``SetupError``."""

    def __init__(self, gold: Path, base: Callable[[], Gold], known: Known, labeler: str) -> None:
        """``base`` reads what the user's own files say."""
        self.gold, self.known, self.labeler, self._read_base = gold, known, labeler, base
        self._base_version = ""
        self._stamps: dict[Path, str] = {}
        self._base: dict[str, ClipGold] = {}
        self._files: dict[Path, LabelFile] = {}
        self._by_clip: dict[str, dict[Path, LabelFile]] = {}
        self._clips: dict[str, StoredGold] = {}

    @property
    def folder(self) -> Path:
        return labels_folder(self.gold)

    def refresh(self) -> None:
        """Catch up with the disk, reading only what has changed."""
        if (version := base_version(self.gold)) != self._base_version:
            self._base, self._clips, self._base_version = self._read_base().clips, {}, version
        now = {path: stamps([path]) for path in label_files(self.gold)}
        if changed := {path for path, _ in now.items() ^ self._stamps.items()}:
            self._files = {
                path: read_label_file(path) if path in changed else self._files[path] for path in now
            }
            self._by_clip, self._stamps = by_clip(self._files, self.known), now

    def clip(self, clip: str) -> StoredGold:
        """As of the last ``refresh``. It is the same object until the clip's gold changes."""
        files = self._by_clip.get(clip, {})
        if clip not in self._clips or self._clips[clip].files != files:
            gold = base = self._base.get(clip, ClipGold())
            labels = standing(files.values())
            for *_, label in labels.values():
                gold = with_label(gold, clip, label, self.known)
            self._clips[clip] = StoredGold(gold, base, files, labels)
        return self._clips[clip]

    def own(self, clip: str) -> tuple[Path | None, LabelFile]:
        """The labeler's file for the clip, which may not exist yet."""
        files = self.clip(clip).files.items()
        own = (
            it
            for it in files
            if (it[1].video_id, it[1].labeler, it[0].parent) == (clip, self.labeler, self.folder)
        )
        new = None, LabelFile(video_id=clip, labeler=self.labeler)
        return max(own, key=lambda it: len(it[1].history), default=new)  # any other is an older copy

    def change(
        self, clip: str, version: str, make: Callable[[StoredGold], Sequence[tuple[Label, Label]]]
    ) -> None:
        """``make`` gives each new label, and what gold said before it."""
        with self._editing(clip, version) as now:
            labels, was = zip(*make(now), strict=True)
            # Later than every other change, even if that machine's clock was ahead.
            at = max([datetime.now(UTC), *(each.at + timedelta(microseconds=1) for _, each in now.history)])
            path, file = self.own(clip)
            subjects = set(map(subject, labels))
            replaced = tuple(label for label in file.labels() if subject(label) in subjects)
            change = Change(at=at, labels=labels, was=was, replaced=replaced, new_clip=clip not in self._base)
            self._save(path, file.holding((*file.labels(), *labels), (*file.history, change)))

    def undo(self, clip: str, version: str) -> None:
        """Take back the labeler's last change to the clip. It stays in the history."""
        with self._editing(clip, version):
            path, file = self.own(clip)
            if not (changes := [each for each in file.history if not each.undone_at]):
                raise SetupError(f"{self.labeler} has no change to undo in this clip.")
            last = changes[-1]
            subjects = set(map(subject, last.labels))
            labels = [*(label for label in file.labels() if subject(label) not in subjects), *last.replaced]
            undone = replace(last, undone_at=datetime.now(UTC))
            self._save(path, file.holding(labels, (undone if it is last else it for it in file.history)))

    @contextmanager
    def _editing(self, clip: str, version: str) -> Generator[StoredGold]:
        with self._locked():
            self.refresh()
            if (now := self.clip(clip)).version != version:
                raise SetupError(
                    "This clip's gold was changed elsewhere after you saw it, so nothing was saved. "
                    "The page now shows it as it stands."
                )
            yield now
            self.refresh()

    @contextmanager
    def _locked(self) -> Generator[None]:
        check_writable(self.gold)
        folder = self.folder
        base_version(self.gold)  # if gold has been moved away, the lock would make a folder in its place
        try:
            with locking(folder / ".lock", _LOCK_PATIENCE) as held:
                if not held:
                    raise SetupError(f"Another command will not let go of {folder}. End it, and try again.")
                yield
        except (OSError, StorageError) as error:
            cause = getattr(error.__cause__ or error, "strerror", error)
            raise SetupError(
                f"Nothing was saved in {folder} ({cause}). Free some space or fix the permissions."
            ) from error

    def _save(self, path: Path | None, file: LabelFile) -> None:
        """On disk when it returns. Whenever the process dies, the file is whole."""
        folder = self.folder
        # The name is only for people: the file itself says whose it is, and about which clip.
        name = re.sub(r"^\.|[^\w.-]", "_", f"{file.video_id}__{file.labeler}")
        name = name.encode()[-200:].decode(errors="ignore").lstrip(".")
        names = (folder / f"{name}{f'-{n}' if n > 1 else ''}.json" for n in itertools.count(1))
        with replacing(path or next(each for each in names if not os.path.lexists(each)), sync=True) as draft:
            draft.write(msgspec.json.format(msgspec.json.encode(file), indent=1) + b"\n")
        with suppress(OSError):  # some file systems cannot do this for a folder
            sync_to_disk(folder)


def check_writable(gold: Path) -> None:
    """Raises ``SetupError`` if no label could be kept with this gold."""
    copy, folder = "Copy it, and give the copy as --gold.", labels_folder(gold)
    if Path(os.path.realpath(gold)).is_relative_to(BUILTIN.resolve()):
        raise SetupError("The built-in gold is never changed. To label, give --gold FOLDER --labeler NAME.")
    if os.path.exists(gold) and not (gold.is_dir() or gold.is_file()):
        raise SetupError(f"{gold} is a pipe or a device, so no label can be kept with it. {copy}")
    nearest = next(filter(os.path.exists, (folder, *folder.absolute().parents)))
    if not os.access(nearest, os.W_OK):
        raise SetupError(f"Labels go into {nearest}, which is read-only. {copy}")


def make_labels_folder(gold: Path) -> None:
    """And the gold too, if that is new. Raises ``SetupError``."""
    if gold.suffix[1:].isalpha() and not os.path.exists(gold):
        raise SetupError(f"{gold} does not exist. New gold is a folder: name it with no extension.")
    check_writable(gold)
    try:
        labels_folder(gold).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(
            f"{labels_folder(gold)} cannot be made ({error.strerror}). Give another --gold."
        ) from error


def labeler_name(given: str | None) -> str:
    """By default the login name."""
    try:
        name = getpass.getuser() if given is None else given.strip()
    except (KeyError, OSError):  # as in a container
        name = "labeler"
    name = unicodedata.normalize("NFC", name)  # as it is when read from a file
    if not (0 < len(name) <= 60 and name.isprintable()):
        raise SetupError("--labeler needs a name of 1 to 60 printable characters, as in --labeler kim.")
    return name
