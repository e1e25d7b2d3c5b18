"""The frames that a batch will show, checked before any server starts."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from ...actors.method.plan import Plan
from ...contracts.errors import DoesNotFit, SetupError, UnreadableClip
from ...contracts.media import ClipInfo, MediaSpec
from ...serve.names import some
from ..folder.read import RunReader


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


def check_same_frames(reader: RunReader, plan: Plan, clips: dict[str, ClipInfo]) -> None:
    """Raises ``SetupError`` if the replies are about other frames, which the condition need not show."""

    @cache
    def views(clip: str) -> dict[str, MediaSpec]:
        with suppress(UnreadableClip, DoesNotFit):
            return {spec.window: spec for spec in plan.views(clips[clip])}
        return {}

    run, outlines = reader.path, reader.outlines.values()
    frames = {key: each for outline in outlines for key, each in outline.frames.items()}
    shown = {key for outline in outlines for key in outline.frames_shown}
    for old in (each for key, each in frames.items() if key in shown and each.clip in clips):
        if (new := views(old.clip).get(old.window)) and new.key != old.key:
            same_form = (len(new.times), new.width, new.height) == (old.wanted, old.width, old.height)
            now = "other pictures" if same_form else f"{len(new.times)} of {new.width}x{new.height}"
            raise SetupError(
                f"{run} cannot be resumed: clip {old.clip} was shown as {old.wanted} frames of "
                f"{old.width}x{old.height}, and would now get {now}, through its length, cameras or "
                f"colours. If it is long, give --video {plan.profile.video} to go on as before; or "
                f"give a new --out, and add --reuse {run} to keep the replies that still apply."
            )
