"""Everything about one clip, in each run."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ...contracts.media import ClipInfo
from ...contracts.questions import Question
from ...contracts.records import CallRecord, FailureRecord, Manifest
from ...contracts.words import basis
from ...serve.video.layout import full_size
from ..scoring.facts import Facts
from .media import MediaFiles

_SHOWN_OF_A_FILE = ("duration", "frames", "width", "height")


def _as_shown(clip: ClipInfo, manifest: Manifest) -> ClipInfo:
    """With only the cameras that the run was shown: another may face the cabin."""
    if not clip.cameras:
        return clip
    cameras = clip.shown(manifest.condition.get("camera")) or clip.shown(1)
    width, height = full_size(cameras)
    return replace(clip, cameras=cameras, width=width, height=height)


class Details:
    """Builds clips' blocks, and collects what they share: prompt texts and media files."""

    def __init__(self, sources: Sequence[Facts]) -> None:
        self.texts: dict[str, int] = {}
        """Nearly every part of a prompt recurs, so calls refer to parts by number."""
        self.media = MediaFiles()
        self._sources = sources
        self._questions: defaultdict[tuple[int, str | None], list[Question]] = defaultdict(list)
        self._failures: defaultdict[tuple[int, str | None], list[FailureRecord]] = defaultdict(list)
        for number, source in enumerate(sources):
            manifest = source.manifest
            for question in (*manifest.ledger.questions, *manifest.tags.questions) if manifest else ():
                self._questions[number, question.clip].append(question)
            for failure in source.run.failures if source.run else ():
                self._failures[number, failure.clip].append(failure)

    def of(self, name: str) -> dict[str, object]:
        clip = next(source.clips[name] for source in self._sources if name in source.clips)
        manifests = [source.manifest for source in self._sources if source.manifest]
        infos = [_as_shown(each.clips[name], each) for each in manifests if name in each.clips]
        return {
            "video": self.media.add_video(infos),
            "info": {field: getattr(infos[0], field) for field in _SHOWN_OF_A_FILE} if infos else None,
            "same_file": len({info.sha256 for info in infos}) <= 1,
            "gold": replace(clip.gold, excluded=clip.excluded),
            "runs": [self._in_run(number, name) for number in range(len(self._sources))],
        }

    def contact_frame(self, name: str) -> dict[str, object] | None:
        """Of the frames that the first run with a contact time was sent, the nearest to that time."""
        for source in self._sources:
            if name in source.clips and (contact := (clip := source.clips[name].stored).contact) is not None:
                sent = [
                    each
                    for media in clip.media.values()
                    for each in zip(media.times, media.files, strict=False)
                ]
                if sent:
                    time, file = min(sent, key=lambda frame: abs(frame[0] - contact))
                    return {"time": time, "file": self.media.add_frame(source.path, file)}
        return None

    def _in_run(self, number: int, name: str) -> dict[str, object] | None:
        source = self._sources[number]
        if (judged := source.clips.get(name)) is None:
            return None
        clip = judged.stored
        unreadable = source.manifest.unreadable.get(name, "") if source.manifest else ""
        return {
            "end": clip.end,
            "error": (clip.end.error if clip.end else "") or unreadable,
            "scene": clip.scene,
            "contact": clip.contact,
            "jolt": clip.jolt,
            "tags": [{"answer": each.answer, "state": each.state} for each in judged.tags],
            "basis": clip.shortlist and basis(clip.shortlist),
            "further": [{"answer": each.answer, "state": each.state} for each in judged.further],
            "questions": self._questions.get((number, name), ()),
            "turns": [
                {
                    "turn": each.record.turn,
                    "answer": each.answer,
                    "before": each.record.before,
                    "after": each.record.after,
                    "state": each.state,
                    "fatal": each is judged.fatal,
                }
                for each in judged.answers
            ],
            "calls": {key: self._call(call) for key, call in clip.calls.items()},
            "media": [
                {
                    "key": media.key,
                    "window": media.window,
                    "size": (media.width, media.height),
                    "times": media.times,
                    "files": [self.media.add_frame(source.path, file) for file in media.files],
                }
                for media in clip.media.values()
            ],
            "failures": self._failures.get((number, name), ()),
        }

    def _call(self, call: CallRecord) -> dict[str, object]:
        return {
            "purpose": call.purpose,
            "item": call.item,
            "media": call.media,
            "sent": [
                (m.role, [None if p is None else self.texts.setdefault(p, len(self.texts)) for p in m.parts])
                for m in call.sent
            ],
            "reply": call.reply,
            "usage": call.usage,
            "seed": call.seed,
            "temperature": call.temperature,
            "constrained": call.constrained,
            "attempts": call.attempts,
            "seconds": round(call.server_seconds, 3),
            "reused": call.reused_from and Path(call.reused_from).name,
        }
