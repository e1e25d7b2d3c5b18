"""Reading Stage 0's reply. A flawed cell is left empty, and the rest of the table stands."""

import re
from typing import TypeVar, get_args

from msgspec.structs import replace

from ...contracts.answers import Parse
from ...contracts.model import Reply
from ...contracts.scene import Box, Entity, Heading, Motion, SceneTable
from .parse_text import Fields, as_fields, as_list, as_number, body_of, objects, string_or_empty

# The table enters every later prompt, so its size has a bound whatever the model wrote.
MOST_ENTITIES = 4
MOST_BOXES = 3
MOST_EVENTS = 3
LONGEST_TEXT = 60

_Name = TypeVar("_Name", bound=str)


def read_scene(reply: Reply) -> tuple[SceneTable | None, Parse]:
    """The table, or ``None`` when the reply holds no usable one. Never raises."""
    # Here a <scene> block is the reply itself, and not a preamble to it.
    text, reasoning = (re.sub("</?scene>", "", part) for part in (reply.text, reply.reasoning))
    body = body_of(replace(reply, text=text, reasoning=reasoning))
    for outer, whole in objects(body.text):
        for fields in (outer, *map(as_fields, outer.values())):
            if fields.keys() & set(SceneTable.__struct_fields__):
                table = _table(fields)
                if table == SceneTable() and any(fields.values()):
                    return None, "unparseable"  # it says something, and none of that can be read
                return table, "clean" if whole and text.strip() and fields is outer else "loose"
    return None, "truncated" if body.cut else "unparseable"


def _table(fields: Fields) -> SceneTable:
    rows = [row for row in map(as_fields, as_list(fields.get("entities"))) if _text(row.get("id"))]
    counterpart = _text(fields.get("counterpart")) or None
    if "entities" not in fields and _text(fields.get("descriptor")):
        # The brief table describes the counterpart alone.
        counterpart = "vehicle_B"
        rows = [{"id": counterpart, "descriptor": fields["descriptor"]}]
    if len(rows) > MOST_ENTITIES:
        rows.sort(key=lambda row: _text(row["id"]) != counterpart)
    events = [_text(event) for event in as_list(fields.get("camera_events"))]
    return SceneTable(
        entities=tuple(map(_entity, rows[:MOST_ENTITIES])),
        counterpart=counterpart,
        contact_t=as_number(fields.get("contact_t")),
        ego_lane=_whole(fields.get("ego_lane")),
        lane_count=_whole(fields.get("lane_count")),
        heading_rel=_one_of(fields.get("heading_rel"), get_args(Heading)),
        ego_motion=_one_of(fields.get("ego_motion"), get_args(Motion)),
        camera_events=tuple(event for event in events if event)[:MOST_EVENTS],
    )


def _entity(row: Fields) -> Entity:
    return Entity(
        id=_text(row["id"]),
        descriptor=_text(row.get("descriptor")),
        first_seen=as_number(row.get("first_seen")),
        last_seen=as_number(row.get("last_seen")),
        boxes=tuple(filter(None, map(_box, map(as_fields, as_list(row.get("boxes"))))))[:MOST_BOXES],
    )


def _box(fields: Fields) -> Box | None:
    t = as_number(fields.get("t"))
    x0, y0, x1, y1 = (_whole(fields.get(key)) for key in ("x0", "y0", "x1", "y1"))
    if t is None or x0 is None or y0 is None or x1 is None or y1 is None:
        return None
    return Box(t=t, x0=x0, y0=y0, x1=x1, y1=y1)


def _text(value: object) -> str:
    return " ".join(string_or_empty(value).split())[:LONGEST_TEXT]


def _whole(value: object) -> int | None:
    number = as_number(value)
    return round(number) if number is not None and abs(number) < 1e6 else None


def _one_of(value: object, names: tuple[_Name, ...]) -> _Name | None:
    return next((name for name in names if name == string_or_empty(value).lower()), None)
