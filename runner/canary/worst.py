"""Which clip is the worst case, and so which clips a passed canary covers."""

from collections.abc import Iterable

from ...actors.method.plan import Plan
from ...contracts.media import ClipInfo
from ..folder.stored import StoredRun


def difficulty(plan: Plan, clip: ClipInfo) -> tuple[int, int]:
    """Greatest for the clip that is the likeliest to show a fault.

    Where the strategy does not show a clip whole, its prompts may grow with the clip's length.
    """
    seconds, tokens = round(clip.duration), plan.need(clip).prefix_tokens
    return (tokens, seconds) if plan.strategy.shows == "whole" else (seconds, tokens)


def canary_covers(plan: Plan, stored: StoredRun, passed: str | None, todo: Iterable[ClipInfo]) -> bool:
    """Whether the clip on which the canary ``passed`` is as hard as each that has not been tried yet."""
    if (proof := stored.manifest.clips.get(passed or "")) is None:
        return False
    untried = (clip for clip in todo if clip.id not in stored.clips or stored.clips[clip.id].end is None)
    hardest = difficulty(plan, proof)
    return all(difficulty(plan, clip) <= hardest for clip in untried)
