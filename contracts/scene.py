"""The Stage 0 scene table: the only place where vehicles get names. ``None`` means "could not tell"."""

from typing import Literal

from .base import Value

Heading = Literal["parallel", "oncoming", "perpendicular"]
Motion = Literal["straight", "lane_change", "u_turn", "left_turn", "right_turn", "stopped", "reversing"]


class Box(Value, frozen=True, gc=False):
    """Where an entity is at time ``t``, in thousandths of the frame's width and height."""

    t: float
    x0: int
    y0: int
    x1: int
    y1: int


class Entity(Value, frozen=True, omit_defaults=True, gc=False):
    id: str
    descriptor: str = ""
    first_seen: float | None = None
    last_seen: float | None = None
    boxes: tuple[Box, ...] = ()


class SceneTable(Value, frozen=True, omit_defaults=True, gc=False):
    entities: tuple[Entity, ...] = ()
    counterpart: str | None = None
    """The id of the entity that the camera car collides with."""
    contact_t: float | None = None
    ego_lane: int | None = None
    """Lane 1 is the leftmost in the camera car's direction."""
    lane_count: int | None = None
    heading_rel: Heading | None = None
    ego_motion: Motion | None = None
    camera_events: tuple[str, ...] = ()
