"""A run folder's manifest: keeping it up to date, and the refusal to mix two conditions in one folder."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from ...actors.journal import read_records
from ...actors.method.condition import condition_id, condition_of
from ...actors.method.plan import Plan
from ...contracts.base import digest, group_by
from ...contracts.condition import MODEL_AXES, differences
from ...contracts.errors import SetupError
from ...contracts.events import Opened, ServerStarting, ServerStopped, typed
from ...contracts.media import ClipInfo
from ...contracts.model import ServerInfo
from ...contracts.questions import Ledger, Question
from ...contracts.records import FORMAT_VERSION, AnswerRecord, Manifest, utc_now
from ...serve.files import write_atomically
from ...serve.hosts.command_words import split_command
from ...serve.hosts.flags import deciding_flags
from ...serve.names import listed
from ..experiment import Experiment
from ..inputs.inline import source_name
from ..private import public
from .locks import in_turn, live_record_files, records_path
from .outline import is_work
from .ownership import existing_manifest, update_rulebook
from .read import MANIFEST, all_records


@dataclass(frozen=True, kw_only=True)
class ClipList:
    """The clips that one process is to cover, when they are known ahead."""

    readable: dict[str, ClipInfo] = field(default_factory=dict[str, ClipInfo])
    unreadable: dict[str, str] = field(default_factory=dict[str, str])
    """The cause, by clip id."""
    others: tuple[str, ...] = ()
    """Clips of the same run that other slices cover."""
    order: tuple[str, ...] = ()
    """The list from which the slices were cut."""

    @property
    def own(self) -> list[str]:
        return [*self.readable, *self.unreadable]


def clip_order(earlier: Manifest | None, clips: Iterable[str]) -> tuple[str, ...]:
    """Clips that arrive later go to the end, so that no clip moves to another slice."""
    return tuple(dict.fromkeys([*((earlier.order or earlier.clip_ids) if earlier else ()), *clips]))


def slice_of(order: Sequence[str], experiment: Experiment) -> set[str]:
    index, count = experiment.slice
    return set(order[index::count])


def condition_changes(
    earlier: Manifest, plan: Plan, clips: Iterable[ClipInfo] = (), server: ServerInfo | None = None
) -> dict[str, str]:
    """A phrase for each axis on which this plan is not the run's."""
    then = _implied_axes(earlier, plan) | earlier.condition
    none = {"dropped_fields": ""}  # that a field is sent is on no record, but is as much a choice
    changed = differences(none | then, none | condition_of(plan, list(clips)))
    if earlier.server.answers_as is None and then.get("model") == plan.model:
        # The run is on record under the name that it asked for, so the server's list has to tell.
        changed.pop("model", None)
        other = server and ServerInfo(models=server.models).other_model_than(earlier.server, plan.model or "")
        changed |= {"model": (earlier.server.models[0], other)} if other else {}
    changes = {axis: f"{axis} was {_shown(a)} and is now {_shown(b)}" for axis, (a, b) in changed.items()}
    both = {each.clip for each in earlier.ledger.questions} & {each.clip for each in plan.ledger.questions}
    if any(earlier.ledger.for_clip(clip) != plan.ledger.for_clip(clip) for clip in both if clip):
        changes.setdefault("ledger", "a clip's own questions have changed")
    return changes


def _implied_axes(earlier: Manifest, plan: Plan) -> dict[str, object]:
    """What a run's settings tell of the axes that its stored condition may lack."""
    settings = earlier.experiment
    axes: dict[str, object] = {"camera": settings.get("camera")}
    if settings.get("windows") == "auto":
        axes["contact"] = "model"
    if plan.method.frame_side is not None:
        axes["frame_side"] = settings.get("frame_side")
    if ":" in (strategy := str(settings.get("strategy"))):
        axes["strategy_variant"] = strategy.rpartition(":")[2]
    if (command := settings.get("serve_cmd")) and "server_flags" not in earlier.condition:
        with suppress(SetupError):
            axes["server_flags"] = deciding_flags(split_command(command))
    return axes


def check_resume(
    run: Path,
    earlier: Manifest,
    experiment: Experiment,
    plan: Plan,
    clips: ClipList,
    server: ServerInfo | None = None,
) -> bool:
    """Whether the condition is the run's. Raises ``SetupError`` if it is not, and the run has begun."""
    changed = condition_changes(earlier, plan, clips.readable.values(), server)
    changes = list(changed.values())
    changes += [
        f"the file of clip {clip} has changed"
        for clip, info in clips.readable.items()
        if clip in earlier.clips and earlier.clips[clip].sha256 != info.sha256 and has_work(run, clip)
    ][:5]
    if earlier.gates_hash != digest(experiment.gates):
        changes.append("the gates, which are fixed before a run, have changed")
    if changes and (has_work(run) or _is_at_work(run, records_path(run, experiment.slice))):
        reuse = (
            ""
            if changed.keys() & MODEL_AXES
            else f" (add --reuse {run} to keep the replies that still apply)"
        )
        raise SetupError(
            f"{run} cannot be resumed, as it was made under another condition: {'; '.join(changes)}. "
            f"Undo that, or give a new --out{reuse}."
        )
    if reworded := _reworded_tags(run, earlier, plan.tags, records_path(run, experiment.slice)):
        raise SetupError(
            f"{source_name(experiment.tags, 'tags')}: the wording or values of {listed(reworded)} are not "
            f"those that {run} has answers to. Give the changed tag a new id, or undo the change."
        )
    return not changed


def changed_tags(earlier: Manifest, tags: Ledger) -> set[str]:
    """Those that the run has under another wording. A tag's group is shown to no model."""
    by_id = group_by(tags.questions, lambda tag: tag.id)

    def differs(old: Question) -> bool:
        new = [tag for tag in by_id.get(old.id, ()) if None in (old.clip, tag.clip) or old.clip == tag.clip]
        return any(msgspec.structs.replace(tag, group=old.group, clip=old.clip) != old for tag in new)

    return {old.id for old in earlier.all_tags if differs(old)}


def _reworded_tags(run: Path, earlier: Manifest, tags: Ledger, own: Path) -> list[str]:
    """Those that have changed since they were answered."""
    changed = changed_tags(earlier, tags)
    if changed and not _is_at_work(run, own):
        works = (record for record in all_records(run) if is_work(record))
        changed &= {record.answer.question for record in works if isinstance(record, AnswerRecord)}
    return sorted(changed)


def update_manifest(
    run: Path,
    experiment: Experiment,
    plan: Plan,
    clips: ClipList,
    rulebook: bytes | None,
    server: ServerInfo | None = None,
) -> Manifest:
    """Check the manifest and bring it up to date, before the server has spoken or after. Blocking."""
    with in_turn(run / ".manifest.lock"):
        old = existing_manifest(run)
        condition = condition_of(plan, list(clips.readable.values()))
        name, ledger = condition_id(plan, condition), plan.ledger
        if old is not None and check_resume(run, old, experiment, plan, clips, server):
            ledger = _with_other_clips(ledger, old.ledger)
            if old.server != ServerInfo() or has_work(run):  # records may bear its name
                name, condition = old.condition_id, old.condition | condition
        order = clip_order(old, clips.order)
        if experiment.slice[1] > 1 and not slice_of(order, experiment).issuperset(clips.own):
            raise SetupError(f"Another slice of {run} began with another list of clips. Run this one again.")
        readable = (old.clips if old else {}) | clips.readable
        causes = (old.unreadable if old else {}) | clips.unreadable
        present = {*clips.own, *clips.others} if clips.own and experiment.ids is None else causes
        unreadable = {clip: why for clip, why in causes.items() if clip in present and clip not in readable}
        pending = {*(old.pending if old else ()), *clips.others} - readable.keys() - unreadable.keys()
        tags = {(tag.clip, tag.id) for tag in plan.tags.questions}
        settings: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(public(experiment)))
        resolved = _resolved_settings(plan)
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            created=old.created if old else utc_now(),
            condition_id=name,
            condition=condition,
            experiment=settings | resolved,
            given={name: settings[name] for name in resolved},
            clips=dict(sorted(readable.items())),
            unreadable=unreadable,
            pending=tuple(sorted(pending)),
            order=order,
            ledger=ledger,
            tags=plan.tags,
            dropped_tags=tuple(t for t in (old.all_tags if old else ()) if (t.clip, t.id) not in tags),
            shortlist_key=plan.shortlist_key,
            gates_hash=digest(experiment.gates),
            rulebook_hash=update_rulebook(run, old, rulebook, ledger),
            server=server or (old.server if old else ServerInfo()),
            packages={name: _version(name) for name in ("cliphive", "av", "openai", "msgspec")},
        )
        write_atomically(run / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    return manifest


@cache  # it parses the package's whole description, and a service may open a folder for each request
def _version(package: str) -> str:
    return metadata.version(package)


def _with_other_clips(ledger: Ledger, earlier: Ledger) -> Ledger:
    """A try at some clips has only their own questions, and the folder must keep those of the others."""
    covered = {None, *(question.clip for question in ledger.questions)}
    kept = (question for question in earlier.questions if question.clip not in covered)
    return msgspec.structs.replace(ledger, questions=(*ledger.questions, *kept))


def has_work(run: Path, clip: str | None = None) -> bool:
    return any(is_work(record) and clip in (None, record.clip) for record in all_records(run))


def _is_at_work(run: Path, own: Path) -> bool:
    """Whether another slice has settled on the manifest's condition, though it may have no reply yet."""
    for path in set(live_record_files(run)) - {own}:
        events = (typed(record) for _, _, record in read_records(path))
        turns = [event for event in events if isinstance(event, ServerStarting | Opened | ServerStopped)]
        if turns and isinstance(turns[-1], Opened):
            return True
    return False


def _shown(value: object) -> str:
    return "unset" if value in (None, "") else str(value)


def _resolved_settings(plan: Plan) -> dict[str, Any]:
    names = ("video", "prompts", "decoding", "temperature", "max_tokens")
    of_profile = {name: getattr(plan.profile, name) for name in names}
    return of_profile | {"order_check": plan.order_check, "model": plan.model, "profile": plan.profile.name}
