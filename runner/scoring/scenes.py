"""Stage 0's scene tables against gold's, and how their errors carry into the answers."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise

from ...actors.method.validation import never_moves
from ...contracts.base import Value
from ...contracts.scene import Box, SceneTable
from ..folder.stored import StoredClip
from .facts import Facts
from .items import item_accuracy
from .rates import Accuracy, Rate, accuracy, rate

CONTACT_SECONDS = 0.5
MIN_OVERLAP = 0.3
"""Intersection over union. Gold's box is rough, and has only to tell one vehicle from another."""
STATIC_DRIFT = 5
"""In thousandths of the frame: a box that moves no more than this was copied, not tracked."""

_EXACT = ("heading_rel", "ego_lane", "lane_count", "ego_motion")
_DECISIVE = ("contact", "counterpart", "heading_rel")

Corners = tuple[float, ...]


class SceneScore(Value, frozen=True):
    """Each field is counted on the clips whose gold has it. An unusable table gets all of them wrong."""

    usable: Rate
    contact: Accuracy
    jolt: Accuracy
    """The camera's jolt as the contact time, which needs no table."""
    counterpart: Rate
    heading_rel: Rate
    ego_lane: Rate
    lane_count: Rate
    ego_motion: Rate
    static_box: Rate
    """Usable tables whose counterpart has several boxes, all in one place. It needs no gold."""
    accuracy_given_right: Accuracy
    """Item accuracy on clips whose contact time, counterpart and heading are all right."""
    accuracy_given_wrong: Accuracy
    accuracy_given_right_contact: Accuracy
    accuracy_given_wrong_contact: Accuracy


def _track(table: SceneTable) -> list[Box]:
    boxes = next((entity.boxes for entity in table.entities if entity.id == table.counterpart), ())
    return sorted(boxes, key=lambda box: box.t)


def _corners(box: Box) -> Corners:
    return box.x0, box.y0, box.x1, box.y1


def _position(track: Sequence[Box], t: float) -> Corners:
    """Interpolated between keyframes, and held outside them."""
    for early, late in pairwise(track):
        if early.t <= t < late.t:
            part = (t - early.t) / (late.t - early.t)
            return tuple(a + (b - a) * part for a, b in zip(_corners(early), _corners(late), strict=True))
    return _corners(track[0] if t < track[0].t else track[-1])


def _overlap(a: Corners, b: Corners) -> float:
    def area(x0: float, y0: float, x1: float, y1: float) -> float:
        return max(x1 - x0, 0) * max(y1 - y0, 0)

    shared = area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))
    return shared and shared / (area(*a) + area(*b) - shared)


def is_near(time: float | None, contact: float) -> bool:
    return time is not None and round(abs(time - contact), 6) <= CONTACT_SECONDS


def _score_times(facts: Facts, times: Mapping[str, float | None]) -> Accuracy:
    """Contact times, by clip, against gold's. Blind is the best constant time."""
    pairs = {
        name: (time, scene.contact_t)
        for name, time in times.items()
        if (scene := facts.clips[name].gold.scene) and scene.contact_t is not None
    }
    # The best constant has some contact at the near end of its reach.
    contacts = sorted(contact for _, contact in pairs.values())
    reached = {
        contact + CONTACT_SECONDS: bisect_right(contacts, contact + 2 * CONTACT_SECONDS + 1e-7) - place
        for place, contact in reversed(list(enumerate(contacts)))
    }
    guess = max(reached, key=reached.__getitem__, default=0.0)
    return accuracy(
        (name, is_near(time, contact), is_near(guess, contact)) for name, (time, contact) in pairs.items()
    )


def scene_checks(table: SceneTable | None, gold: SceneTable) -> dict[str, bool]:
    """Whether each field that gold has is right. Ids are arbitrary, so the counterpart is told by its box."""
    table = table or SceneTable()
    checks = {f: getattr(table, f) == getattr(gold, f) for f in _EXACT if getattr(gold, f) is not None}
    if gold.contact_t is not None:
        checks["contact"] = is_near(table.contact_t, gold.contact_t)
    if truth := _track(gold):
        track = _track(table)
        overlaps = [_overlap(_position(track, box.t), _corners(box)) for box in truth] if track else []
        checks["counterpart"] = sum(overlaps) / len(truth) >= MIN_OVERLAP
    return checks


def was_refused(clip: StoredClip) -> bool:
    return clip.scene is not None and clip.scene.refusal is not None


def score_scenes(facts: Facts) -> SceneScore | None:
    """``None`` with neither Stage 0 nor jolts. A request that the server refused is missing data."""
    clips = (clip.stored for clip in facts.clips.values())
    tables = {clip.id: clip.scene.table for clip in clips if clip.scene and not was_refused(clip)}
    jolts = {name: clip.stored.jolt.time for name, clip in facts.clips.items() if clip.stored.jolt}
    if not tables and not jolts:
        return None
    checks = {
        name: scene_checks(table, truth)
        for name, table in tables.items()
        if (truth := facts.clips[name].gold.scene)
    }

    def given(fields: Sequence[str], *, right: bool) -> Accuracy:
        known = {name: [clip[f] for f in fields if f in clip] for name, clip in checks.items()}
        return item_accuracy(e for e in facts.scored if known.get(e.clip) and all(known[e.clip]) == right)

    return SceneScore(
        usable=rate((name, table is not None) for name, table in tables.items()),
        contact=_score_times(facts, {name: table and table.contact_t for name, table in tables.items()}),
        jolt=_score_times(facts, jolts),
        static_box=rate(
            (name, never_moves(_track(table), STATIC_DRIFT)) for name, table in tables.items() if table
        ),
        accuracy_given_right=given(_DECISIVE, right=True),
        accuracy_given_wrong=given(_DECISIVE, right=False),
        accuracy_given_right_contact=given(["contact"], right=True),
        accuracy_given_wrong_contact=given(["contact"], right=False),
        **{
            field: rate((name, clip[field]) for name, clip in checks.items() if field in clip)
            for field in ("counterpart", *_EXACT)
        },
    )
