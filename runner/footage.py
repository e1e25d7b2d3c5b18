"""What a batch shows of its clips: checked before any server starts, and summed up as it is sent."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..actors.clip import Plan
from ..contracts.errors import DoesNotFit, SetupError, UnreadableClip
from ..contracts.media import MAX_GAP, ClipInfo, MediaSpec
from ..contracts.records import CallRecord, MediaRecord
from ..serve.names import some
from .stored import all_records
from .words import counted


def check_fit(plan: Plan, clips: Iterable[ClipInfo]) -> None:
    """Raises ``SetupError`` if any clip cannot be shown as the settings ask."""
    causes: dict[str, DoesNotFit] = {}
    for clip in clips:
        try:
            with suppress(UnreadableClip):  # the run names it, and goes on with the others
                plan.views(clip)
        except DoesNotFit as error:
            causes[clip.id] = error
    if causes:
        first, *others = causes
        raise SetupError(f"{causes[first]}" + (f" The same goes for {some(others)}." if others else ""))


def check_same_frames(run: Path, plan: Plan, clips: dict[str, ClipInfo]) -> None:
    """Raises ``SetupError`` if the run's replies are about other frames than these settings would send."""
    recorded: dict[str, MediaRecord] = {}
    used: set[str | None] = set()
    for record in all_records(run):
        if isinstance(record, MediaRecord) and record.clip in clips:
            recorded[record.key] = record
        elif isinstance(record, CallRecord):
            used.add(record.media)

    @cache
    def views(clip: str) -> dict[str, MediaSpec]:
        with suppress(UnreadableClip, DoesNotFit):
            return {spec.window: spec for spec in plan.views(clips[clip])}
        return {}

    for old in (record for key, record in recorded.items() if key in used):
        if (new := views(old.clip).get(old.window)) and new.key != old.key:
            same_form = (len(new.times), new.width, new.height) == (old.wanted, old.width, old.height)
            now = "other pictures" if same_form else f"{len(new.times)} of {new.width}x{new.height}"
            raise SetupError(
                f"{run} cannot be resumed: clip {old.clip} was shown as {old.wanted} frames of "
                f"{old.width}x{old.height}, and would now get {now}, through its length, cameras or "
                f"colours. If it is long, give --video {plan.profile.video} to go on as before; or "
                f"give a new --out, and add --reuse {run} to keep the replies that still apply."
            )


class FramesSent:
    """Sums up a run's media records for the terminal."""

    def __init__(self) -> None:
        self._clips: dict[tuple[int, int, int], set[str]] = {}
        """By the count, width and height of their frames."""
        self._gap, self._gap_in = 0.0, ""
        self._untimed: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._clips)

    def add(self, media: MediaRecord, clip: ClipInfo | None) -> None:
        count = len(media.times) or media.wanted
        self._clips.setdefault((count, media.width, media.height), set()).add(media.clip)
        if clip and clip.untimed:
            self._untimed.add(clip.id)
        # Going by the number that was asked for, since a still picture is sent once and is no gap.
        if clip and media.window == "whole":
            self._gap, self._gap_in = max((self._gap, self._gap_in), (clip.duration / media.wanted, clip.id))
        elif media.window != "kept" and len(media.times) > 1:
            gap = (media.times[-1] - media.times[0]) / (media.wanted - 1)
            self._gap, self._gap_in = max((self._gap, self._gap_in), (round(gap, 1), media.clip))

    def __str__(self) -> str:
        kinds = sorted(self._clips.items(), key=lambda kind: -len(kind[1]))
        parts = [f"{count} of {w}x{h} ({counted(len(clips), 'clip')})" for (count, w, h), clips in kinds]
        gap = f" In {self._gap_in} they are {self._gap:.1f} s apart, and the model saw nothing in between."
        rate = (
            f" No rate is stated in {some(sorted(self._untimed))}, so times there count 25 frames a second."
        )
        return f"Frames sent: {some(parts, 4)}.{gap if self.has_gaps else ''}{rate if self._untimed else ''}"

    @property
    def has_gaps(self) -> bool:
        return self._gap > MAX_GAP + 1e-3
