"""A run folder being written: its locks, its manifest, and the refusal to mix conditions."""

import math
import re
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from ...actors.journal import read_records, record_files
from ...contracts.base import digest
from ...contracts.errors import SetupError, StorageError
from ...contracts.media import ClipInfo
from ...contracts.model import ServerInfo
from ...contracts.records import FORMAT_VERSION, EventRecord, Manifest, utc_now
from ...serve.files import write_atomically
from ...serve.locks import is_locked, locking
from ..prepare import Condition, Setup
from ..private import public
from .ownership import existing_manifest, settle_rulebook
from .read import MANIFEST, all_records, is_work

LOCK_PATIENCE = 3.0
"""The shards of a runner that was just killed need a moment to follow it."""


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """The clips that one process is to cover, when they are known ahead."""

    clips: dict[str, ClipInfo] = field(default_factory=dict[str, ClipInfo])
    unreadable: dict[str, str] = field(default_factory=dict[str, str])
    others: tuple[str, ...] = ()
    """Clips of the same run that other slices cover."""
    left_out: tuple[str, ...] = ()
    """Clips that the user's files speak of, but that are no part of this run."""
    part: tuple[int, int] | None = None
    """(index, count) for one of the processes that ``--shards`` starts."""

    @property
    def ids(self) -> list[str]:
        return sorted([*self.clips, *self.unreadable, *self.others, *self.left_out])


def records_path(run: Path, shard: tuple[int, int], part: int | None = None) -> Path:
    return run / "records" / f"{shard[0]}-of-{shard[1]}{'' if part is None else f'.{part}'}.jsonl"


def share_clips(one: Path, other: Path) -> bool:
    """Whether two record files, by their names, are of slices that overlap."""
    a, b = (re.fullmatch(r"(\d+)-of-([1-9]\d*)(\.\d+)?\.jsonl", path.name) for path in (one, other))
    return bool(a and b and (int(a[1]) - int(b[1])) % math.gcd(int(a[2]), int(b[2])) == 0)


def live_shards(run: Path) -> list[Path]:
    return [path for path in record_files(run) if is_locked(path)]


@contextmanager
def holding_shard(run: Path, shard: tuple[int, int], part: int | None) -> Generator[Path]:
    """Lock a shard's record file, unless a live runner's slice has clips in common with it. Blocking."""
    path = records_path(run, shard, part)
    with locking(path, LOCK_PATIENCE) as held:
        rivals = [] if held else [path]
        for other in record_files(run) if held and part is None else ():
            if other != path and share_clips(path, other):
                with locking(other, LOCK_PATIENCE) as free:
                    rivals += [] if free else [other]
        if rivals:
            raise SetupError(
                f"Another runner is working on {run} (it has locked {rivals[0].name}). Wait for it, or use "
                f"another --out; `cliphive status {run}` shows its progress."
            )
        yield path


def presumed_condition(setup: Setup, model: str | None, old: Manifest | None) -> Condition:
    """Until the server has spoken, it is taken to be the one that the run began with."""
    if old is None:
        return setup.condition(model)
    return setup.condition(model or old.condition.get("model"), old.server)


def check_resume(
    run: Path, old: Manifest, setup: Setup, condition: Condition, assignment: Assignment
) -> None:
    """Raise ``SetupError`` if going on would put two conditions, or two videos of one name, in one run."""
    changes = [
        f"{axis} was {_shown(old.condition.get(axis))} and is now {_shown(condition.axes.get(axis))}"
        for axis in sorted(old.condition.keys() | condition.axes.keys())
        if old.condition.get(axis) != condition.axes.get(axis)
    ]
    changes += [
        f"the file of clip {clip} has changed"
        for clip, info in assignment.clips.items()
        if clip in old.clips and old.clips[clip].sha256 != info.sha256 and _has_work(run, clip)
    ][:5]
    if old.gates_hash != digest(setup.experiment.gates):
        changes.append("the gates, which are fixed before a run, have changed")
    if changes and (_has_work(run) or _is_at_work(run, records_path(run, setup.experiment.slice))):
        raise SetupError(
            f"{run} cannot be resumed, as it was made under another condition: {'; '.join(changes)}. "
            f"Undo that, or give a new --out (add --reuse {run} to keep the replies that still apply)."
        )


def settle_manifest(
    run: Path, setup: Setup, model: str | None, server: ServerInfo | None, assignment: Assignment
) -> Condition:
    """Check the manifest and bring it up to date, before the server has spoken or after. Blocking."""
    with locking(run / ".manifest.lock", 60.0) as held:
        if not held:
            raise StorageError(f"Another runner will not let go of {run / MANIFEST}. End it, then run again.")
        old = existing_manifest(run)
        condition = (
            presumed_condition(setup, model, old) if server is None else setup.condition(model, server)
        )
        if old is not None:
            check_resume(run, old, setup, condition, assignment)
        clips = (old.clips if old else {}) | assignment.clips
        causes = (old.unreadable if old else {}) | assignment.unreadable
        present = set(assignment.ids if assignment.ids and setup.experiment.ids is None else causes)
        unreadable = {clip: cause for clip, cause in causes.items() if clip in present and clip not in clips}
        pending = {*(old.pending if old else ()), *assignment.others} - clips.keys() - unreadable.keys()
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            created=old.created if old else utc_now(),
            condition_id=condition.id,
            condition=condition.axes,
            experiment=_public_settings(setup, condition),
            clips=dict(sorted(clips.items())),
            unreadable=unreadable,
            pending=tuple(sorted(pending)),
            ledger=setup.ledger,
            gates_hash=digest(setup.experiment.gates),
            rulebook_hash=settle_rulebook(run, old, setup),
            server=server or (old.server if old else ServerInfo()),
            packages={name: metadata.version(name) for name in ("cliphive", "av", "openai", "msgspec")},
        )
        write_atomically(run / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    return condition


def _has_work(run: Path, clip: str | None = None) -> bool:
    return any(is_work(record) and clip in (None, record.clip) for record in all_records(run))


def _is_at_work(run: Path, own: Path) -> bool:
    """Whether another slice has settled on the manifest's condition, though it may have no reply yet."""
    for path in set(live_shards(run)) - {own}:
        names = [record.name for _, _, record in read_records(path) if isinstance(record, EventRecord)]
        turns = [name for name in names if name in ("server_starting", "opened", "server_stopped")]
        if turns[-1:] == ["opened"]:
            return True
    return False


def _shown(value: object) -> str:
    return "unset" if value is None else str(value)


def _public_settings(setup: Setup, condition: Condition) -> dict[str, Any]:
    settings: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(public(setup.experiment)))
    profile = condition.profile
    resolved = {
        name: getattr(profile, name) for name in ("video", "prompts", "decoding", "temperature", "max_tokens")
    }
    return settings | resolved | {"model": condition.model, "profile": profile.name}
