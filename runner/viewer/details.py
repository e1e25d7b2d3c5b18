"""Everything about one clip, in each run."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ...contracts.media import ClipInfo
from ...contracts.records import CallRecord, Manifest
from ...contracts.words import basis
from ...serve.video.layout import full_size
from ..scoring.facts import Facts, JudgedClip
from .media import MediaFiles
from .payloads import Call, Clip, ClipInRun, Frames, Turn
from .sources import Column


def clip_details(
    id: str,
    judged: Sequence[JudgedClip | None],
    columns: Sequence[Column],
    media: MediaFiles,
    *,
    videos: bool,
) -> Clip:
    """``id`` is what the page calls the clip."""
    first = next(clip for clip in judged if clip)
    name = first.id
    manifests = [column.facts.manifest for column in columns]
    files = [_as_shown(each.clips[name], each) if each and name in each.clips else None for each in manifests]
    texts: dict[str, int] = {}
    runs = [
        clip and _in_run(clip, column.facts, _places(file, files) if videos else [], media, texts)
        for clip, column, file in zip(judged, columns, files, strict=True)
    ]
    return Clip(
        id=id,
        gold=replace(first.gold, excluded=first.excluded),
        same_file=len({file.sha256 for file in files if file}) <= 1,
        runs=runs,
        texts=list(texts),
    )


def _as_shown(clip: ClipInfo, manifest: Manifest) -> ClipInfo:
    """With only the cameras that the run was shown: another may face the cabin."""
    if not clip.cameras:
        return clip
    cameras = clip.shown(manifest.condition.get("camera")) or clip.shown(1)
    width, height = full_size(cameras)
    return replace(clip, cameras=cameras, width=width, height=height)


def _places(own: ClipInfo | None, files: Sequence[ClipInfo | None]) -> list[ClipInfo]:
    """A run's file, and then wherever other runs found the same one."""
    others = (file for file in files if own and file and file.sha256 == own.sha256)
    return [own, *(replace(own, path=file.path) for file in others)] if own else []


def _in_run(
    judged: JudgedClip, facts: Facts, places: list[ClipInfo], media: MediaFiles, texts: dict[str, int]
) -> ClipInRun:
    clip, run = judged.stored, facts.run
    questions = (*run.manifest.ledger.questions, *run.manifest.tags.questions) if run else ()
    turns = (
        Turn(
            answer=each.answer,
            state=each.state,
            turn=each.record.turn,
            before=each.record.before,
            after=each.record.after,
            fatal=each is judged.fatal,
        )
        for each in judged.answers
    )
    return ClipInRun(
        video=media.add_video(places) if places else None,
        end=clip.end,
        error=(clip.end and clip.end.error) or (run.manifest.unreadable.get(clip.id, "") if run else ""),
        scene=clip.scene,
        contact=clip.contact,
        jolt=clip.jolt,
        basis=clip.shortlist and basis(clip.shortlist),
        questions=[question for question in questions if question.clip == clip.id],
        turns=[
            *(Turn(answer=each.answer, state=each.state) for each in judged.tags),
            *turns,
            *(Turn(answer=each.answer, state=each.state) for each in judged.further),
        ],
        calls={key: _call(call, texts) for key, call in clip.calls.items()},
        media=[
            Frames(
                key=sent.key,
                window=sent.window,
                size=(sent.width, sent.height),
                times=sent.times,
                files=[media.add_frame(facts.path, file) for file in sent.files],
            )
            for sent in clip.media.values()
        ],
        failures=[failure for failure in (run.failures if run else ()) if failure.clip == clip.id],
    )


def _call(call: CallRecord, texts: dict[str, int]) -> Call:
    return Call(
        purpose=call.purpose,
        item=call.item,
        media=call.media,
        sent=[
            (message.role, [None if p is None else texts.setdefault(p, len(texts)) for p in message.parts])
            for message in call.sent
        ],
        reply=call.reply,
        usage=call.usage,
        seed=call.seed,
        temperature=call.temperature,
        constrained=call.constrained,
        attempts=call.attempts,
        seconds=round(call.server_seconds, 3),
        reused=call.reused_from and Path(call.reused_from).name,
    )
